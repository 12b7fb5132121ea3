package timeline

import (
	"errors"
	"slices"

	"github.com/tarn/tarn/internal/core"
)

// ErrBlocked means that a step has to wait. If it was given a [Waiter], that is signalled when the step is worth
// trying again.
var ErrBlocked = errors.New("timeline: blocked")

// Waiter belongs to one caller that tries a step until it is done.
type Waiter struct {
	// Refusal is why something [MissingError] could not be created. The step that misses it then fails with that.
	Refusal error
	// Unprepared lets the step go ahead without the staging that it misses, which is then created with its batch.
	Unprepared bool
	// NotRestored is why the buffers of a [SpilledError] could not come back. The next step that misses any then fails
	// with that.
	NotRestored error

	signal chan struct{}
	// Only the waiter's own steps change these, under the timeline's lock.
	wait
	queuedFor *core.Allocation
}

// NewWaiter returns a waiter, which can be used again and again.
func NewWaiter() *Waiter { return &Waiter{signal: make(chan struct{}, 1)} }

// Signal receives once after each [ErrBlocked], unless [Timeline.GiveUp] comes first.
func (w *Waiter) Signal() <-chan struct{} { return w.signal }

// Signalled is a receive from Signal that does not wait.
func (w *Waiter) Signalled() bool {
	select {
	case <-w.signal:
		return true
	default:
		return false
	}
}

// Patient reports whether being signalled late costs the waiter nothing.
func (w *Waiter) Patient() bool { return w.patient }

func (w *Waiter) takeRefusal() (err error) {
	err, w.Refusal = w.Refusal, nil
	return err
}

type wait struct {
	mark  Mark
	until event
	// patient is set for a wait behind a full queue, where being told late costs nothing.
	patient bool
}

type event uint8

const (
	finished event = iota
	submitted
	changed // an allocation is unlocked, or a replay is wholly logged
)

type waiters struct {
	list      []*Waiter
	impatient int
	arrivals  uint64
}

// block enlists a waiter, unless it is nil. Whatever it waits for must be able to start, so all work is flushed.
func (t *Timeline) block(w *Waiter, until wait) error {
	t.flush()
	if w == nil {
		return ErrBlocked
	}
	t.due.Store(true)
	all := &t.waiters
	w.wait, all.list = until, append(all.list, w)
	if !until.patient {
		all.impatient++
		all.arrivals++
	}
	return ErrBlocked
}

// remove takes waiters off the list.
func (all *waiters) remove(match func(*Waiter) bool) {
	all.list = slices.DeleteFunc(all.list, func(w *Waiter) bool {
		patient := w.patient
		if !match(w) {
			return false
		}
		if !patient {
			all.impatient--
		}
		return true
	})
}

// wake signals those for whom an event has come.
func (all *waiters) wake(e event) {
	all.remove(func(w *Waiter) bool {
		if w.until != e || e == finished && !w.mark.finished() || e == submitted && !w.mark.submitted() {
			return false
		}
		w.signal <- struct{}{}
		return true
	})
}

// GiveUp ends a wait that may not have been signalled.
func (t *Timeline) GiveUp(w *Waiter) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.waiters.remove(func(other *Waiter) bool { return other == w })
	t.due.Store(true)
	w.Signalled()
}

// Finished is the step that waits until marks have finished. They inherit the priority of s, unless that is nil.
func (t *Timeline) Finished(s *Stream, marks []Mark, w *Waiter) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.shared.Err(); err != nil {
		return err
	}
	var last Mark
	for _, m := range marks {
		if s != nil {
			t.raise(m, s.priority)
		}
		if !m.finished() && m.number > last.number {
			last = m
		}
	}
	if last.finished() {
		return nil
	}
	return t.block(w, wait{mark: last})
}

// Submitted is the step that waits until the backend has got a mark's entry.
func (t *Timeline) Submitted(m Mark, w *Waiter) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.shared.Err(); err != nil || m.submitted() {
		return err
	}
	return t.block(w, wait{mark: m, until: submitted, patient: true})
}
