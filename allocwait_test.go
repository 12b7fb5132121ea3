package tarn_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/dynamic"
)

type allocated struct {
	buffer tarn.Buffer
	err    error
}

// waiters returns the list once it has n waiters.
func (f *fixture) waiters(n int) []tarn.Waiter {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), concPatience)
	defer cancel()
	var list []tarn.Waiter
	for list = range f.svc.WatchWaiters(ctx) {
		if len(list) == n {
			return list
		}
	}
	f.t.Fatalf("%+v are waiting, want %d", list, n)
	return nil
}

// waitFor starts an AllocWait, and returns once there are n waiters.
func (f *fixture) waitFor(ctx context.Context, s *tarn.Stream, size int64, n int, options ...tarn.AllocOption) <-chan allocated {
	f.t.Helper()
	outcome, returned := make(chan allocated, 1), make(chan struct{})
	// The test's context ends before its cleanups. A waiter that had not noticed could take what those release.
	f.t.Cleanup(func() { <-returned })
	go func() {
		defer close(returned)
		b, err := s.AllocWait(ctx, size, options...)
		outcome <- allocated{b, err}
	}()
	f.waiters(n)
	return outcome
}

func (f *fixture) served(outcome <-chan allocated) tarn.Buffer {
	f.t.Helper()
	select {
	case got := <-outcome:
		return f.keep(got.buffer, got.err)
	case <-time.After(concPatience):
		f.t.Fatal("a waiter was not served")
		return tarn.Buffer{}
	}
}

func TestWaitersAreServedByPriorityAndThenInOrderOfArrival(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 8 * MiB})
	held := f.alloc(f.s, 7*MiB)
	var outcomes []<-chan allocated
	for i, priority := range []tarn.Priority{tarn.PriorityLow, tarn.PriorityNormal, tarn.PriorityHigh, tarn.PriorityNormal} {
		outcomes = append(outcomes, f.waitFor(t.Context(), f.streamOf(nil, priority), 5*MiB+int64(i), i+1))
	}
	for left, i := range []int{2, 1, 3, 0} {
		f.equal("the bytes of the first waiter", f.waiters(4 - left)[0].Bytes, 5*MiB+int64(i))
		f.release(held)
		held = f.served(outcomes[i])
	}
}

func TestASmallWaiterStaysBehindALargeOneAndAllocOvertakesBoth(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 8 * MiB})
	held := f.filled(f.s, 4*MiB, 1)
	ctx, cancel := context.WithCancel(t.Context())
	large, small := f.waitFor(ctx, f.s, 6*MiB, 1), f.waitFor(t.Context(), f.s, KiB, 2)
	// The stream on which they wait goes on.
	temporary := f.alloc(f.s, 4*MiB)
	f.ok(f.add(f.s, temporary, held, 1))
	f.holds(temporary, 2)
	f.release(temporary)
	f.equal("waiters", int64(len(large)+len(small)), 0)
	cancel()
	f.is((<-large).err, context.Canceled)
	f.served(small)
	f.equal("live bytes", f.report().Usage.Live, 4*MiB+KiB)
}

func TestAnAccountAtItsLimitHoldsUpOnlyItsOwnWaiters(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 16 * MiB})
	s := f.streamOf(f.account("acme", 4*MiB), tarn.PriorityHigh)
	held := f.alloc(s, 3*MiB)
	first, second := f.waitFor(t.Context(), s, 2*MiB, 1), f.waitFor(t.Context(), s, KiB, 2)
	f.keep(f.s.AllocWait(t.Context(), 8*MiB))
	want := []tarn.Waiter{
		{Stream: s.Name(), Account: "acme", Priority: tarn.PriorityHigh, Bytes: 2 * MiB, AtLimit: true},
		{Stream: s.Name(), Account: "acme", Priority: tarn.PriorityHigh, Bytes: KiB},
	}
	if got := f.waiters(2); !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	f.release(held)
	f.served(first)
	f.served(second)
}

func TestARequestThatCanNeverFitDoesNotWait(t *testing.T) {
	f := onHost.start(t, hardware{maxBuffer: 64 * MiB}, tarn.Config{Budget: 8 * MiB})
	f.alloc(f.s, 8*MiB)
	f.waitFor(t.Context(), f.s, MiB, 1)
	f.is(errorOf(f.s.AllocWait(t.Context(), 8*MiB+1)), tarn.ErrOutOfMemory)
	f.is(errorOf(f.streamOf(f.account("", MiB), 0).AllocWait(t.Context(), MiB+1)), tarn.ErrOutOfMemory)
	f.is(errorOf(f.s.AllocWait(t.Context(), 65*MiB)), tarn.ErrTooBig)
	f.is(errorOf(f.s.AllocWait(t.Context(), -1)), tarn.ErrInvalid)
	f.keep(f.s.AllocWait(t.Context(), 0))

	f = onHost.start(t, hardware{}, tarn.Config{Budget: 8 * MiB, Layout: tarn.Layout{Pools: []dynamic.Pool{{Kind: dynamic.Sliced, PageSize: 16 * MiB}}}})
	f.is(f.returns(func() error { return errorOf(f.s.AllocWait(t.Context(), KiB)) }), tarn.ErrOutOfMemory)
}

