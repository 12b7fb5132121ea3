package timeline_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/timeline"
)

var oneLane = device.Abilities{Lanes: 1}

func TestWorkIsHeldUntilItIsFlushed(t *testing.T) {
	r := newRig(t, oneLane)
	s, k := r.stream(timeline.Normal), r.kernel("k", time.Microsecond)
	for range 63 {
		r.log(s, launchOf(k, writes(r.buffer())))
	}
	r.expect("after 63 launches", r.submit(0), "")
	r.log(s, launchOf(k, writes(r.buffer())))
	r.expect("after 64 launches", r.submit(0), strings.Repeat("k", 64))
}

func TestALaneGetsOnlyAWindowOfWork(t *testing.T) {
	r := newRig(t, oneLane)
	s, k := r.stream(timeline.Normal), r.kernel("k", time.Millisecond)
	r.flood(s, k, 8)
	r.expect("at first", r.submit(0), "k k")
	r.finish(0)
	r.expect("after one batch has finished", r.submit(0), "k")
	r.Flush(s)
	r.expect("after Flush", r.submit(0), "kkkkk")
	r.flood(s, k, 4)
	if b := r.Take(0, true); b == nil || len(r.start(b).Commands) != 4 {
		t.Error("work was held back from a shared device")
	}
}

func TestAFullStreamBlocksOnlyItself(t *testing.T) {
	r := newRig(t, oneLane)
	s, op, w := r.stream(timeline.Normal), launchOf(r.kernel("k", time.Millisecond), writes(r.buffer())), timeline.NewWaiter()
	for logged := 0; !errors.Is(r.Log(s, op, nil, w), timeline.ErrBlocked); logged++ {
		if logged == 10_000 {
			t.Fatal("the stream never fills")
		}
	}
	r.log(r.stream(timeline.Normal), op)
	r.submit(0)
	if len(w.Signal()) != 0 {
		t.Error("the waiter was signalled before there was room")
	}
	r.finish(0)
	if len(w.Signal()) != 1 {
		t.Error("the waiter was not signalled")
	}
	r.log(s, op)
}

func TestStreamsOfOnePriorityTakeTurnsOfSimilarTime(t *testing.T) {
	r := newRig(t, oneLane)
	slow, quick := r.kernel("s", time.Millisecond), r.kernel("q", 250*time.Microsecond)
	r.flood(r.stream(timeline.Normal), slow, 3)
	r.flood(r.stream(timeline.Normal), quick, 18)
	r.expect("the order", r.runAll(), strings.Repeat("sqqqqqq", 3))
}

func TestUrgentWorkGoesFirst(t *testing.T) {
	r := newRig(t, oneLane)
	low, normal, high := r.kernel("l", time.Millisecond), r.kernel("n", time.Millisecond), r.kernel("h", time.Millisecond)
	r.flood(r.stream(timeline.Low), low, 2)
	r.flood(r.stream(timeline.Normal), normal, 2)
	r.flood(r.stream(timeline.High), high, 2)
	r.expect("the order", r.runAll(), "hhnnll")
}

func TestWhatUrgentWorkNeedsInheritsItsPriority(t *testing.T) {
	r := newRig(t, oneLane)
	a, b := r.kernel("a", time.Millisecond), r.kernel("b", time.Millisecond)
	normal, high := r.kernel("n", time.Millisecond), r.kernel("h", time.Millisecond)
	first, second, x, y := r.stream(timeline.Low), r.stream(timeline.Low), r.buffer(), r.buffer()
	r.flood(r.stream(timeline.Normal), normal, 3)
	r.launch(first, a, writes(x))
	r.launch(second, b, reads(x))
	r.launch(second, b, writes(y))
	r.flood(second, b, 1)
	r.launch(r.stream(timeline.High), high, reads(y))
	r.expect("the order", r.runAll(), "abbhnnnb")
}

func TestWorkInheritsThePriorityOfAStreamThatWaitsForIt(t *testing.T) {
	r := newRig(t, oneLane)
	low, normal := r.kernel("l", time.Millisecond), r.kernel("n", time.Millisecond)
	r.flood(r.stream(timeline.Low), low, 2)
	marks := r.Latest()
	r.flood(r.stream(timeline.Normal), normal, 2)
	if err := r.Finished(r.stream(timeline.High), marks, nil); !errors.Is(err, timeline.ErrBlocked) {
		t.Fatalf("waiting for held work gave %v", err)
	}
	r.expect("the order", r.runAll(), "llnn")
}

func TestLowPriorityGetsATurnWhenItsPatienceEnds(t *testing.T) {
	r := newRig(t, oneLane)
	low, high := r.kernel("l", time.Millisecond), r.kernel("h", time.Millisecond)
	r.flood(r.stream(timeline.Low), low, 2)
	r.flood(r.stream(timeline.High), high, 34)
	r.expect("the order", r.runAll(), strings.Repeat(strings.Repeat("h", 16)+"l", 2)+"hh")
}

