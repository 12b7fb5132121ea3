package streams

import (
	"cmp"
	"slices"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/heap"
)

// This file answers for the pages that the stream shares: those of the default pools, and the persistent ones.

func (s *State) heaps(yield func(*heap.Heap) bool) {
	for _, h := range s.dynamic.Shared() {
		if !yield(h) {
			return
		}
	}
	for _, h := range s.persistent.Heaps() {
		if !yield(h) {
			return
		}
	}
}

// Pages describes them all.
func (s *State) Pages() []core.PageInfo {
	n := 0
	for h := range s.heaps {
		n += h.Pages
	}
	infos := make([]core.PageInfo, 0, n)
	for h := range s.heaps {
		infos = h.AppendPages(infos)
	}
	return infos
}

// Info describes one, or returns the zero PageInfo if the page is not among them.
func (s *State) Info(p *core.Page) core.PageInfo {
	for h := range s.heaps {
		if info := h.Info(p); info.Page != nil {
			return info
		}
	}
	return core.PageInfo{}
}

// Placed returns the bytes ever placed in the dynamic ones, which may wrap around.
func (s *State) Placed() (bytes int64) {
	for _, h := range s.dynamic.Shared() {
		bytes += h.Placed()
	}
	return bytes
}

// Yield gives one up, if it is empty.
func (s *State) Yield(p *core.Page) bool {
	for h := range s.heaps {
		if h.Yield(p) {
			if h.Fixed {
				s.persistent.Lost()
			}
			return true
		}
	}
	return false
}

// Withdraw starts to empty one by spilling, or returns nil.
func (s *State) Withdraw(p *core.Page) *heap.Evacuation {
	for _, h := range s.dynamic.Shared() {
		if e := h.Withdraw(p); e != nil {
			return e
		}
	}
	return nil
}

// Refill gives a heap the page that replaces one of its own, and keeps a hidden place for each of the spilled
// allocations, for which the page has room. EndRefill must follow.
func (s *State) Refill(h *heap.Heap, page *core.Page, spilled []*core.Allocation) (places []core.Buffer) {
	s.Receive(page)
	h.Add(page)
	s.returning = make(map[*core.Allocation]bool, len(spilled))
	r := &core.Request{AllocFlags: core.AllocFlags{Traits: core.Hidden}}
	for _, a := range spilled {
		s.returning[a] = true
		place := s.table.Next()
		place.Size, place.Mode, place.Flags = a.Size, core.Auto, 0
		h.Place(place)
		s.issue(place, r, s.table)
		places = append(places, place.FirstOwner())
	}
	return places
}

// EndRefill hears that the allocations of a Refill are back, or have failed to come back.
func (s *State) EndRefill() { s.returning = nil }

// AppendRoom lists the empty pages that a pool would take and, if it may borrow, the best hole. Unless anyPool is set,
// that hole lies among requests of its own kind.
func (s *State) AppendRoom(holes []core.Hole, want core.Want, anyPool bool) []core.Hole {
	for h := range s.heaps {
		holes = h.AppendEmpty(holes, want.Min, want.Adopt)
	}
	if h, hole := s.bestHole(want.Min, anyPool); h != nil && want.Borrow && !hole.Whole() {
		holes = append(holes, hole)
	}
	return holes
}

func (s *State) bestHole(size int64, anyPool bool) (*heap.Heap, core.Hole) {
	own := s.dynamic.HeapFor(size)
	if own == nil {
		return nil, core.Hole{}
	}
	if hole, found := own.Hole(size); found {
		return own, hole
	}
	for _, h := range s.dynamic.Shared() {
		if hole, found := h.Hole(size); found && anyPool {
			return h, hole
		}
	}
	return nil, core.Hole{}
}

// WouldTakeStranded reports whether the best hole for a request lies on a page that is in use and cannot move.
func (s *State) WouldTakeStranded(size int64) bool {
	s.Collect()
	h, hole := s.bestHole(core.AlignUp(size, s.env.Align), false)
	return h != nil && !hole.Whole() && !h.Info(hole.Page).Movable()
}

