package streams

import (
	"slices"

	"github.com/tarn/tarn/internal/core"
)

// A slice on which another stream still has work is not reused at once, since its next owner would then wait for that
// stream. But a producer can run thousands of operations ahead of its consumer, and must not take new memory for each.
// So past both of these limits the oldest slices are reused all the same.
const (
	maxPostponedBytes = 64 << 20
	postponedPerLane  = 2 // and as many again, which lets a producer fill one buffer while another is read
)

// postponed lists the ended allocations that keep their slices for that reason, oldest first.
type postponed struct {
	list  []*core.Allocation
	bytes int64
}

func (p *postponed) push(a *core.Allocation) {
	p.list, p.bytes = append(p.list, a), p.bytes+a.Size
}

// busy is false for a dedicated allocation, whose page is never reused.
func (s *State) busy(a *core.Allocation) bool {
	return a.Page != nil && a.Mode != core.Dedicated && s.env.Supply.Busy(a)
}

func (s *State) freePostponed(a *core.Allocation) {
	s.postponed.bytes -= a.Size
	s.free(a)
}

func (s *State) freeOldest() {
	s.freePostponed(s.postponed.list[0])
	s.postponed.list = slices.Delete(s.postponed.list, 0, 1)
}

// Postponing reports whether any ended allocation still has its slice.
func (s *State) Postponing() bool { return len(s.postponed.list) > 0 }

// FreeIdle frees the postponed slices on which no other stream has work left.
func (s *State) FreeIdle() {
	s.postponed.list = slices.DeleteFunc(s.postponed.list, func(a *core.Allocation) bool {
		if s.busy(a) {
			return false
		}
		s.freePostponed(a)
		return true
	})
}

// FreeAll frees all the postponed slices, for a request that cannot have a new page.
func (s *State) FreeAll() {
	for _, a := range s.postponed.list {
		s.freePostponed(a)
	}
	s.postponed.list = nil
}

// AllocFromPostponed is Alloc for a request that found no room. It frees the slices that have become idle, and then
// those past the limits for as long as it has to.
func (s *State) AllocFromPostponed(r *core.Request) (core.Buffer, bool) {
	s.FreeIdle()
	for p := &s.postponed; ; s.freeOldest() {
		b, served := s.Alloc(r, nil, nil)
		if served || p.bytes <= maxPostponedBytes || len(p.list) <= postponedPerLane*(s.env.Lanes+1) {
			return b, served
		}
	}
}