func TestAWaiterWhoseAccountHasSinceFilledHoldsNobodyUp(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 16 * MiB})
	s := f.streamOf(f.account("acme", 8*MiB), 0)
	f.alloc(f.s, 10*MiB)
	f.waitFor(t.Context(), s, 7*MiB, 1)
	f.alloc(s, 2*MiB)
	f.ok(f.returns(func() error { f.keep(f.s.AllocWait(t.Context(), MiB)); return nil }))
}

func TestASchedulerHearsAgainWhenWhatItEvictedWasNotEnough(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 8 * MiB})
	var cached []tarn.Buffer
	for range 8 {
		cached = append(cached, f.alloc(f.s, MiB))
	}
	waiting := f.waitFor(t.Context(), f.s, 3*MiB, 1)
	ctx, cancel := context.WithTimeout(t.Context(), concPatience)
	defer cancel()
	for waiters := range f.svc.WatchWaiters(ctx) {
		if len(waiters) == 0 || len(cached) == 0 {
			break
		}
		f.release(cached[0])
		cached = cached[1:]
	}
	f.served(waiting)
}

func TestWhateverMakesRoomWakesAWaiter(t *testing.T) {
	for name, block := range map[string]func(*fixture) (unblock func() error){
		"an unpin": func(f *fixture) func() error {
			f.release(f.alloc(f.s, 8*MiB))
			pin, err := f.s.Pin(tarn.Out(f.alloc(f.s, MiB)))
			f.ok(err)
			return pin.Unpin
		},
		"a graph's release": func(f *fixture) func() error {
			b := f.alloc(f.s, 4*MiB)
			defer f.release(b)
			return f.capture(f.s, func() { f.ok(f.s.Fill(b, 1)) }).Release
		},
		"a resize": func(f *fixture) func() error {
			b := f.alloc(f.s, 4*MiB)
			return func() error { f.keep(f.s.Resize(b, MiB)); return nil }
		},
		"the end of a plan": func(f *fixture) func() error {
			finish, err := f.svc.RecordPlan()
			f.ok(err)
			f.release(f.alloc(f.s, 4*MiB))
			plan, err := finish(f.t.Context())
			f.ok(err)
			f.ok(f.svc.UsePlan(plan))
			return func() error { return f.svc.UsePlan(nil) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := onHost.start(t, hardware{}, tarn.Config{Budget: 8 * MiB})
			unblock := block(f)
			waiting := f.waitFor(t.Context(), f.stream("waiter").Window(tarn.Dedicated), 6*MiB, 1)
			f.ok(unblock())
			f.served(waiting)
		})
	}
}

func TestWithoutABudgetAWaiterWaitsForTheDevice(t *testing.T) {
	f := onHost.start(t, hardware{capacity: 8 * MiB}, tarn.Config{})
	f.is(errorOf(f.s.AllocWait(t.Context(), 9*MiB)), tarn.ErrOutOfMemory)
	held := f.alloc(f.s, 6*MiB)
	waiting := f.waitFor(t.Context(), f.s, 7*MiB, 1)
	f.release(held)
	f.served(waiting)
}

func TestClosingTheStreamOrTheServiceEndsAWait(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: MiB})
	f.alloc(f.s, MiB)
	s := f.stream("closed")
	closed, last := f.waitFor(t.Context(), s, KiB, 1), f.waitFor(t.Context(), f.s, KiB, 2)
	f.ok(s.Close())
	f.is((<-closed).err, tarn.ErrClosed)
	lists := f.svc.WatchWaiters(t.Context())
	if err := f.svc.Close(); !errors.As(err, new(*tarn.LeakError)) {
		t.Error(err)
	}
	f.is((<-last).err, tarn.ErrClosed)
	for list := range lists {
		f.atMost("waiters", int64(len(list)), 1)
	}
}

func TestALargeRequestIsServedAmongLaunchersThatWantEightTimesTheBudget(t *testing.T) {
	const budget, launchers = 64 * MiB, 32
	f := onHost.start(t, hardware{}, tarn.Config{Budget: budget})
	ctx, stop := context.WithCancel(t.Context())
	// Each launcher keeps its buffer until it is given a turn, so the count does not depend on who runs when.
	turns := make(chan struct{})
	var all sync.WaitGroup
	var served atomic.Int64
	for range launchers {
		s := f.stream("")
		all.Go(func() {
			for {
				b, err := s.AllocWait(ctx, 8*budget/launchers)
				if err != nil {
					return
				}
				served.Add(1)
				select {
				case <-turns:
				case <-ctx.Done():
				}
				_ = b.Release() // Close reports any that is left
			}
		})
	}
	f.waiters(launchers - 4)
	large, before := f.waitFor(ctx, f.s, budget*94/100, launchers-3), served.Load()
	for done := false; !done; {
		select {
		case turns <- struct{}{}:
		case got := <-large:
			f.keep(got.buffer, got.err)
			done = true
		}
	}
	t.Logf("it was served after %d others", served.Load()-before)
	f.atMost("requests served first", served.Load()-before, 64)
	stop()
	all.Wait()
}
