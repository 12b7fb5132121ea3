package timeline

import (
	"iter"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/staging"
)

// Where the backend has Spill buffers, a large allocation is spilled into those and restored from them, so the host
// copies nothing. Each part travels as the slot of an entry, as a chunk of a large write does.

// partRange is the piece of a spilled range that lies in one slot.
type partRange struct {
	slot *staging.Slot
	// offset is in the allocation, and within is in the slot.
	offset, within, size int64
}

// partsOf yields the pieces of a range, and gives the caller a reference to the slot of each.
func partsOf(host *core.HostCopy, offset, size int64) iter.Seq[partRange] {
	return func(yield func(partRange) bool) {
		for end := offset + size; offset < end; {
			p := partRange{offset: offset, within: offset % staging.ChunkSize}
			p.slot, _ = host.Parts[offset/staging.ChunkSize].(*staging.Slot)
			p.size = min(end-offset, staging.ChunkSize-p.within)
			p.slot.Ref()
			if !yield(p) {
				return
			}
			offset += p.size
		}
	}
}

// readIntoParts logs the copies of a spill's one allocation into its parts.
func (t *Timeline) readIntoParts(sp *Spill, p *page) {
	a, host := sp.Allocations[0], sp.Copies[0]
	for _, slot := range sp.Slots {
		host.Parts = append(host.Parts, slot)
	}
	sp.Slots, host.Size = nil, a.Size
	for part := range partsOf(host, 0, a.Size) {
		e := t.newEntry(sp.Helper, core.Read)
		e.useRange(p, a.Offset+part.offset, part.size, core.Reads)
		e.runs, e.upload = true, part.slot
		sp.Helper.uploads++
		t.predict(e)
		t.add(e)
	}
}

// WriteParts is the step that logs, on a helper, the copy of a spilled allocation's parts into a new allocation.
func (t *Timeline) WriteParts(helper *Stream, to *core.Allocation, host *core.HostCopy, w *Waiter) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.accept(helper, whole(core.Writes, to), w); err != nil {
		return err
	}
	return t.writeParts(helper, to, host, w)
}

// writeParts copies as much as both have room for. Only its first part can be refused.
func (t *Timeline) writeParts(helper *Stream, to *core.Allocation, host *core.HostCopy, w *Waiter) error {
	if host.Parts == nil {
		return nil
	}
	for part := range partsOf(host, 0, min(to.Size, host.Size)) {
		op := &core.Op{Kind: core.Write, Accesses: []core.Access{{Allocation: to, Offset: part.offset, Size: part.size, Direction: core.Writes}}}
		if err := t.logAccepted(helper, op, nil, part.slot, w); err != nil {
			part.slot.Unref()
			return err
		}
	}
	return nil
}

// receiveParts lets a read take its bytes from where a spilled allocation has them.
func (r *Read) receiveParts(host *core.HostCopy, offset, size int64) {
	r.fromParts = true
	for part := range partsOf(host, offset, size) {
		r.arrived = append(r.arrived, chunk{part.slot, part.slot.Bytes[part.within:][:part.size]})
		r.staged++
	}
}
