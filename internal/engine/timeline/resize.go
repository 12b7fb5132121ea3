package timeline

import (
	"slices"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
)

// Room is the step that waits until a stream may log.
func (t *Timeline) Room(s *Stream, w *Waiter) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.room(s, w)
}

// resizing returns the copy of what two allocations have in common.
func resizing(to, from *core.Allocation) *core.Op {
	size := min(to.Size, from.Size)
	return &core.Op{Kind: core.Copy, Accesses: []core.Access{
		{Allocation: to, Size: size, Direction: core.Writes}, {Allocation: from, Size: size, Direction: core.Reads},
	}}
}

// Seize is [core.Seize] for a buffer whose taints another is about to inherit. A failure that is found in between must still
// taint it. If it reports true, call Inherit before the allocation's stream collects it.
func (t *Timeline) Seize(b core.Buffer) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !core.Seize(b) {
		return false
	}
	t.seized = append(t.seized, core.AllocationOf(b).ID)
	return true
}

// ReleaseForGood is [core.ReleaseForGood], unless a pin, a graph or a capture keeps the buffer. None can come to keep it
// afterwards, since each looks for that under this lock.
func (t *Timeline) ReleaseForGood(b core.Buffer) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	a := core.AllocationOf(b)
	return a.Pins == 0 && a.Captures.Load() == 0 && core.ReleaseForGood(b)
}

// BeginRecording keeps the allocations of an operation from [Timeline.ReleaseForGood] until end is called. It rejects an
// operation that names one for which that has come first.
func (t *Timeline) BeginRecording(op *core.Op) (end func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	op.RejectRevoked()
	count := func(change int32) {
		for _, access := range op.Accesses {
			if access.Allocation != nil {
				access.Allocation.Captures.Add(change)
			}
		}
	}
	count(+1)
	return func() { count(-1) }
}

// Inherit gives an allocation that already has another's bytes its taints too, those of failures that are still to be
// found included.
func (t *Timeline) Inherit(s *Stream, to, from *core.Allocation) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.seized = slices.DeleteFunc(t.seized, func(id uint64) bool { return id == from.ID })
	if op := resizing(to, from); from.Flags&core.Used != 0 {
		t.follow(s, op)
		t.logWithoutCommands(s, op.Kind, op.Accesses)
	}
}

// CopyForResize logs, on a helper, the copy of an allocation into the one that replaces it. If the first is spilled,
// it returns its contents, and leaves it to the caller to upload those that are in Go's memory.
func (t *Timeline) CopyForResize(helper *Stream, to, from *core.Allocation, w *Waiter) (*core.HostCopy, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	op := resizing(to, from)
	if err := t.accept(helper, op.Accesses, w); err != nil || from.Flags&core.Used == 0 {
		return nil, err
	}
	if host := from.Spilled(); host != nil {
		return host, t.writeParts(helper, to, host, w)
	}
	return nil, t.log(helper, op, nil, w)
}

// BufferOf returns the device buffer of a page that a pool has, or 0 if the page is lazy.
func (t *Timeline) BufferOf(p *core.Page) device.Buffer {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.pages[p.Index].buffer
}

// Enlarged gives a page the buffer and the unfinished uses of the smaller one that had its Index.
func (t *Timeline) Enlarged(p *core.Page) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pages[p.Index].Page = p
}
