package devicetest_test

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/device/null"
	"github.com/tarn/tarn/internal/testing/must"
)

func (f *fixture) pollLane(lane int) (device.Fence, []device.Failure, error) {
	return f.Faulty.(device.LanePoller).PollLane(lane)
}

// waitForLane polls one lane of a simulated device until it reaches a fence.
func (f *fixture) waitForLane(lane int, fence device.Fence) (all []device.Failure) {
	for {
		done, failures, err := f.pollLane(lane)
		all = append(all, must.Get(failures, err)...)
		if done >= fence {
			return all
		}
	}
}

// declaring is a backend with no optional interface but Declarer.
type declaring struct {
	device.Storage
	abilities device.Abilities
}

func (d *declaring) Abilities() device.Abilities {
	abilities := d.abilities
	abilities.Backend = d
	return abilities
}

// uncomparable inherits abilities that do not count for it, except Shared.
type uncomparable struct {
	*declaring
	device.Compute
	_ []int
}

func TestFaultyDeclaresTheAbilitiesThatCountForItsBackend(t *testing.T) {
	all := device.Abilities{Lanes: 2, ConcurrentCompile: true, Shared: func() bool { return true }}
	for _, c := range []struct {
		inner device.Storage
		want  device.Abilities
	}{
		{host.New(host.Options{Lanes: 5}), device.Abilities{Lanes: 5, ConcurrentCompile: true}},
		{simLanes(), device.Abilities{Lanes: 3}},
		{&declaring{sim(), all}, all},
		{struct{ *host.Backend }{host.New(host.Options{Lanes: 5})}, device.Abilities{Lanes: 1}},
		{uncomparable{declaring: &declaring{sim(), all}, Compute: sim()}, device.Abilities{Lanes: 1, Shared: all.Shared}},
	} {
		f := devicetest.NewFaulty(c.inner, devicetest.Options{})
		got := device.AbilitiesOf(f)
		if f.(device.Declarer).Abilities().Backend != f || got.Lanes != c.want.Lanes || got.ConcurrentCompile != c.want.ConcurrentCompile ||
			(got.Shared != nil && got.Shared()) != (c.want.Shared != nil) {
			t.Errorf("%T: got %+v, want %+v", c.inner, got, c.want)
		}
		if err := f.Close(); err != nil {
			t.Error(err)
		}
	}
}

func TestLanesWithoutPollLaneLoseTheDevice(t *testing.T) {
	f := devicetest.NewFaulty(&declaring{sim(), device.Abilities{Lanes: 2}}, devicetest.Options{})
	if _, _, err := f.(device.LanePoller).PollLane(1); !errors.Is(err, device.ErrLost) || f.Violations() != nil {
		t.Errorf("%v, %q", err, f.Violations())
	}
}

func TestFailuresCarryTheirLane(t *testing.T) {
	f := open(t, simLanes(), devicetest.Options{})
	f.FailIf(devicetest.LateFailure, func(c device.Command) bool { return c.Grid.X == 5 })
	// Each lane has a batch 1, with the launch that fails by itself at another index.
	for lane := range 3 {
		f.FailNext(devicetest.FailedCopy, lane)
		commands := append(slices.Repeat([]device.Command{f.write()}, lane), f.launch(1, 2), f.launch(5, 1))
		early := must.Get(f.Submit(device.Batch{Lane: lane, Fence: 1, Commands: commands}))
		if len(early) != lane || slices.ContainsFunc(early, func(f device.Failure) bool { return f.Lane != lane }) {
			t.Errorf("Submit on lane %d: %+v", lane, early)
		}
	}
	for lane := range 3 {
		late := f.waitForLane(lane, 1)
		want := fmt.Sprintf("1.%d EOF; 1.%d injected fault: late failure; ", lane, lane+1)
		if describe(late) != want || late[0].Lane != lane || late[1].Lane != lane {
			t.Errorf("lane %d: %+v", lane, late)
		}
	}
}

func TestHoldAndLossReachEveryLane(t *testing.T) {
	f := open(t, simLanes(), devicetest.Options{})
	f.Hold()
	for lane := range 3 {
		must.Get(f.Submit(device.Batch{Lane: lane, Fence: 1}))
	}
	for i := range 300 {
		if done, _, _ := f.pollLane(i % 3); done != 0 {
			t.Fatalf("a held batch finished on lane %d", i%3)
		}
	}
	f.Release()
	for lane := range 3 {
		if done, _, _ := f.pollLane(lane); done != 1 {
			t.Errorf("lane %d is at %d after Release", lane, done)
		}
	}
	f.FailNext(devicetest.DeviceLoss, 1)
	_, _ = f.Submit(device.Batch{Lane: 2, Fence: 2})
	for lane := range 3 {
		if _, _, err := f.pollLane(lane); !errors.Is(err, device.ErrLost) {
			t.Errorf("lane %d: %v", lane, err)
		}
	}
}

func TestASlowBatchIsHiddenFromPollsOfItsOwnLane(t *testing.T) {
	f := open(t, simLanes(), devicetest.Options{})
	f.FailNext(devicetest.SlowCompletion, 1)
	must.Get(f.Submit(device.Batch{Lane: 1, Fence: 1}))
	must.Get(f.Submit(device.Batch{Lane: 2, Fence: 1, Needs: []device.LaneFence{{Lane: 1, Fence: 1}}}))
	f.waitForLane(2, 1)
	for range 20 {
		f.waitForLane(0, 0)
	}
	if done, _, _ := f.pollLane(1); done != 0 {
		t.Error("the slow batch finished at the first poll of its lane")
	}
	f.waitForLane(1, 1)
}

