package heap

import (
	"cmp"
	"slices"

	"github.com/tarn/tarn/internal/core"
)

// Evacuate moves the allocations of page p into the heap to, which may be h, and gives up the emptied page.
// Those that find no hole there go to the pages that grow supplies, when told how many bytes still need a place.
// If grow returns nil, the page is pinned or the copy fails, every allocation stays where it is.
func (h *Heap) Evacuate(p *core.Page, to *Heap, supply core.Supply, grow func(need int64) *core.Page) bool {
	at := h.find(p)
	if at < 0 || p.Pins.Load() > 0 {
		return false
	}
	// While the page is outdated its holes are out of the index, so that nothing moves within it.
	var residents []*core.Allocation
	for i, n := range h.nodesOf(at) {
		if n.owner == nil {
			h.index.remove(h.nodes, i)
		} else {
			residents = append(residents, n.owner)
		}
	}
	slices.SortStableFunc(residents, func(a, b *core.Allocation) int { return cmp.Compare(b.Size, a.Size) })

	// A stand-in holds each target until the copy is on its way.
	standIns := make([]core.Allocation, len(residents))
	for i, a := range residents {
		standIns[i].Size = a.Size
	}
	before := to.placed
	added, placed := to.placeAll(standIns, grow)
	to.placed = before // a move is no new demand
	if placed && len(residents) > 0 {
		moves := make([]core.Move, len(residents))
		for i, a := range residents {
			moves[i] = core.Move{Allocation: a, Page: standIns[i].Page, Offset: standIns[i].Offset}
		}
		placed = supply.Move(moves) == nil
	}
	if !placed {
		to.undo(standIns, added, supply)
		for i, n := range h.nodesOf(at) {
			if n.owner == nil {
				h.index.insert(h.nodes, i)
			}
		}
		return false
	}
	h.drop(at)
	for i, a := range residents {
		a.Node = standIns[i].Node
		to.nodes[a.Node].owner = a
	}
	return true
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

func (h *Heap) undo(standIns []core.Allocation, added []*core.Page, supply core.Supply) {
	for i := range standIns {
		if standIns[i].Page != nil {
			h.Release(&standIns[i])
		}
	}
	for _, p := range added {
		h.Yield(p)
		supply.Retire(p)
	}
}
