package dynamic

import (
	"slices"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/heap"
)

// These methods let a stream answer for the pages that may be compacted or passed to another stream.

// Shares reports whether the layout has such pages.
func (m *Memory) Shares() bool { return m.shared != nil }

// SharedPages describes them all.
func (m *Memory) SharedPages() (infos []core.PageInfo) {
	for _, h := range m.shared {
		infos = h.AppendPages(infos)
	}
	return infos
}

// EmptyPages describes the empty ones of minSize to maxSize bytes.
func (m *Memory) EmptyPages(minSize, maxSize int64) (infos []core.PageInfo) {
	for _, h := range m.shared {
		infos = h.AppendEmpty(infos, minSize, maxSize)
	}
	return infos
}

// Info describes one, or returns the zero PageInfo if the page is not among them.
func (m *Memory) Info(p *core.Page) (info core.PageInfo) {
	for i := 0; i < len(m.shared) && info.Page == nil; i++ {
		info = m.shared[i].Info(p)
	}
	return info
}

// Placed returns the bytes ever placed in them, which may wrap around.
func (m *Memory) Placed() (bytes int64) {
	for _, h := range m.shared {
		bytes += h.Placed()
	}
	return bytes
}

// Yield gives one up, if it is empty.
func (m *Memory) Yield(p *core.Page) bool {
	return slices.ContainsFunc(m.shared, func(h *heap.Heap) bool { return h.Yield(p) })
}

// Hole returns a pool that has room for a padded size without a new page, whatever sizes it usually serves, or nil.
func (m *Memory) Hole(size int64) core.Grower {
	for _, h := range m.shared {
		if h.Fits(size) {
			return holes{h}
		}
	}
	return nil
}

// holes is a heap that needs no new page to grow.
type holes struct{ *heap.Heap }

func (h holes) Grow(_ *core.Page, a *core.Allocation) { h.Place(a) }

// PlanEvacuation finds other places for the allocations of a shared or outdated page, or returns nil. A shared
// page's go into the stream's holes and, if that saves memory, one page of just the size of the rest.
func (m *Memory) PlanEvacuation(p *core.Page, reason core.Reason) *heap.Evacuation {
	if m.arena != nil {
		return m.arena.planEvacuation(p, reason)
	}
	for _, h := range m.shared {
		if e := h.PlanEvacuation(p, h, m.env.Supply, func(need int64) *core.Page {
			if need >= p.Size {
				return nil
			}
			return m.env.Supply.NewLazyPage(need)
		}); e != nil {
			return e
		}
	}
	return nil
}

// Commit ends an evacuation whose allocations have their new addresses.
func (m *Memory) Commit(e *heap.Evacuation) {
	e.Commit()
	if m.arena != nil {
		m.arena.dropEmpty()
	}
}

// OutdatedPages lists the pages that serve no more requests, which only the Largest preset has. Those with the fewest
// live bytes come first.
func (m *Memory) OutdatedPages() []core.PageInfo {
	if m.arena == nil || !m.env.Relocate {
		return nil
	}
	return m.arena.outdatedPages()
}

// RelocationDue reports whether the outdated pages should be emptied for a reason before Want is asked about a size.
func (m *Memory) RelocationDue(reason core.Reason, size int64) bool {
	return m.arena != nil && !m.pools[0].accepts(size) && m.arena.relocationDue(reason, size)
}
