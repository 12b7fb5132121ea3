package actors

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/queue"
)

func blocked(err error) bool { return err != nil && errors.Is(err, queue.ErrBlocked) }

// waiter is the message of one who tries a step again and again, moving the queue on in between.
type waiter struct {
	step step
	// service, unless nil, ends the wait by failing.
	service *core.Service
	// reclaimed is set once memory has been reclaimed for the step, and listening once the waiter may fall asleep.
	reclaimed, listening bool

	// What the last try found, if it was blocked.
	busy    bool
	changed <-chan struct{} // nil unless listening
}

// waiters are recycled because a launcher that outruns the device waits once in every batch.
var waiters = sync.Pool{New: func() any { return new(waiter) }}

func (w *waiter) run(q *queue.Queue) error {
	q.Insist(w.reclaimed)
	defer q.Insist(false)
	err := w.try(q)
	if blocked(err) && !errors.Is(err, queue.ErrCrowded) {
		q.Flush()
		q.Poll()
		if w.listening {
			w.changed = q.Changed() // before anything else that could lose the device
		}
		if err = w.try(q); blocked(err) {
			q.Flush() // the step may have got further, and now wait for what it has logged
			w.busy = !q.Idle()
		}
	}
	return err
}

func (w *waiter) try(q *queue.Queue) error {
	if w.service != nil && w.service.Err() != nil {
		return w.service.Err()
	}
	return w.step.run(q)
}

// await runs a step until it is no longer blocked, the context ends or the service fails. The caller has no turn.
func (d *deviceActor) await(ctx context.Context, s step) error { return d.wait(ctx, s, d.service) }

func (d *deviceActor) wait(ctx context.Context, s step, service *core.Service) error {
	w, _ := waiters.Get().(*waiter)
	w.step, w.service = s, service
	polling := false
	stopPolling := func() {
		if polling {
			polling = false
			<-d.poller
		}
	}
	defer func() {
		stopPolling()
		*w = waiter{}
		waiters.Put(w)
	}()
	for start := time.Since(epoch); ; {
		err := d.try(w)
		if !blocked(err) {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if errors.Is(err, queue.ErrCrowded) {
			stopPolling()
			d.reclaim(ctx)
			w.reclaimed = true
			continue
		}
		if !w.busy {
			stopPolling()
		} else if !polling {
			polling = d.tryToPoll()
		}
		switch waited := time.Since(epoch) - start; {
		case polling && d.progress == nil && waited < napFor:
			pause(waited, s)
		case !w.listening:
			w.listening = true
		case polling:
			d.doze(ctx, w.changed, waited)
		default:
			polling = d.sleep(ctx, w)
		}
	}
}

func (d *deviceActor) tryToPoll() bool {
	select {
	case d.poller <- struct{}{}:
		return true
	default:
		return false
	}
}

// sleep waits for a change in the queue, or to become the one who polls, and reports whether it has.
func (d *deviceActor) sleep(ctx context.Context, w *waiter) (polling bool) {
	var poller chan<- struct{}
	if w.busy {
		poller = d.poller
	}
	select {
	case poller <- struct{}{}:
		return true
	case <-w.changed:
	case <-ctx.Done():
	}
	return false
}

// A poller spins at first, then naps, and then dozes. It rests for a fixed share of what it has waited so far.
const (
	restShare = 16
	spinFor   = time.Millisecond
	// An operation waits for room behind a full queue, so being late costs it nothing.
	spinForRoom = 50 * time.Microsecond
	yieldAfter  = 100 * time.Microsecond
	spinStep    = 100 * time.Nanosecond // leaves the turn to others between polls
	napFor      = restShare * time.Millisecond
	maxSleep    = 2 * time.Millisecond
)

// pause lets a moment pass before the next poll for a step.
func pause(waited time.Duration, s step) {
	if _, forRoom := s.(*work); waited > spinFor || forRoom && waited > spinForRoom {
		runtime.Gosched() // a nap keeps its core from other goroutines for a while
		nap(waited / restShare)
		return
	}
	// Yielding wakes an idle thread, which takes longer than a quick wait does.
	if waited > yieldAfter {
		runtime.Gosched()
	}
	for start := time.Since(epoch); time.Since(epoch)-start < spinStep; { //nolint:revive // it only lets time pass
	}
}

// doze waits until a poll is worthwhile.
func (d *deviceActor) doze(ctx context.Context, changed <-chan struct{}, waited time.Duration) {
	var alarm <-chan time.Time
	if d.progress == nil {
		alarm = time.After(min(waited/restShare, maxSleep))
	}
	select {
	case <-d.progress:
	case <-alarm:
	case <-changed:
	case <-ctx.Done():
	}
}

// settle waits until the pages retired so far are destroyed.
func (d *deviceActor) settle(ctx context.Context) error {
	return d.reach(ctx, (*queue.Queue).Retiring)
}

// reach waits for the fence that the queue names when it is first asked.
func (d *deviceActor) reach(ctx context.Context, fence func(*queue.Queue) device.Fence) error {
	last, asked := queue.NoFence, false
	return d.await(ctx, stepFunc(func(q *queue.Queue) error {
		if !asked {
			asked, last = true, fence(q)
		}
		return q.Reached(last)
	}))
}
