package tarn_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/tarn/tarn"
)

func (f *fixture) plan(pass func()) *tarn.Plan {
	f.t.Helper()
	finish, err := f.svc.RecordPlan()
	f.ok(err)
	pass()
	plan, err := finish(f.t.Context())
	f.ok(err)
	return plan
}

// relay passes a value down a chain of buffers, each released once the next is written.
func (f *fixture) relay(s *tarn.Stream, sizes ...int64) tarn.Buffer {
	f.t.Helper()
	last := f.filled(s, sizes[0], 1)
	for _, size := range sizes[1:] {
		next := f.filled(s, size, 0)
		f.ok(f.add(s, f.view(next, 0, KiB), last, 1))
		f.release(last)
		last = next
	}
	return last
}

var relaySizes = []int64{4 * MiB, MiB, 3 * MiB, 2 * MiB, 1000 * KiB}

func (f *fixture) relayPlan() *tarn.Plan {
	defer f.svc.BeginDryRun()()
	return f.plan(func() { f.release(f.relay(f.s, relaySizes...)) })
}

func (f *fixture) checkRelay(s *tarn.Stream, sizes ...int64) {
	f.t.Helper()
	last := f.relay(s, sizes...)
	f.holds(f.view(last, 0, KiB), byte(len(sizes)))
	f.release(last)
}

func (f *fixture) planSays(want tarn.PlanReport) {
	f.t.Helper()
	if got := f.report().Plan; got != want {
		f.t.Fatalf("the plan's report is %+v, want %+v", got, want)
	}
}

func saved(t *testing.T, plan *tarn.Plan) []byte {
	t.Helper()
	var file bytes.Buffer
	if n, err := plan.WriteTo(&file); err != nil || n != int64(file.Len()) {
		t.Fatalf("WriteTo wrote %d bytes, and returned %d and %v", file.Len(), n, err)
	}
	return file.Bytes()
}

func TestSavedPlanRunsOnAnotherServiceAtTheLivePeak(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		recorder := p.plain(t)
		plan, err := tarn.ReadPlan(bytes.NewReader(saved(t, recorder.relayPlan())))
		recorder.ok(err)
		recorder.equal("bytes that the dry run took", recorder.faults.Stats().PeakMainBytes, 0)

		f := p.plain(t)
		f.watch()
		f.equal("lower bound", plan.LowerBound(), 5*MiB)
		f.ok(f.svc.UsePlan(plan))
		for range 3 {
			f.checkRelay(f.s, relaySizes...)
		}
		f.planSays(tarn.PlanReport{Reserved: 5 * MiB, Hits: 15})
		f.equal("the backend's peak", f.faults.Stats().PeakMainBytes, 5*MiB)
		f.equal("moves", f.report().Totals.Moves, 0)
	})
}

func TestStrayingFromAPlanIsSafeAndCounted(t *testing.T) {
	for name, c := range map[string]struct {
		sizes []int64
		want  tarn.PlanReport
	}{
		"one resized": {[]int64{4 * MiB, MiB + 4, 3 * MiB, 2 * MiB, 1000 * KiB}, tarn.PlanReport{Hits: 4, Mismatched: 1}},
		"one more":    {[]int64{4 * MiB, MiB, 8 * KiB, 3 * MiB, 2 * MiB, 1000 * KiB}, tarn.PlanReport{Hits: 5, Mismatched: 1}},
		// The 4 MiB and 3 MiB buffers are now live together, and cannot both be in 5 MiB.
		"one fewer":     {[]int64{4 * MiB, 3 * MiB, 2 * MiB, 1000 * KiB}, tarn.PlanReport{Hits: 3, Occupied: 1}},
		"another order": {[]int64{3 * MiB, 4 * MiB}, tarn.PlanReport{Hits: 1, Occupied: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(t *testing.T, p platform) {
				f := p.plain(t)
				f.ok(f.svc.UsePlan(f.relayPlan()))
				f.watch()
				f.checkRelay(f.s, c.sizes...)
				want := c.want
				want.Reserved = 5 * MiB
				f.planSays(want)

				f.svc.RewindPlan()
				f.checkRelay(f.s, relaySizes...)
				want.Hits += 5
				f.planSays(want)
			})
		})
	}
}

func TestPlannedSlotIsNotTakenFromWhoeverStillNeedsIt(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		other := f.stream("other")
		out := f.alloc(other, MiB)
		f.ok(f.svc.UsePlan(f.plan(func() { f.release(f.alloc(f.s, MiB)) })))
		f.watch()

		kept := f.filled(f.s, MiB, 1)
		f.release(f.filled(f.s, MiB, 2))
		pin, err := f.s.Pin(tarn.In(kept))
		f.ok(err)
		f.release(kept)
		f.release(f.filled(other, MiB, 3))
		f.planSays(tarn.PlanReport{Reserved: MiB, Hits: 1, Occupied: 2})
		f.ok(pin.Unpin())

		// Another stream's unfinished work is ahead in the log, so it needs no fallback.
		f.faults.Hold()
		source := f.filled(f.s, MiB, 4)
		f.ok(f.add(other, out, source, 1))
		f.release(source)
		next := f.filled(f.s, MiB, 9)
		f.faults.Release()
		f.holds(out, 5)
		f.holds(next, 9)
		f.planSays(tarn.PlanReport{Reserved: MiB, Hits: 3, Occupied: 2})
	})
}

