package timeline

import (
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/staging"
)

// A large write is logged in parts, as its caller copies them into staging without the lock. So that nobody sees half
// of it, its allocation is locked meanwhile.

// BeginWrite locks the allocation of a write. After a nil result, log its parts with WritePart, and call EndWrite.
// An error that is not [Unfinished] has tainted its range.
func (t *Timeline) BeginWrite(s *Stream, op *core.Op, w *Waiter) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.accept(s, op.Accesses, w); err != nil {
		return err
	}
	a := op.Accesses[0].Allocation
	if t.queued[a] > 0 && w.queuedFor != a {
		return t.queueFor(a, w) // those who waited for the last write go before the next
	}
	if err := t.require(s, op, staging.Need{}, w); err != nil {
		return t.reject(s, op, err)
	}
	a.Flags |= core.WriteLocked
	t.writers[a] = s
	return nil
}

// WritePart logs a part of a write, whose bytes are either in a slot or, if that is nil, in data. After a nil result
// the slot is the timeline's.
func (t *Timeline) WritePart(s *Stream, part *core.Op, slot *staging.Slot, data []byte, w *Waiter) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.room(s, w); err != nil {
		return err
	}
	if part.Accesses[0].Allocation.Flags&core.MoveLocked != 0 {
		return t.block(w, wait{until: changed})
	}
	err := t.logAccepted(s, part, data, slot, w)
	if slot != nil {
		t.flush()
	}
	return err
}

// OldestUpload returns the entry that will next give back one of a stream's upload slots, if the stream has any.
func (t *Timeline) OldestUpload(s *Stream) (Mark, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.uploads == 0 {
		return Mark{}, false
	}
	e := s.oldest
	for e.upload == nil {
		e = e.next
	}
	return e.mark(), true
}

// EndWrite unlocks the allocation of a write. If rest has an error, it is the part that was never logged, and is
// tainted.
func (t *Timeline) EndWrite(s *Stream, rest *core.Op) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if rest.Err != nil {
		_ = t.reject(s, rest, rest.Err) // it returns the cause
	}
	a := rest.Accesses[0].Allocation
	a.Flags &^= core.WriteLocked
	delete(t.writers, a)
	t.waiters.wake(changed)
}

// queueFor blocks a step behind a large write.
func (t *Timeline) queueFor(a *core.Allocation, w *Waiter) error {
	if w != nil && w.queuedFor == nil {
		w.queuedFor = a
		t.queued[a]++
	}
	return t.block(w, wait{until: changed})
}

// Reset readies a waiter for its next use, once its step is over.
func (t *Timeline) Reset(w *Waiter) {
	w.Refusal, w.Unprepared, w.NotRestored = nil, false, nil
	a := w.queuedFor
	if a == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	w.queuedFor = nil
	t.queued[a]--
	if t.queued[a] == 0 {
		delete(t.queued, a)
	}
	t.waiters.wake(changed)
}
