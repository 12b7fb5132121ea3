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

// Succession is what the timeline does when one allocation takes another's slice.
type Succession struct {
	// Seize ends the old buffer as [core.Seize] does.
	Seize func(old core.Buffer) bool
	// Inherit sees the two allocations at one address.
	Inherit func(to *core.Allocation)
}

// ResizeInPlace serves a request from the slice of the allocation that it replaces, if that fits and nothing but old
// and the caller's one hold has it. Both then end.
func (s *State) ResizeInPlace(old core.Buffer, r *core.Request, asker *core.Table, steps Succession) (core.Buffer, bool) {
	from := r.Replaces
	pool := resizer(from)
	if pool == nil || r.Size == 0 || asker.Account != s.table.Account || !pool.CanResize(from, r.Size) ||
		!r.AnyHole && s.strands(from, r.Size) || !steps.Seize(old) {
		return core.Buffer{}, false
	}
	return s.succeed(r, asker, steps, nil), true
}

// Alone reports whether an allocation has a page to itself and takes most of it, in a pool whose pages may have any size.
func (s *State) Alone(a *core.Allocation) bool {
	return resizer(a) != nil && a.Page.Pins.Load() == 0 && a.Size >= a.Page.Size/2 &&
		(a.Mode == core.Dedicated || s.Info(a.Page).Used == core.AlignUp(a.Size, s.env.Align))
}

// ResizeWithPage is ResizeInPlace for an allocation that is [State.Alone], and whose page has been given more memory.
// It calls enlarged, which returns the page that then stands for it, while the page has no allocation.
func (s *State) ResizeWithPage(old core.Buffer, r *core.Request, asker *core.Table, steps Succession, enlarged func() *core.Page) (core.Buffer, bool) {
	if !s.Alone(r.Replaces) || !steps.Seize(old) {
		return core.Buffer{}, false
	}
	return s.succeed(r, asker, steps, enlarged), true
}

// succeed gives the slice of an allocation that has been seized to the request that replaces it.
func (s *State) succeed(r *core.Request, asker *core.Table, steps Succession, enlarged func() *core.Page) core.Buffer {
	from, a := r.Replaces, s.table.Next()
	pool := resizer(from)
	a.Page, a.Offset, a.Size, a.Mode, a.Flags = from.Page, from.Offset, from.Size, from.Mode, 0
	pool.Reassign(from, a)
	from.End()
	if enlarged != nil {
		page := enlarged()
		page.Tenant = from.Page.Tenant
		if page.Tenant != nil {
			s.env.Supply.Clear(page, from.Page.Size, page.Size-from.Page.Size)
		}
		pool.Enlarge(a, page)
	}
	pool.Resize(a, r.Size, r.Room)
	s.live -= from.Size // the two never count towards the peak together
	s.issue(a, r, asker)
	s.live += from.Size
	steps.Inherit(a)
	from.Page = nil
	s.Collect()
	return a.FirstOwner()
}

// strands reports whether shrinking an allocation where it is would leave much of a page that can never be compacted.
func (s *State) strands(a *core.Allocation, size int64) bool {
	return size < a.Page.Size/4*3 && size < a.Size && s.Immovable(a) != ""
}