func TestStoppedPlanKeepsItsPagesUntilTheirBuffersGo(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		f.ok(f.svc.UsePlan(f.relayPlan()))
		b := f.filled(f.s, 4*MiB, 7)
		f.ok(f.svc.UsePlan(nil))
		f.release(f.filled(f.s, MiB, 8))
		f.cleanup()
		f.holds(b, 7)
		f.release(b)
		f.cleanup()
		f.planSays(tarn.PlanReport{Hits: 1})
		f.equal("bytes left", f.faults.Stats().LiveMainBytes, 0)
	})
}

func TestPlanCoversOnlyAutoAllocationsMadeWhileRecording(t *testing.T) {
	f := onHost.plain(t)
	earlier := f.alloc(f.s, 8*MiB)
	plan := f.plan(func() {
		f.release(earlier, f.alloc(f.s, 0), f.alloc(f.s.Window(tarn.Persistent), MiB), f.alloc(f.s.Window(tarn.Dedicated), MiB))
	})
	f.equal("planned bytes", plan.Reserved(), 0)
	plan, err := tarn.ReadPlan(bytes.NewReader(saved(t, plan)))
	f.ok(err)
	f.ok(f.svc.UsePlan(plan))
	f.holds(f.filled(f.s, KiB, 1), 1)
	f.planSays(tarn.PlanReport{Mismatched: 1})
}

func TestCancelledPlanningStillGivesAPlan(t *testing.T) {
	f := onHost.plain(t)
	finish, err := f.svc.RecordPlan()
	f.ok(err)
	f.checkRelay(f.s, relaySizes...)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	plan, err := finish(ctx)
	f.ok(err)
	f.ok(f.svc.UsePlan(plan))
	f.checkRelay(f.s, relaySizes...)
	f.planSays(tarn.PlanReport{Reserved: plan.Reserved(), Hits: 5})
}

func TestPlanThatDoesNotSuitTheServiceIsRefused(t *testing.T) {
	plan := onHost.plain(t).relayPlan()

	f := onHost.start(t, hardware{maxBuffer: 16 * MiB}, tarn.Config{})
	err := f.svc.UsePlan(plan)
	f.is(err, tarn.ErrPlan)
	f.mentions(err.Error(), "1073741824", "16777216")
	f.is(f.svc.UsePlan(new(tarn.Plan)), tarn.ErrPlan)
	f.is(errorOf(new(tarn.Plan).WriteTo(io.Discard)), tarn.ErrPlan)

	f = onHost.start(t, hardware{}, tarn.Config{Budget: 4 * MiB})
	f.is(f.svc.UsePlan(plan), tarn.ErrOutOfMemory)
	f.holds(f.filled(f.s, 4*MiB, 1), 1)
}

func (f *fixture) mentions(text string, parts ...string) {
	f.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			f.t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func TestDamagedPlanIsRefusedWithTheCause(t *testing.T) {
	f := onHost.plain(t)
	good := string(saved(t, f.relayPlan()))
	for _, c := range []struct{ file, cause string }{
		{"", "cut off"},
		{good[:len(good)/2], "cut off"},
		{"op,id,bytes\n", "not a plan"},
		{`{"budget": 1}`, "not a plan"},
		{`{“format”: “tarn-plan”}`, "curly quote"},
		{`{"slots": [` + strings.Repeat(",", 51_000_000), "8388608 allocations"},
		{strings.Replace(good, `"version":1`, `"version":2`, 1), "version 2"},
		{strings.Replace(good, "4194304", "4194560", 1), "checksum"},
		{strings.Replace(good, "4194304", `"many"`, 1), "damaged: line 1: unexpected string in slots"},
		{strings.Replace(good, `"version":1`, `"version":1.0`, 1), "unexpected number 1.0 in version"},
	} {
		_, err := tarn.ReadPlan(strings.NewReader(c.file))
		f.is(err, tarn.ErrPlan)
		f.mentions(err.Error(), c.cause)
	}
	f.is(errorOf(tarn.ReadPlan(iotest.ErrReader(os.ErrPermission))), os.ErrPermission)
}

func FuzzReadPlan(f *testing.F) {
	sample, err := os.ReadFile("testdata/formats/plan-v1.json")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sample)
	f.Add([]byte(`{"format":"tarn-plan","version":1}`))
	f.Fuzz(func(t *testing.T, file []byte) {
		plan, err := tarn.ReadPlan(bytes.NewReader(file))
		if err != nil {
			if !errors.Is(err, tarn.ErrPlan) {
				t.Fatalf("the refusal is not typed: %v", err)
			}
			return
		}
		again, err := tarn.ReadPlan(bytes.NewReader(saved(t, plan)))
		if err != nil || !bytes.Equal(saved(t, again), saved(t, plan)) {
			t.Fatalf("the plan changed on being saved: %v", err)
		}
	})
}

func TestAPlanKeepsNoRoomForSpillableOrResizedBuffers(t *testing.T) {
	f := onHost.plain(t)
	pass := func() {
		cold, cache := f.alloc(f.s, 16*MiB, tarn.Spillable()), f.resize(f.seeded(f.s, 1, MiB), 8*MiB)
		f.holdsSeed(f.view(cache, 0, MiB), 1)
		f.release(cold, cache)
	}
	f.ok(f.svc.UsePlan(f.plan(pass)))
	pass()
	pass()
	f.planSays(tarn.PlanReport{Reserved: MiB, Hits: 2})
}
