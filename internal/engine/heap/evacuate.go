package heap

import (
	"cmp"
	"slices"

	"github.com/tarn/tarn/internal/core"
)

// Evacuation is a page whose allocations have been given other places. Its holes are out of the index, so that
// nothing is placed in it. The heaps may be used while the bytes are copied, but not for a second evacuation.
type Evacuation struct {
	Page *core.Page
	// Moves lists the allocations, each of which is held until Commit or Undo.
	Moves []core.Move

	from, to *Heap
	// A placeholder keeps each target.
	placeholders []core.Allocation
	added        []*core.Page
}

// PlanEvacuation finds places for the allocations of page p in the heap to, which may be h. Those that find no hole
// there go to the pages that grow supplies, when told how many bytes still need a place. It returns nil if grow
// does, or if the page is pinned or is not this heap's.
func (h *Heap) PlanEvacuation(p *core.Page, to *Heap, supply core.Supply, grow func(need int64) *core.Page) *Evacuation {
	at := h.find(p)
	if at < 0 || p.Pins.Load() > 0 {
		return nil
	}
	e := &Evacuation{Page: p, from: h, to: to}
	for _, a := range h.holdResidents(at) {
		e.Moves, e.placeholders = append(e.Moves, core.Move{Allocation: a}), append(e.placeholders, core.Allocation{Size: a.Size})
	}
	h.eachHole(at, h.index.remove)
	before := to.placed
	added, placed := to.placeAll(e.placeholders, grow)
	to.placed, e.added = before, added // a move is no new demand
	if !placed {
		e.Undo(supply)
		return nil
	}
	for i := range e.Moves {
		e.Moves[i].Page, e.Moves[i].Offset = e.placeholders[i].Page, e.placeholders[i].Offset
	}
	return e
}

// holdResidents returns a page's allocations, largest first. Those that have ended need no move, and lose their
// slices now.
func (h *Heap) holdResidents(at int) (residents []*core.Allocation) {
	for _, n := range h.nodesOf(at) {
		if n.owner != nil {
			residents = append(residents, n.owner)
		}
	}
	residents = slices.DeleteFunc(residents, func(a *core.Allocation) bool {
		if a.Hold(a.Gen) {
			return false
		}
		h.Release(a)
		a.Page = nil
		return true
	})
	slices.SortStableFunc(residents, func(a, b *core.Allocation) int { return cmp.Compare(b.Size, a.Size) })
	return residents
}

func (h *Heap) eachHole(at int, do func([]node, uint32)) {
	for i, n := range h.nodesOf(at) {
		if n.owner == nil {
			do(h.nodes, i)
		}
	}
}

// Commit follows the change of the allocations' addresses. The emptied page is then the caller's.
func (e *Evacuation) Commit() {
	e.from.drop(e.from.find(e.Page))
	for i, m := range e.Moves {
		a := m.Allocation
		a.Node = e.placeholders[i].Node
		e.to.nodes[a.Node].owner = a
		a.Drop()
	}
}

// Undo leaves every allocation where it is.
func (e *Evacuation) Undo(supply core.Supply) {
	for i, m := range e.Moves {
		if e.placeholders[i].Page != nil {
			e.to.Release(&e.placeholders[i])
		}
		m.Allocation.Drop()
	}
	for _, p := range e.added {
		if e.to.Yield(p) {
			supply.Retire(p)
		}
	}
	e.from.eachHole(e.from.find(e.Page), e.from.index.insert)
}

// placeAll places what it can in holes, and the rest in new pages.
func (h *Heap) placeAll(all []core.Allocation, grow func(need int64) *core.Page) (added []*core.Page, ok bool) {
	for {
		var need int64
		for i := range all {
			if a := &all[i]; a.Page == nil && !h.Place(a) {
				need += core.AlignUp(a.Size, h.align)
			}
		}
		if need == 0 {
			return added, true
		}
		p := grow(need)
		if p == nil {
			return added, false
		}
		h.Add(p)
		added = append(added, p)
	}
}
