package heap

import (
	"cmp"
	"slices"

	"github.com/tarn/tarn/internal/core"
)

// Evacuation is a page that is being emptied. Its holes are out of the index, so that nothing is placed in it. The
// heaps may be used while the bytes are copied, but not for a second evacuation.
type Evacuation struct {
	Page *core.Page
	// Residents lists the allocations, largest first, each of which is held until Commit or Undo.
	Residents []*core.Allocation
	// Moves has their new places, unless they are to be spilled.
	Moves []core.Move

	from, to *Heap
	// A placeholder keeps each target.
	placeholders []core.Allocation
	added        []*core.Page
}

// Withdraw starts an evacuation whose allocations are to be spilled. It returns nil if the page's allocations cannot
// move, or if it is not this heap's.
func (h *Heap) Withdraw(p *core.Page) *Evacuation {
	at := h.find(p)
	if at < 0 || !h.info(&h.pages[at]).Movable() {
		return nil
	}
	e := &Evacuation{Page: p, Residents: h.holdResidents(at), from: h, to: h}
	h.eachHole(at, h.index.remove)
	h.pages[at].withdrawn = true
	return e
}

// PlanEvacuation finds places for the allocations of page p in the heap to, which may be h. Those that find no hole
// there go to the pages that grow supplies, when told how many bytes still need a place. It returns nil if grow or
// Withdraw does.
func (h *Heap) PlanEvacuation(p *core.Page, to *Heap, supply core.Supply, grow func(need int64) *core.Page) *Evacuation {
	e := h.Withdraw(p)
	if e == nil {
		return nil
	}
	for _, a := range e.Residents {
		e.placeholders = append(e.placeholders, core.Allocation{Size: a.Size})
	}
	before := to.placed
	added, placed := to.placeAll(e.placeholders, grow)
	to.placed, e.to, e.added = before, to, added // a move is no new demand
	to.moving += e.Bytes()
	if !placed {
		e.Undo(supply)
		return nil
	}
	for i, a := range e.Residents {
		e.Moves = append(e.Moves, core.Move{Allocation: a, Page: e.placeholders[i].Page, Offset: e.placeholders[i].Offset})
	}
	return e
}

// Bytes returns the size of the allocations, with their padding.
func (e *Evacuation) Bytes() (bytes int64) {
	for _, a := range e.Residents {
		bytes += core.AlignUp(a.Size, e.from.align)
	}
	return bytes
}

// Heap returns the heap that had the page.
func (e *Evacuation) Heap() *Heap { return e.from }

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

// Commit follows the change of the allocations' addresses, or their spill. The emptied page is then the caller's.
func (e *Evacuation) Commit() {
	e.from.drop(e.from.find(e.Page))
	for i := range e.placeholders {
		e.to.Reassign(&e.placeholders[i], e.Residents[i])
	}
	e.end()
}

func (e *Evacuation) end() {
	if e.placeholders != nil {
		e.to.moving -= e.Bytes()
	}
	for _, a := range e.Residents {
		a.Drop()
	}
}

// Undo leaves every allocation where it is.
func (e *Evacuation) Undo(supply core.Supply) {
	for i := range e.placeholders {
		if e.placeholders[i].Page != nil {
			e.to.Release(&e.placeholders[i])
		}
	}
	e.end()
	for _, p := range e.added {
		if e.to.Yield(p) {
			supply.Retire(p)
		}
	}
	at := e.from.find(e.Page)
	e.from.eachHole(at, e.from.index.insert)
	e.from.pages[at].withdrawn = false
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
