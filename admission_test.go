package tarn_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device/host"
)

func (f *fixture) countWaiters() int {
	for waiters := range f.svc.WatchWaiters(f.t.Context()) {
		return len(waiters)
	}
	return 0
}

// admitAtOnce asks for spillable buffers on a stream each, and returns those that are served before all the rest wait.
func (f *fixture) admitAtOnce(streams []*tarn.Stream, size func() int64) (admitted []tarn.Buffer) {
	ctx, cancel := context.WithCancel(f.t.Context())
	var wg sync.WaitGroup
	outcomes := make(chan allocated, len(streams))
	for _, s := range streams {
		bytes := size()
		wg.Go(func() {
			b, err := s.AllocWait(ctx, bytes, tarn.Spillable())
			outcomes <- allocated{b, err}
		})
	}
	until(f.t, "each request is served or waits", func() bool { return len(outcomes)+f.countWaiters() == len(streams) })
	cancel()
	wg.Wait()
	for range streams {
		if got := <-outcomes; !errors.Is(got.err, context.Canceled) {
			admitted = append(admitted, f.keep(got.buffer, got.err))
		}
	}
	return admitted
}

func TestAllocWaitLeavesRoomForSpilledBuffersToComeBack(t *testing.T) {
	for name, sizes := range map[string][]int64{
		"all alike":      slices.Repeat([]int64{1}, 15),
		"a large first":  slices.Concat([]int64{4}, slices.Repeat([]int64{1}, 8)),
		"two large ones": {4, 3, 1, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := onHost.start(t, hardware{}, tarn.Config{Budget: 8 * MiB, SpillBudget: 8 * MiB})
			var admitted []tarn.Buffer
			for _, size := range sizes {
				admitted = append(admitted, f.admitted(size*MiB))
			}
			waiter := f.waitFor(t.Context(), f.s, MiB, 1, tarn.Spillable())
			for _, b := range slices.Concat(admitted, admitted) {
				f.ok(f.s.Fill(b, 1))
			}
			f.equal("waiters that were served early", int64(len(waiter)), 0)
			f.release(admitted[len(admitted)-1])
			f.served(waiter)
		})
	}
}

func TestAWaiterThatIsNotSpillableLeavesRoomForOneBufferToGoOut(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 4 * MiB, SpillBudget: 4 * MiB})
	var admitted []tarn.Buffer
	for range 7 {
		admitted = append(admitted, f.admitted(MiB))
	}
	f.waitFor(t.Context(), f.s, MiB, 1)
	for _, b := range admitted {
		f.ok(f.s.Fill(b, 1))
	}
}

func TestWhatIsAdmittedAtOnceCanAllComeBack(t *testing.T) {
	const unit = 16 * KiB
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 0))
		f := onHost.start(t, hardware{}, tarn.Config{Budget: 16*unit + unit/2, SpillBudget: 24 * unit})
		var streams []*tarn.Stream
		for range 4 {
			streams = append(streams, f.stream(""))
		}
		var all []tarn.Buffer
		for range 12 {
			all = append(all, f.admitAtOnce(streams, func() int64 { return (1 + random.Int64N(1+random.Int64N(7))) * unit })...)
			for _, i := range random.Perm(len(all)) {
				f.ok(f.s.Prefetch(all[i]))
			}
			if len(all) > 0 {
				i := random.IntN(len(all))
				f.release(all[i])
				all = slices.Delete(all, i, i+1)
			}
		}
		if f.report().Totals.BytesSpilled == 0 {
			t.Errorf("seed %d spilled nothing", seed)
		}
	}
}

func TestARequestWaitsForAReleasedBufferThatIsComingBack(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 8 * MiB, SpillBudget: 6 * MiB})
	x, other := f.filled(f.s, 6*MiB, 1, tarn.Spillable()), f.stream("other")
	f.ok(f.s.Spill(x))
	f.cleanup()
	f.faults.Hold()
	done := make(chan error, 1)
	go func() { done <- f.s.Prefetch(x) }()
	until(t, "the buffer has a page again", func() bool { return f.report().Usage.Reserved >= 6*MiB })
	f.release(x)
	defer time.AfterFunc(50*time.Millisecond, f.faults.Release).Stop()
	f.alloc(other, 6*MiB)
	f.ok(<-done)
}

// admitted asks for a spillable buffer, which must be served without another call's help.
func (f *fixture) admitted(size int64) tarn.Buffer {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), concPatience)
	defer cancel()
	return f.keep(f.s.AllocWait(ctx, size, tarn.Spillable()))
}

func TestAdmissionDoesNotCountAReleasedBufferThatAnotherStreamStillUses(t *testing.T) {
	backend := host.New(host.Options{Lanes: 2})
	f, err := startOn(t, backend, backend, tarn.Config{Budget: 8 * MiB, SpillBudget: 4 * MiB})
	f.ok(err)
	f.admitted(3 * MiB)
	x, other := f.alloc(f.s, 4*MiB), f.stream("other")
	f.faults.Hold()
	f.ok(errors.Join(other.Fill(x, 1), other.Flush()))
	f.release(x)
	defer f.faults.Release()
	defer time.AfterFunc(50*time.Millisecond, f.faults.Release).Stop()
	f.admitted(3 * MiB)
}