func TestLaneCallsThatBreakTheContractAreRecorded(t *testing.T) {
	submit := func(batch device.Batch) func(*fixture) {
		return func(f *fixture) {
			if _, err := f.Submit(batch); !errors.Is(err, device.ErrLost) {
				t.Errorf("Submit(%+v): %v", batch, err)
			}
		}
	}
	needing := func(needs ...device.LaneFence) func(*fixture) { return submit(device.Batch{Fence: 1, Needs: needs}) }
	first := device.LaneFence{Lane: 1, Fence: 1}
	for want, breach := range map[string]func(*fixture){
		"Destroy of buffer 1, which unfinished batch 1 on lane 1": func(f *fixture) { f.Destroy(f.main.Buffer) },
		"Map of buffer 2, which unfinished batch 1 on lane 1":     func(f *fixture) { _, _ = f.Map(f.upload.Buffer) },
		"kernel 1, which unfinished batch 1 on lane 1":            func(f *fixture) { f.Faulty.(device.Compute).DestroyKernel(f.kernel) },
		"on lane 3 of 3":                      submit(device.Batch{Lane: 3, Fence: 1}),
		"on lane -1 of 3":                     submit(device.Batch{Lane: -1, Fence: 1}),
		"the last was 0 on lane 0":            submit(device.Batch{Fence: 2}),
		"the last was 1 on lane 2":            submit(device.Batch{Lane: 2, Fence: 1}),
		"needs its own lane 1":                submit(device.Batch{Lane: 1, Fence: 2, Needs: []device.LaneFence{first}}),
		"needs lane 3 of 3":                   needing(device.LaneFence{Lane: 3}),
		"needs unsubmitted batch 2 on lane 1": needing(device.LaneFence{Lane: 1, Fence: 2}),
		"needs lane 1 twice":                  needing(first, device.LaneFence{Lane: 2, Fence: 1}, first),
		"PollLane of lane 3 of 3":             func(f *fixture) { _, _, _ = f.pollLane(3) },
		"needs of batch 1 on lane 0 changed": func(f *fixture) {
			needs := []device.LaneFence{first}
			must.Get(f.Submit(device.Batch{Fence: 1, Needs: needs}))
			needs[0].Lane = 2
			f.waitForLane(0, 1)
		},
	} {
		// The newest batch that names the buffers and the kernel has finished, and an older one on another lane has not.
		f := open(t, simLanes(), devicetest.Options{})
		for _, lane := range []int{1, 2} {
			must.Get(f.Submit(device.Batch{Lane: lane, Fence: 1, Commands: []device.Command{f.write(), f.launch(1, 1)}}))
		}
		f.waitForLane(2, 1)
		breach(f)
		wantViolation(t, f, want)
	}
}

// gatedCompiler stops in the Compile of a source named "gated" until release is closed.
type gatedCompiler struct {
	*null.Backend
	concurrent       bool
	entered, release chan struct{}
}

func (g *gatedCompiler) Abilities() device.Abilities {
	return device.Abilities{Backend: g, ConcurrentCompile: g.concurrent}
}

func (g *gatedCompiler) Compile(source device.Source) (device.Kernel, []device.Param, error) {
	if source.Name == "gated" {
		close(g.entered)
		<-g.release
	}
	return g.Backend.Compile(source)
}

func TestCompileMayRunBesideOtherCallsOnlyIfDeclared(t *testing.T) {
	poll := func(f *fixture) { _, _, _ = f.Poll() }
	compile := func(f *fixture) { _, _, _ = f.Faulty.(device.Compute).Compile(device.Source{}) }
	for _, c := range []struct {
		concurrent bool
		beside     func(*fixture)
		want       []string
	}{
		{true, poll, nil},
		{true, compile, nil},
		{true, func(f *fixture) { _ = f.Close() }, []string{"Close was called during Compile"}},
		{false, poll, []string{"Poll was called during another call"}},
		{false, compile, []string{"Compile was called during another call"}},
	} {
		inner := &gatedCompiler{null.New(null.Options{}), c.concurrent, make(chan struct{}), make(chan struct{})}
		f := open(t, inner, devicetest.Options{})
		var calls sync.WaitGroup
		calls.Go(func() { _, _, _ = f.Faulty.(device.Compute).Compile(device.Source{Name: "gated"}) })
		<-inner.entered
		returned := make(chan struct{}, 1)
		calls.Go(func() { c.beside(f); returned <- struct{}{} })
		for len(returned) == 0 && f.Violations() == nil {
			runtime.Gosched()
		}
		close(inner.release)
		calls.Wait()
		if got := f.Violations(); !slices.Equal(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestAConcurrentCompileAfterCloseIsRecorded(t *testing.T) {
	f := open(t, null.New(null.Options{}), devicetest.Options{})
	_ = f.Close()
	_, _, _ = f.Faulty.(device.Compute).Compile(device.Source{})
	wantViolation(t, f, "Compile was called after Close")
}
