package streams

import "github.com/tarn/tarn/internal/core"

// resizer returns nil for an allocation that has no page, or lies in a plan's.
func resizer(a *core.Allocation) core.Resizer {
	if a.Page == nil {
		return nil
	}
	pool, _ := a.Page.Pool.(core.Resizer)
	return pool
}

// ResizeInPlace serves a request from the slice of the allocation that it replaces, if that fits and nothing but old
// and the caller's one hold has it. Both then end, after inherit has seen the two allocations at one address.
func (s *State) ResizeInPlace(old core.Buffer, r *core.Request, asker *core.Table, inherit func(to *core.Allocation)) (core.Buffer, bool) {
	from := r.Replaces
	pool := resizer(from)
	if pool == nil || r.Size == 0 || asker.Account != s.table.Account || !pool.CanResize(from, r.Size) || s.strands(from, r.Size) || !core.Seize(old) {
		return core.Buffer{}, false
	}
	a := s.table.Next()
	a.Page, a.Offset, a.Size, a.Mode, a.Flags = from.Page, from.Offset, from.Size, from.Mode, 0
	pool.Reassign(from, a)
	pool.Resize(a, r.Size, r.Room)
	from.End()
	s.live -= from.Size // the two never count towards the peak together
	s.issue(a, r, asker)
	s.live += from.Size
	inherit(a)
	from.Page = nil
	s.Collect()
	return a.FirstOwner(), true
}

// strands reports whether shrinking an allocation where it is would leave much of a page that can never be compacted.
func (s *State) strands(a *core.Allocation, size int64) bool {
	return size < a.Page.Size/4*3 && size < a.Size && s.Immovable(a) != ""
}
