package timeline

import (
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/staging"
)

// Pin is a range that a framework uses with commands of its own, on one lane.
type Pin struct {
	Range device.Range
	Lane  int
	// Before is the entry that the framework's work must follow.
	Before Mark

	stream *Stream
	access core.Access
}

// BeginPin keeps the range of a Pin operation in place, and has the work before it submitted at once. After a nil
// result, wait until Before is submitted and call GrantPin, or else call Unpin.
func (t *Timeline) BeginPin(s *Stream, op *core.Op, p *Pin, w *Waiter) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := op.Accesses[0].Allocation.CheckRevoked(); err != nil {
		return err
	}
	if err := t.accept(s, op.Accesses, w); err != nil {
		return err
	}
	if err := t.require(s, op, staging.Need{}, w); err != nil {
		return err
	}
	p.stream, p.access = s, op.Accesses[0]
	a := p.access.Allocation
	a.Hold(a.Gen)
	t.pin(a)
	p.Before = t.logFence(p)
	s.pins++
	p.Lane = s.lane.index
	if a.Page != nil {
		p.Range = device.Range{Buffer: t.pages[a.Page.Index].buffer, Offset: a.Offset + p.access.Offset, Size: p.access.Size}
	}
	t.submitAtOnce(s)
	return nil
}

// logFence logs an entry that stands for the framework's work in the order, and changes no taints.
func (t *Timeline) logFence(p *Pin) Mark {
	e := t.newEntry(p.stream, core.Pin)
	t.useAll(e, []core.Access{p.access})
	e.uses[0].allocation = nil
	t.add(e)
	return e.mark()
}

// GrantPin returns the failures known in what the framework would read. With none, it clears the taints of what the
// framework will write.
func (t *Timeline) GrantPin(p *Pin) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	op := &core.Op{Kind: core.Pin, Accesses: []core.Access{p.access}}
	if err := taintError(t.known(p.stream, op)); err != nil {
		return err
	}
	t.follow(p.stream, op)
	t.logWithoutCommands(p.stream, op.Kind, op.Accesses)
	return nil
}

// Unpin ends a pin, and taints what the framework should have written if cause is not nil. Its entry goes to the
// device after whatever the framework has submitted, so later uses of the range wait for that too.
func (t *Timeline) Unpin(p *Pin, cause error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	a := p.access.Allocation
	defer a.Drop()
	if err := t.shared.Err(); err != nil {
		return err
	}
	if cause != nil {
		_ = t.reject(p.stream, &core.Op{Kind: core.Pin, Accesses: []core.Access{p.access}}, cause) // it returns the cause
	}
	p.stream.unpinned = t.logFence(p)
	p.stream.pins--
	t.unpin(a)
	return nil
}

// pin keeps an allocation's page in place. The caller holds the allocation.
func (t *Timeline) pin(a *core.Allocation) {
	if a.Page == nil {
		return
	}
	a.Page.Pins.Add(1)
	a.Pins++
	if a.Pins == 1 {
		a.Asker().Pinned.Add(a.Size)
	}
}

func (t *Timeline) unpin(a *core.Allocation) {
	if a.Page == nil {
		return
	}
	a.Page.Pins.Add(-1)
	a.Pins--
	if a.Pins == 0 {
		a.Asker().Pinned.Add(-a.Size)
		// The end of an abandoned one wakes the waiters. Waking them sooner would let others take the room from one that
		// waits for its account's limit.
		if !a.Abandoned() {
			t.shared.RoomMade(nil)
		}
	}
}

// Pinned reports whether a pin or a graph keeps an allocation that the caller holds.
func (t *Timeline) Pinned(a *core.Allocation) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return a.Pins > 0
}
