package sim

import (
	"cmp"
	"flag"
	"maps"
	"runtime/debug"
	"slices"
	"testing"
)

var (
	operationsFlag = flag.Int64("sim.operations", 0, "simulate at least this many operations, instead of the quick share")
	seedFlag       = flag.Uint64("sim.seed", 1, "the first seed")
	shrinkFlag     = flag.Bool("sim.shrink", true, "shrink a script that fails, and print its calls")
)

// required lists what a run must reach for its passing to mean anything.
var required = []string{
	"right reads", "right errors", "errors with a chain", "rejections", "skipped launches",
	"followers of a late failure", "blocked steps", "moves", "moves called off", "moves that failed late", "adoptions",
	"holes lent by another stream", "batches that need another lane", "handovers", "compactions under held writes",
	"sources overwritten under a copy",
	"out of memory", "refusals by a layout", "layouts installed", "materialized pages", "pins", "closed streams",
	"commands dropped by a dry run", "replayed commands", "doomed recordings", "capture calls out of order",
	"buffers reused by a capture", "planned allocations", "allocations that strayed in size",
	"allocations whose slot was taken", "writes through staging", "writes of several chunks", "reads of several chunks",
	"overlapping copies", "indirect launches", "buffers bound as uniforms", "misaligned outputs",
	"reads that the device failed", "faults: failed copy", "faults: failed map", "faults: refused creation",
	"spills", "restores", "reads from host memory", "spills past the spill budget", "spills of pinned buffers",
	"spills that the device failed", "prefetches refused", "faults in bringing buffers back",
	"operations whose buffers could not come back", "moves by way of host memory", "buffers that a fault left spilled",
	"buffers grown in place", "buffers shrunk in place", "resizes by a copy", "resizes by way of host memory",
	"resizes of spilled buffers", "resizes from or to 0 bytes", "resizes refused", "requests at the limit",
	"refusals held to the guarantee", "refusals with stranded bytes", "graphs that share temporaries",
	"replays on shared temporaries",
	"refusals by an account", "accounts filled to the limit", "buffers ended with their account",
	"pins ended with their account", "graphs ended with their account", "pages that came to an account from others",
	"new buffers that must have zeros", "operations dropped by an abort", "old bytes kept by an abort",
	"aborts of work that had partly reached the device", "taints cleared",
	"taints cleared before an earlier failure was found",
}

func TestTheServiceAgreesWithTheModel(t *testing.T) {
	const quickShare, maxFailures = 50_000, 5
	target := int64(quickShare)
	// The race detector makes a run ten times as slow, and has little to find in one goroutine.
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		target /= 20
	}
	target = cmp.Or(*operationsFlag, target)
	counts, failures := Counts{}, 0
	for seed := *seedFlag; counts["operations"] < target; seed++ {
		script := Generate(seed)
		if f := Run(script, counts); f != nil {
			how := "failed"
			if f.WrongContents {
				how = "found wrong bytes or taints"
			}
			t.Errorf("after %d operations, seed %d %s at step %d: %s\nrepeat it with -sim.seed=%[2]d -sim.operations=1",
				counts["operations"], seed, how, f.Step, f.Problem)
			if *shrinkFlag {
				t.Logf("shrunk to %v", Shrink(script))
			}
			if failures++; failures == maxFailures {
				return
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%9d %s", counts[name], name)
	}
	for _, name := range required {
		if counts[name] == 0 && target >= quickShare {
			t.Errorf("the simulation had no %s", name)
		}
	}
}

// Long runs have found each of these to fail.
func TestSeedsThatOnceFailedPass(t *testing.T) {
	for _, seed := range []uint64{
		10003249, 30003395, 50000504, 106002285, 109001596, 114001183, 201002592, 203001318, 209000703, 212000338, 216000222,
		219001376, 310002797, 434000401,
	} {
		if f := Run(Generate(seed), Counts{}); f != nil {
			t.Errorf("seed %d failed at step %d: %s", seed, f.Step, f.Problem)
		}
	}
}

func TestASeedAlwaysGivesTheSameRun(t *testing.T) {
	for seed := range uint64(6) {
		first, second := Counts{}, Counts{}
		Run(Generate(seed), first)
		Run(Generate(seed), second)
		if !maps.Equal(first, second) {
			t.Errorf("seed %d gave\n%v\nand then\n%v", seed, first, second)
		}
	}
}
