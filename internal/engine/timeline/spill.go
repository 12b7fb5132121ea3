package timeline

import (
	"cmp"
	"slices"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/staging"
)

// A spill locks its allocations, reads their bytes, and takes them off their page. A restore writes the bytes into a
// hidden allocation, and gives the spilled one its place. Both copy on a helper stream, so they wait only for the work
// on those bytes, and a copy that fails has changed nothing. Taints belong to the allocation, and stay as they are.

// SpilledError says that an operation names a spilled allocation. Restore all that it needs, or note the refusal in the
// [Waiter], and try again.
type SpilledError struct {
	// Op names the operation, and Needs lists its allocations, each once.
	Op    string
	Needs []*core.Allocation
}

func (e *SpilledError) Error() string {
	return "tarn: the " + e.Op + " names a buffer that is in host memory"
}

func spilled(s *Stream, op *core.Op, w *Waiter) error {
	if !slices.ContainsFunc(op.Accesses, func(x core.Access) bool { return x.Allocation != nil && x.Allocation.Spilled() != nil }) {
		return nil
	}
	if w != nil && w.NotRestored != nil {
		err := w.NotRestored
		w.NotRestored = nil
		return err
	}
	e, listed := &SpilledError{Op: newGraphOp(s, op.Kind, op.Program).Name}, map[*core.Allocation]bool{nil: true}
	for _, access := range op.Accesses {
		if a := access.Allocation; !listed[a] {
			listed[a], e.Needs = true, append(e.Needs, a)
		}
	}
	return e
}

// NewHelper returns a stream for copies that tarn makes on behalf of another stream, which may be nil.
func (t *Timeline) NewHelper(table *core.Table, of *Stream) *Stream {
	s := t.NewStream(table, Normal)
	s.helper, s.movesFor = true, of
	if of != nil {
		s.priority = of.priority
	}
	return s
}

// Outcome is the step that waits for all of a helper's work, and returns its first failure.
func (t *Timeline) Outcome(helper *Stream, w *Waiter) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.shared.Err(); err != nil || helper.newest == nil {
		return cmp.Or(err, helper.failure)
	}
	return t.block(w, wait{mark: helper.newest.mark()})
}

// Spill is allocations, all of one page, on their way to host memory.
type Spill struct {
	// The caller holds Allocations, which are resident, and keeps moves and restores away from them.
	Allocations []*core.Allocation
	Helper      *Stream
	// Evicts is set if a caller's wish to keep one resident is to be honoured.
	Evicts bool
	// Passing is that of the copies.
	Passing bool
	// Slots, unless nil, have room for the only allocation. BeginSpill takes them if there are bytes to copy.
	Slots []*staging.Slot

	// Copies correspond to Allocations. They are complete once Reads have been filled and the helper's work is done.
	Copies []*core.HostCopy
	Reads  []SpillRead
	// Lazy is set if the page has no device buffer.
	Lazy bool
}

// SpillRead is a read, on the helper, of neighbouring allocations. It ignores their taints.
type SpillRead struct {
	Op   *core.Op
	Into []byte
}

// maxGap is the most bytes between two allocations that are read with them, to save a round trip.
const maxGap = 4 << 10

var (
	errSpillPinned = core.Errorf(core.ErrBusy, "a pin or a graph holds the buffer in place")
	errSpillKept   = core.Errorf(core.ErrBusy, "an operation is about to use the buffer")
)

