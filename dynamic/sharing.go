package dynamic

import (
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/heap"
	"github.com/tarn/tarn/internal/engine/policy"
)

// These methods let a stream answer for the pages that may be compacted or passed to another stream.

// Adaptive reports whether the layout is that preset.
func (m *Memory) Adaptive() bool { return m.adaptive }

// Shared returns the heaps that have such pages.
func (m *Memory) Shared() []*heap.Heap { return m.shared }

func (m *Memory) outdatedHeaps() []*heap.Heap {
	if m.adaptive {
		return nil
	}
	return m.shared
}

// Succeed takes over the shared heaps of the memory that m replaces, in which other streams may have buffers.
func (m *Memory) Succeed(old *Memory) {
	if old.shared == nil {
		return
	}
	m.shared = old.shared
	if m.adaptive {
		m.pools = []pool{&adaptive{m.env, m.shared[0], policy.SmallAlloc}, &adaptive{m.env, m.shared[1], 0}}
	}
}

// PlanEvacuation finds other places for the allocations of a shared or outdated page, or returns nil. A shared
// page's go into the stream's holes and, if that saves memory, one page of just the size of the rest.
func (m *Memory) PlanEvacuation(p *core.Page, reason core.Reason) *heap.Evacuation {
	for _, h := range m.shared {
		if e := h.PlanEvacuation(p, h, m.env.Supply, func(need int64) *core.Page {
			if need >= p.Size {
				return nil
			}
			if whole := policy.Granular(need, m.env.PageGranule, p.Size-1); whole > need && !m.env.Supply.OverBudget(whole) {
				need = whole
			}
			return m.env.Supply.NewLazyPage(need)
		}); e != nil {
			return e
		}
	}
	if m.arena != nil {
		return m.arena.planEvacuation(p, reason)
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