func firstBatch(submitted string) int {
	first, _, _ := strings.Cut(submitted, " ")
	return len(first)
}

func TestARunOfIndependentLaunchesIsTriedAsABurst(t *testing.T) {
	bursts := device.Abilities{Lanes: 1, Bursts: true}
	for _, c := range []struct {
		name         string
		abilities    device.Abilities
		launches     int
		usedOutputs  bool
		takes        time.Duration
		first, later int
	}{
		{"that saves time", bursts, 32, false, time.Millisecond, 32, 32},
		{"that saves none", bursts, 32, false, 32 * time.Millisecond, 32, 1},
		{"that is too short", bursts, 31, false, time.Millisecond, 1, 1},
		{"whose outputs are not fresh", bursts, 32, true, time.Millisecond, 1, 1},
		{"on a backend without bursts", oneLane, 32, false, time.Millisecond, 1, 1},
	} {
		r := newRig(t, c.abilities)
		s, k := r.stream(timeline.Normal), r.kernel("k", time.Millisecond)
		for round, want := range []int{c.first, c.later} {
			for range c.launches {
				output := r.buffer()
				if c.usedOutputs {
					output.Flags |= core.Used
				}
				r.launch(s, k, writes(output))
			}
			if got := firstBatch(r.submit(0)); got != want {
				t.Errorf("a run %s: round %d begins with a batch of %d, want %d", c.name, round+1, got, want)
			}
			r.finishAfter(0, c.takes, true)
			r.runAll()
		}
	}
}

func TestAnIdleLaneAdoptsAStreamThatSharesAnother(t *testing.T) {
	r := newRig(t, device.Abilities{Lanes: 2})
	a, b, c := r.kernel("a", time.Millisecond), r.kernel("b", time.Millisecond), r.kernel("c", time.Millisecond)
	r.flood(r.stream(timeline.Normal), a, 4)
	r.flood(r.stream(timeline.Normal), b, 1)
	r.flood(r.stream(timeline.Normal), c, 4)
	r.expect("the first lane", r.submit(0), "a c")
	r.expect("the second lane", r.submit(1), "b")
	r.finish(1)
	r.expect("the second lane, once idle", r.submit(1), "a a")
	want := []device.LaneFence{{Lane: 0, Fence: r.running[0][0].Fence}}
	if len(r.running[1]) == 0 || !slices.Equal(r.running[1][0].Needs, want) {
		t.Errorf("the adopted stream has the batches %+v, and its first should need %v", r.running[1], want)
	}
	r.expect("the rest of the first lane", r.runAll(), "ccc")
}

func TestBatchesAreSizedByWhatAKernelHasTaken(t *testing.T) {
	type timing struct {
		took                    time.Duration
		latePoll, anotherStream bool
	}
	const quick, slow = 100 * time.Microsecond, 500 * time.Microsecond
	for _, c := range []struct {
		name    string
		timings []timing
		// launches is how many fit in a batch of 1.5 ms.
		launches int
	}{
		{"an untimed kernel counts as slow", nil, 1},
		{"the first timing is believed", []timing{{took: quick}}, 15},
		{"an estimate rises at once", []timing{{took: quick}, {took: slow}}, 3},
		{"a late poll does not raise it", []timing{{took: quick}, {took: slow, latePoll: true}}, 15},
		{"it falls by halves", []timing{{took: slow}, {took: quick}}, 5},
		{"another stream lowers it slowly", []timing{{took: slow}, {took: quick, anotherStream: true}}, 3},
		{"one very slow launch is soon forgotten", []timing{{took: time.Hour}, {took: quick}, {took: quick}}, 2},
	} {
		r := newRig(t, oneLane)
		s, k := r.stream(timeline.Normal), r.untimedKernel("k", 0)
		for _, timing := range c.timings {
			launcher := s
			if timing.anotherStream {
				launcher = r.stream(timeline.Normal)
			}
			r.flood(launcher, k, 1)
			r.submit(0)
			r.finishAfter(0, timing.took, !timing.latePoll)
		}
		r.flood(s, k, 20)
		if got := firstBatch(r.submit(0)); got != c.launches {
			t.Errorf("%s: a batch has %d launches, want %d", c.name, got, c.launches)
		}
	}
}

func TestLanesThatFillTogetherEachGetAFullBatch(t *testing.T) {
	r := newRig(t, device.Abilities{Lanes: 2})
	k, streams := r.kernel("k", time.Microsecond), []*timeline.Stream{r.stream(timeline.Normal), r.stream(timeline.Normal)}
	for i := range 128 {
		r.expect("before the batches are full", r.submit(0)+r.submit(1), "")
		r.log(streams[i%2], launchOf(k, writes(r.buffer())))
	}
	r.expect("batches", r.submit(0)+" "+r.submit(1), strings.Repeat("k", 64)+" "+strings.Repeat("k", 64))
}
