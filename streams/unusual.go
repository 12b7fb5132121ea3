package streams

import "github.com/tarn/tarn/internal/core"

// This file keeps the books for allocations that have traits, or are spilled.

func (s *State) padding(a *core.Allocation) int64 { return core.AlignUp(a.Size, s.env.Align) - a.Size }

// countUnreported keeps a lent or hidden allocation out of the stream's reports or, if sign is -1, stops doing so.
func (s *State) countUnreported(a *core.Allocation, sign int64) {
	if a.Traits&(core.Lent|core.Hidden) != 0 {
		s.unusual.Add(core.Usage{Buffers: -sign, Live: -sign * a.Size, Padding: -sign * s.padding(a)})
	}
}

func (s *State) issueUnusual(a *core.Allocation, r *core.Request, asker *core.Table) {
	if a.Extra == nil {
		a.Extra = new(core.Extra)
	}
	a.Traits = r.Traits
	if asker != s.table {
		a.Traits, a.Extra.For = a.Traits|core.Lent, asker
		asker.Borrowed.Count(a, +1)
	}
	s.countUnreported(a, +1)
	if a.Traits&core.Spillable == 0 {
		return
	}
	if s.spillable == nil {
		s.spillable = map[*core.Allocation]struct{}{}
	}
	s.spillable[a] = struct{}{}
	a.Touch()
	for largest := &s.table.Shared.LargestSpillable; ; {
		if n := largest.Load(); n >= a.Size || largest.CompareAndSwap(n, a.Size) {
			break
		}
	}
	if r.Replaces != nil {
		a.Keep(+1) // until the resize has filled it
	}
}

// collectUnusual leaves an ended allocation counted as a usual one is.
func (s *State) collectUnusual(a *core.Allocation) {
	if a.Extra.Host != nil {
		s.countSpilled(a, -1)
		s.unspill(a, a.Extra.Host)
		a.Extra.Host.Release()
	}
	s.countUnreported(a, -1)
	if a.Traits&core.Spillable != 0 {
		delete(s.spillable, a)
	}
	a.Traits, a.Extra.For, a.Extra.Host = 0, nil, nil
}

func (s *State) countSpilled(a *core.Allocation, sign int64) {
	s.live -= sign * a.Size
	s.padded -= sign * core.AlignUp(a.Size, s.env.Align)
	s.unusual.Live += sign * a.Size
	if a.Traits&(core.Lent|core.Hidden) == 0 {
		s.unusual.Spilled += sign * a.Size
	} else {
		s.unusual.Padding += sign * s.padding(a) // this stream never reported it
	}
}

// SetGoing names the allocation that is being spilled, or nil. Call it in the turn in which its room in the spill budget
// is taken or given back, so that a census does not count that twice.
func (s *State) SetGoing(a *core.Allocation) { s.going = a }

// Spilled counts an allocation that the timeline has taken off its page.
func (s *State) Spilled(a *core.Allocation) {
	s.countSpilled(a, +1)
	if a.Traits&core.Lent != 0 {
		a.Extra.For.Borrowed.CountSpilled(a, +1)
	}
}

// Restored gives a spilled allocation the slice of a hidden one, whose address the timeline has passed to it.
func (s *State) Restored(a, hidden *core.Allocation, host *core.HostCopy) {
	resizer(a).Reassign(hidden, a)
	s.countSpilled(a, -1)
	if a.Traits&core.Lent != 0 {
		a.Extra.For.Borrowed.CountSpilled(a, -1)
	}
	s.unspill(a, host)
}

func (s *State) unspill(a *core.Allocation, host *core.HostCopy) {
	if !host.Passing {
		s.env.Supply.Unspill(a.Size)
	}
}