func TestAdmissionDoesNotCountTwiceWhatAWarmUpHandsOutAgain(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 8 * MiB, SpillBudget: 8 * MiB})
	f.ok(f.s.PrepareCapture())
	for range 3 {
		f.release(f.admitted(5 * MiB))
	}
}

func TestAdmissionDoesNotCountTwiceAHoleOnAPageThatCannotMove(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 8 * MiB, SpillBudget: 4 * MiB})
	f.release(f.alloc(f.s, 8*MiB))
	x := f.filled(f.s, MiB, 1)
	f.admitted(3 * MiB)
	f.capture(f.s, func() { f.ok(f.s.Fill(x, 2)) })
	f.admitted(2 * MiB)
}

func TestRequestsThatAreAllInTheDriverAreNotAllAdmitted(t *testing.T) {
	f, backend := onBlocking(t, true, tarn.Config{Budget: 16 * MiB, SpillBudget: 8 * MiB})
	method := "Create"
	backend.method.Store(&method)
	unblock := sync.OnceFunc(func() { close(backend.unblock) })
	defer unblock()
	outcomes := make(chan allocated, 3)
	for _, size := range []int64{5 * MiB, 5 * MiB, 7 * MiB} {
		s := f.stream("")
		go func() {
			b, err := s.AllocWait(t.Context(), size, tarn.Spillable())
			outcomes <- allocated{b, err}
		}()
	}
	until(t, "a request waits", func() bool { return f.countWaiters() > 0 })
	unblock()
	for range 3 {
		f.release(f.served(outcomes))
	}
}

func TestAWaiterThatIsPassedDuringItsTryIsAdmittedAgain(t *testing.T) {
	backend := host.New(host.Options{Lanes: 4})
	f, err := startOn(t, backend, backend, tarn.Config{Budget: 16 * MiB, SpillBudget: 8 * MiB})
	f.ok(err)
	slow, urgent, full := f.stream("slow"), f.streamOf(nil, tarn.PriorityHigh), f.streamOf(f.account("full", KiB), tarn.PriorityLow)
	first := f.admitted(5 * MiB)
	f.alloc(full.Window(tarn.Dedicated), KiB)
	f.waitFor(t.Context(), full, KiB, 1) // so that the others join the queue before they try

	// The slow one will wait for its own work on a page that is going.
	going := f.alloc(slow.Window(tarn.Dedicated), 5*MiB)
	f.faults.Hold()
	defer f.faults.Release()
	f.ok(errors.Join(slow.Fill(going, 1), slow.Flush()))
	f.release(going)
	f.report()
	waiter := f.waitFor(t.Context(), slow, 7*MiB, 2, tarn.Spillable())
	f.awaitParked(slow)
	second := f.keep(urgent.AllocWait(t.Context(), 5*MiB, tarn.Spillable()))
	events := f.observe()
	f.faults.Release()
	until(t, "the slow one has been served, or has given its buffer back", func() bool {
		return len(waiter) > 0 || len(events.take(tarn.BufferReleased)) > 0
	})
	f.equal("waiters that were served early", int64(len(waiter)), 0)
	f.release(second)
	for _, b := range []tarn.Buffer{f.served(waiter), first} {
		f.ok(f.s.Fill(b, 1))
	}
}

func TestABufferThatIsTooLargeToSpillWaitsUntilTheOthersCanComeBack(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 8 * MiB, SpillBudget: 4 * MiB})
	small := f.admitted(MiB)
	waiter := f.waitFor(t.Context(), f.s, 8*MiB, 1, tarn.Spillable())
	f.ok(f.s.Fill(small, 1))
	f.release(small)
	f.served(waiter)
}

func TestABufferComesBackWhileAnotherIsOnItsWayOut(t *testing.T) {
	f, backend := onBlocking(t, true, tarn.Config{Budget: 2 * MiB, SpillBudget: 3 * MiB})
	var all []tarn.Buffer
	for i := range byte(4) {
		all = append(all, f.admitted(MiB))
		f.ok(f.s.Fill(all[i], i))
	}
	f.holds(all[3], 3)

	// The spill has the last of the spill budget, and cannot end.
	spiller := f.stream("spiller")
	backend.method.Store(new("Submit"))
	unblock := sync.OnceFunc(func() { close(backend.unblock) })
	defer unblock()
	spilled := concGo(func() error { return spiller.Spill(all[3]) })
	<-backend.entered
	filled := concGo(func() error { return f.s.Fill(all[0], 9) })
	f.awaitParked(f.s)
	unblock()
	f.ok(errors.Join(<-spilled, <-filled))
	f.holds(all[0], 9)
	f.holds(all[3], 3)
}