// BeginSpill locks the allocations. After a nil result, call EndSpill.
func (t *Timeline) BeginSpill(sp *Spill, w *Waiter) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.accept(sp.Helper, whole(core.Writes, sp.Allocations...), w); err != nil {
		return err
	}
	for _, a := range sp.Allocations {
		switch {
		case a.Pins > 0:
			return errSpillPinned
		case sp.Evicts && a.Kept():
			return errSpillKept
		}
	}
	// A sync on a spilled buffer has nothing to wait for, so its readers must finish now.
	p, fence := t.pages[sp.Allocations[0].Page.Index], t.newEntry(sp.Helper, core.Check)
	for _, a := range sp.Allocations {
		a.Flags |= core.WriteLocked
		t.writers[a] = sp.Helper
		fence.useRange(p, a.Offset, a.Size, core.Reads)
		sp.Copies = append(sp.Copies, &core.HostCopy{Passing: sp.Passing})
	}
	t.add(fence)
	sp.Lazy = p.state == core.Lazy
	if sp.Slots != nil && !sp.Lazy && sp.Allocations[0].Flags&core.Used != 0 {
		t.readIntoParts(sp, p)
	} else {
		sp.planReads(p)
	}
	return nil
}

func (sp *Spill) planReads(p *page) {
	var used []int
	for i, a := range sp.Allocations {
		if a.Flags&core.Used != 0 && (!sp.Lazy || p.zeroed) {
			used = append(used, i)
		}
	}
	start := func(i int) int64 { return sp.Allocations[i].Offset }
	end := func(i int) int64 { return start(i) + sp.Allocations[i].Size }
	slices.SortFunc(used, func(i, j int) int { return cmp.Compare(start(i), start(j)) })
	for len(used) > 0 {
		n := 1
		for n < len(used) && start(used[n])-end(used[n-1]) <= maxGap {
			n++
		}
		from := start(used[0])
		bytes := make([]byte, end(used[n-1])-from)
		for _, i := range used[:n] {
			sp.Copies[i].Bytes = bytes[start(i)-from : end(i)-from]
		}
		if !sp.Lazy {
			standIn := &core.Allocation{Table: sp.Helper.table, Page: p.Page, Offset: from, Size: int64(len(bytes))}
			sp.Reads = append(sp.Reads, SpillRead{&core.Op{Kind: core.Read, Accesses: whole(core.Reads, standIn)}, bytes})
		}
		used = used[n:]
	}
}

// CommitSpill takes the allocations off their page. The caller has the turn of their stream.
func (t *Timeline) CommitSpill(sp *Spill) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, a := range sp.Allocations {
		if a.Extra == nil {
			a.Extra = new(core.Extra)
		}
		a.Page, a.Extra.Host = nil, sp.Copies[i]
		t.shared.Emit(core.Event{Kind: core.BufferSpilled, Buffer: a.ID, Size: a.Size})
	}
}

// EndSpill unlocks the allocations.
func (t *Timeline) EndSpill(sp *Spill) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, a := range sp.Allocations {
		a.Flags &^= core.WriteLocked
		delete(t.writers, a)
	}
	t.waiters.wake(changed)
}

// Resident is the step of a prefetch, which logs nothing.
func (t *Timeline) Resident(s *Stream, op *core.Op, w *Waiter) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.accept(s, op.Accesses, w); err != nil {
		return err
	}
	op.Accesses[0].Allocation.Touch()
	return spilled(s, op, w)
}

// SpilledCopy is the step that waits until an allocation is not locked. It returns nil unless that is then spilled.
func (t *Timeline) SpilledCopy(s *Stream, a *core.Allocation, w *Waiter) (*core.HostCopy, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.accept(s, whole(core.Reads, a), w); err != nil {
		return nil, err
	}
	return a.Spilled(), nil
}

// CommitRestore gives a spilled allocation the address of a hidden one, into which its bytes have been written. The
// caller has the turn of their stream.
func (t *Timeline) CommitRestore(a, hidden *core.Allocation) {
	t.mu.Lock()
	defer t.mu.Unlock()
	a.Extra.Host.Release()
	a.Page, a.Offset, a.Extra.Host, hidden.Page = hidden.Page, hidden.Offset, nil, nil
	a.Touch()
	t.shared.Emit(core.Event{Kind: core.BufferRestored, Buffer: a.ID, Page: a.Page.ID, Offset: a.Offset, Size: a.Size})
}
