package host_test

import (
	"errors"
	"math"
	"runtime"
	"sync"
	"testing"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/host"
)

// Programs may compare these types, so the package must stop compiling if one gains a slice or a function.
var (
	_ map[host.Options]bool
	_ map[host.Backend]bool
)

func (f *fixture) submitBatch(batch device.Batch) {
	if _, err := f.Submit(batch); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) waitForLane(lane int, fence device.Fence) (all []device.Failure) {
	for {
		done, failures, err := f.PollLane(lane)
		if err != nil {
			f.t.Fatal(err)
		}
		all = append(all, failures...)
		if done == fence {
			return all
		}
		<-f.Progress()
	}
}

func TestAbilitiesFollowTheOptions(t *testing.T) {
	for lanes, want := range map[int]int{-3: 1, 0: 1, 1: 1, 8: 8, math.MaxInt: math.MaxInt} {
		f := open(t, host.Options{Lanes: lanes})
		if got := device.AbilitiesOf(f.Backend); got.Lanes != want || !got.ConcurrentCompile || got.Shared != nil {
			t.Errorf("%d lanes: %+v", lanes, got)
		}
		started := min(want, device.MaxLanes)
		_, _, lastErr := f.PollLane(started - 1)
		_, _, pastErr := f.PollLane(started)
		if lastErr != nil || !errors.Is(pastErr, device.ErrLost) {
			t.Errorf("%d lanes: polling the last gave %v, and the next %v", lanes, lastErr, pastErr)
		}
	}
}

// No kernel returns until all have started, so lanes that took turns would hang.
func TestKernelsOnAllLanesRunAtOnce(t *testing.T) {
	const lanes = 8
	f := open(t, host.Options{Lanes: lanes})
	var started sync.WaitGroup
	started.Add(lanes)
	counters := f.create(device.Main, lanes)
	for lane := range lanes {
		meet := f.launch(func(grid device.Grid, args [][]byte) error {
			started.Done()
			started.Wait()
			return increment(grid, args)
		}, device.Range{Buffer: counters.Buffer, Offset: int64(lane), Size: 1})
		f.submitBatch(device.Batch{Lane: lane, Fence: 1, Commands: []device.Command{meet}})
	}
	for lane := range lanes {
		if failures := f.waitForLane(lane, 1); failures != nil || f.Bytes(counters.Buffer)[lane] != 1 {
			t.Errorf("lane %d: counter %d, failures %v", lane, f.Bytes(counters.Buffer)[lane], failures)
		}
	}
}

func TestABlockedKernelDelaysOnlyWhatNeedsIt(t *testing.T) {
	f := open(t, host.Options{Lanes: 3})
	release := make(chan struct{})
	// The kernel ends by Goexit, so the worker that wakes the waiting lane is a successor.
	blocked := f.launch(func(device.Grid, [][]byte) error { <-release; runtime.Goexit(); return nil })
	f.submitBatch(device.Batch{Lane: 2, Fence: 1})
	f.submitBatch(device.Batch{Lane: 2, Fence: 2, Commands: []device.Command{blocked}})
	f.submitBatch(device.Batch{Lane: 1, Fence: 1, Needs: []device.LaneFence{{Lane: 2, Fence: 2}}})
	for fence := range device.Fence(200) {
		f.submitBatch(device.Batch{Fence: fence + 1, Needs: []device.LaneFence{{Lane: 2, Fence: 1}}})
		f.waitForLane(0, fence+1)
	}
	if done, _, _ := f.PollLane(1); done != 0 {
		t.Error("a batch overtook the one that it needs")
	}
	close(release)
	if failures := f.waitForLane(1, 1); failures != nil {
		t.Errorf("lane 1: %v", failures)
	}
	if failures := f.waitForLane(2, 2); len(failures) != 1 || failures[0].Lane != 2 || failures[0].Fence != 2 {
		t.Errorf("lane 2: %v", failures)
	}
}

func TestABatchThatCouldNeverRunIsRefused(t *testing.T) {
	f := open(t, host.Options{Lanes: 2})
	for _, batch := range []device.Batch{
		{Fence: 1, Lane: 2},
		{Fence: 1, Lane: -1},
		{Fence: 1, Needs: []device.LaneFence{{Lane: 2}}},
		{Fence: 1, Needs: []device.LaneFence{{Lane: 1, Fence: 1}}},
		{Fence: 1, Needs: []device.LaneFence{{Lane: 0, Fence: 1}}},
	} {
		if _, err := f.Submit(batch); !errors.Is(err, device.ErrLost) {
			t.Errorf("%+v: %v", batch, err)
		}
	}
}

func TestWarmBatchesWithNeedsDoNotAllocate(t *testing.T) {
	f := open(t, host.Options{Lanes: 2})
	commands, needs := f.mixedBatch(), make([]device.LaneFence, 1)
	allocs := testing.AllocsPerRun(200, func() {
		needs[0].Fence++
		fence := needs[0].Fence
		f.submitBatch(device.Batch{Fence: fence, Commands: commands})
		f.submitBatch(device.Batch{Lane: 1, Fence: fence, Commands: commands, Needs: needs})
		f.waitForLane(1, fence)
	})
	if allocs != 0 {
		t.Errorf("%v allocations per pair of batches", allocs)
	}
}
