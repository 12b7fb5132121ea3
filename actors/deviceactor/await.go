package deviceactor

import (
	"cmp"
	"errors"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/timeline"
	"github.com/tarn/tarn/internal/lockrank"
)

// Await runs a step of the timeline until it is done, c ends or the service stops. It has the device create what the
// step misses, and reclaims memory once if that is refused. The caller has no turn.
func (a *Actor) Await(c core.Cancel, step func(*timeline.Waiter) error) error {
	return a.await(c, step, true)
}

// AwaitWithoutReclaim is Await for a step that is itself part of reclaiming.
func (a *Actor) AwaitWithoutReclaim(c core.Cancel, step func(*timeline.Waiter) error) error {
	return a.await(c, step, false)
}

func (a *Actor) await(c core.Cancel, step func(*timeline.Waiter) error, mayReclaim bool) error {
	w, _ := a.waiters.Get().(*timeline.Waiter)
	defer func() {
		a.Timeline.Reset(w)
		a.waiters.Put(w)
	}()
	for {
		err := step(w)
		if errors.Is(err, timeline.ErrBlocked) {
			err = a.sleepUntilSignalled(c, w)
		} else if missing, ok := errors.AsType[*timeline.MissingError](err); ok {
			mayReclaim, err = a.provide(c, missing, w, mayReclaim)
		} else {
			return err
		}
		if err != nil {
			return err
		}
	}
}

func (a *Actor) sleepUntilSignalled(c core.Cancel, w *timeline.Waiter) error {
	lockrank.BeforeWait()
	if a.pollFor(c, w) {
		return nil
	}
	a.wakePoller() // even if it is watching: it may be asleep, and a new waiter wants it to look more often
	call, stream := c.Done()
	select {
	case <-w.Signal():
		return nil
	case <-call:
	case <-stream:
	case <-a.shared.Stopped():
	}
	a.Timeline.GiveUp(w)
	return cmp.Or(a.shared.Err(), c.Err())
}

// pollFor advances on a waiter's own goroutine, and reports whether that got it signalled. One waiter at a time keeps
// at it for a while, since a quick read is over before the poller could be woken.
func (a *Actor) pollFor(c core.Cancel, w *timeline.Waiter) bool {
	by, may := a.advancerFor(c)
	if !may {
		return false
	}
	spins := a.driver.progress == nil && !w.Patient() && a.spinning.CompareAndSwap(false, true)
	if spins {
		defer a.stopSpinning()
	}
	for start := core.Now(); a.shared.Err() == nil; {
		a.try(advance{by})
		if w.Signalled() {
			return true
		}
		if a.driver.simulated != nil {
			continue
		}
		waited := time.Duration(core.Now() - start)
		if !spins || waited > spinFor || c.Err() != nil {
			break
		}
		spin(waited > yieldAfter)
	}
	return false
}

// stopSpinning hands over to the poller, if the device is still to be watched.
func (a *Actor) stopSpinning() {
	a.spinning.Store(false)
	if status := a.Timeline.Status(); status.Held || status.Waiters > 0 || a.Timeline.Due() {
		a.wakePoller()
	}
}

// provide creates what a step misses, or tells the waiter why not. Its error ends the wait.
func (a *Actor) provide(c core.Cancel, missing *timeline.MissingError, w *timeline.Waiter, mayReclaim bool) (stillMay bool, _ error) {
	err := a.shared.Interruptibly(c, func() error {
		m := &create{MissingError: missing}
		if missing.Page == nil {
			return cmp.Or(a.askBriefly(m), m.err)
		}
		err := a.ask(c, m)
		if err != nil {
			a.Timeline.EndMaterialize(missing.Page, 0)
		}
		return cmp.Or(err, m.err)
	})
	switch ended := cmp.Or(a.shared.Err(), c.Err()); {
	case ended != nil:
		return false, ended
	case errors.Is(err, ErrOccupied):
		w.Unprepared = true
	case errors.Is(err, device.ErrOutOfMemory) && mayReclaim:
		return false, a.shared.Interruptibly(c, func() error { a.Reclaim(c); return nil })
	default:
		w.Refusal = err
	}
	return mayReclaim, nil
}

// AwaitFinished waits until entries have finished. They inherit the priority of s, unless that is nil.
func (a *Actor) AwaitFinished(c core.Cancel, s *timeline.Stream, marks []timeline.Mark) error {
	return a.Await(c, func(w *timeline.Waiter) error { return a.Timeline.Finished(s, marks, w) })
}