// Holdings says how much of the budget the stream has, and needs. Of the pools of other layouts it knows only that
// they need their allocations' bytes.
func (s *State) Holdings(spillBudget int64) core.Holdings {
	held := core.Holdings{Pages: s.Pages()}
	for _, pool := range s.dynamic.Report(core.Summary) {
		held.Reserved += pool.Usage.Reserved
		held.Needed += pool.Usage.Live + pool.Usage.Padding
	}
	for _, h := range s.dynamic.Shared() {
		held.Needed -= h.Moving()
	}
	for _, h := range s.persistent.Heaps() {
		held.Reserved, held.Needed = held.Reserved+h.Reserved, held.Needed+h.Used
	}
	_, dedicated := s.persistent.Dedicated()
	held.Reserved, held.Needed = held.Reserved+dedicated, held.Needed+dedicated
	for _, p := range held.Pages {
		if p.Used > 0 && !p.Movable() {
			held.Needed += p.Free()
		}
	}
	for a := range s.spillable {
		padded := core.AlignUp(a.Size, s.env.Align)
		held.Spillable.Add(padded, spillBudget)
		if a.Spilled() != nil {
			held.Spilled += padded
		}
		if (!a.Kept() || a == s.going) && (s.returning[a] || a.Page != nil && (a.Page.Pins.Load() == 0 || !s.env.Supply.Pinned(a))) {
			held.Victims = append(held.Victims, s.Victim(a))
		}
	}
	// A map has no order, and a simulation must be repeatable.
	slices.SortFunc(held.Victims, func(a, b core.Victim) int { return cmp.Compare(a.LastUse, b.LastUse) })
	return held
}

// Victim says what spilling one of the stream's allocations would gain.
func (s *State) Victim(a *core.Allocation) core.Victim {
	v := core.Victim{Allocation: a, Gen: a.Gen, Size: a.Size, Place: core.Hole{Page: a.Page, Offset: a.Offset, Size: a.Size}, Going: a == s.going}
	spillable, padded := a.Traits&core.Spillable != 0, core.AlignUp(a.Size, s.env.Align)
	if spillable {
		v.LastUse = a.Extra.LastUse.Load()
	}
	switch {
	case s.returning[a]:
		v.Gain = padded // an eviction waits until it is back
	case a.Page == nil || a.Page.Planned:
	case a.Page.Pins.Load() > 0:
		v.HoleIn, _ = a.Page.Pool.(core.Grower)
	case s.Immovable(a) == "":
		v.Gain = padded
	case spillable || a.Mode == core.Dedicated || s.Info(a.Page).Used == padded:
		v.Gain = a.Page.Size
	case s.Immovable(a) == "layout":
		v.Gain = padded // which is all that Holdings counts for it
	}
	return v
}

// Leaving returns the bytes of the allocations that have been released, and that only a call or a move still holds.
func (s *State) Leaving() (bytes int64) {
	for a := range s.table.Live() {
		if (a.Page != nil || s.returning[a]) && s.leaving(a) {
			bytes += max(s.Victim(a).Gain, a.Size)
		}
	}
	return bytes
}

func (s *State) leaving(a *core.Allocation) bool {
	return !a.Owned() && !s.Kept(a)
}

// Immovable says why an allocation that has a page can never move, or returns "".
func (s *State) Immovable(a *core.Allocation) string {
	switch h, _ := a.Page.Pool.(*heap.Heap); {
	case a.Page.Planned:
		return "planned"
	case a.Mode == core.Persistent:
		return "persistent"
	case a.Mode == core.Dedicated:
		return "dedicated"
	case !slices.Contains(s.dynamic.Shared(), h):
		return "layout"
	case h.Fixed:
		return "NoRelocation"
	}
	return ""
}

// Kept reports whether a pin, a graph or a capture keeps an allocation that the caller holds, whatever its owners do.
func (s *State) Kept(a *core.Allocation) bool { return a.Captures.Load() > 0 || s.env.Supply.Pinned(a) }
