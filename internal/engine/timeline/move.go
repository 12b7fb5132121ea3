package timeline

import (
	"errors"
	"slices"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/staging"
)

// Move takes the allocations of one page to new places, in two steps. BeginMove logs the copies. Once the backend has
// accepted them, CommitMove changes the addresses. Until then operations use the old ones, so a move that the backend
// refuses has changed nothing.
type Move struct {
	// Moves lists allocations that the caller holds.
	Moves []core.Move
	// For is the stream that wants the room, or nil.
	For *Stream
	// Writers wait until a required move has been submitted, with all that it needs. Any other move holds nobody up:
	// it is called off if one of its allocations is written meanwhile, if it would have to take a backlog of held work
	// with it, or if it would make For wait for another stream.
	Required bool

	// Last is the entry to wait for between the steps.
	Last Mark

	// The timeline's lock guards these.
	committed bool
	err       error
}

var (
	errPinned  = errors.New("the page is pinned")
	errBusy    = errors.New("another stream's work is in the way")
	errWritten = errors.New("a buffer was written during its move")
)

// BeginMove logs the copies of a move. After a nil result, call CommitMove or CallOffMove.
func (t *Timeline) BeginMove(m *Move, w *Waiter) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.shared.Err(); err != nil {
		return err
	}
	from := t.pages[m.Moves[0].Allocation.Page.Index]
	if from.Pins.Load() > 0 {
		return errPinned
	}
	for _, move := range m.Moves {
		to := t.pages[move.Page.Index]
		if !m.Required && (t.obstructs(m, to, move.Offset, move.Allocation.Size) || t.obstructs(m, from, 0, from.Size)) {
			return errBusy
		}
		if from.state == core.Resident && to.state == core.Lazy {
			return t.missingPage(move.Page, w)
		}
	}
	s := t.NewStream(m.Moves[0].Allocation.Table, Normal)
	if m.For != nil {
		s.priority, s.movesFor = m.For.priority, m.For
	}
	for _, move := range m.Moves {
		a := move.Allocation
		a.Flags &^= core.Written
		if m.Required {
			a.Flags |= core.MoveLocked
		}
		t.logMove(s, m, from, move)
	}
	m.Last = s.newest.mark()
	t.submitAtOnce(s)
	return nil
}

func (t *Timeline) obstructs(m *Move, p *page, offset, size int64) bool {
	return t.anyUse(p, offset, size, func(use Mark) bool { return behindBacklog(use, nil) || m.For != nil && t.delays(use, m.For) })
}

// carryReaders makes whatever waits for all uses of an allocation's new place wait for those of its old one too.
func (t *Timeline) carryReaders(move core.Move) {
	a := move.Allocation
	from := t.pages[a.Page.Index]
	if !t.anyUse(from, a.Offset, a.Size, func(use Mark) bool { return use.entry.kind != core.Moved }) {
		return
	}
	e := t.newEntry(t.NewStream(a.Table, Normal), core.Check)
	e.useRange(from, a.Offset, a.Size, core.Reads)
	e.useRange(t.pages[move.Page.Index], move.Offset, a.Size, core.Reads)
	t.add(e)
}

func (t *Timeline) logMove(s *Stream, m *Move, from *page, move core.Move) {
	a, to := move.Allocation, t.pages[move.Page.Index]
	switch {
	case from.state == core.Lazy && !from.zeroed:
		return
	case to.state == core.Lazy:
		to.zeroed = true
		return
	}
	e := t.newEntry(s, core.Moved)
	flags := a.Flags
	t.useAll(e, []core.Access{{Allocation: a, Size: a.Size, Direction: core.Writes}})
	// It counts as used from now on, since a failure of this copy would taint it.
	a.Flags, e.uses[0].page, e.uses[0].start = flags|core.Used, to, move.Offset
	if from.state == core.Resident {
		e.useRange(from, a.Offset, core.AlignUp(a.Size, staging.CopyUnit), core.Reads)
	}
	e.runs, e.move, e.relay = true, m, a.Table.Relay()
	t.predict(e)
	t.add(e)
}

// CommitMove gives the allocations their new addresses, or says why the move was called off. The caller has the turn
// of their stream, and has waited until Last was submitted.
func (t *Timeline) CommitMove(m *Move) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.unlockMove(m)
	switch {
	case m.err != nil:
		return m.err
	case m.Moves[0].Allocation.Page.Pins.Load() > 0:
		return errPinned
	case slices.ContainsFunc(m.Moves, func(move core.Move) bool { return move.Allocation.Flags&core.Written != 0 }):
		return errWritten
	}
	m.committed = true
	for _, move := range m.Moves {
		t.carryReaders(move)
		a := move.Allocation
		a.Page, a.Offset = move.Page, move.Offset
		t.shared.Emit(core.Event{Kind: core.BufferMoved, Buffer: a.ID, Page: move.Page.ID, Offset: move.Offset, Size: a.Size})
	}
	return nil
}

// CallOffMove leaves the allocations where they are.
func (t *Timeline) CallOffMove(m *Move) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unlockMove(m)
}

func (t *Timeline) unlockMove(m *Move) {
	for _, move := range m.Moves {
		move.Allocation.Flags &^= core.MoveLocked
	}
	t.waiters.wake(changed)
}
