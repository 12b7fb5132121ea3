package actors

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/heap"
	"github.com/tarn/tarn/internal/engine/policy"
	"github.com/tarn/tarn/internal/queue"
)

// lastResort does all that can be done before a demand is refused: it waits for every stream, takes back every
// empty page, and compacts for as long as that frees anything.
func (s *service) lastResort(d *demand) (page *core.Page, err error) {
	s.crowd.Lock()
	defer s.crowd.Unlock()
	attempt := func() (done bool) {
		if d.retry() {
			page, err = nil, nil
		} else if err = s.device.settle(d.ctx); err == nil {
			page, err = s.device.NewPage(d.want.Min, d.backing)
		}
		return !errors.Is(err, device.ErrOutOfMemory)
	}
	if page = s.adopt(d, waitForTurn); page != nil || attempt() {
		return page, err
	}
	s.giveBack(d.ctx)
	if attempt() || !s.env.Relocate {
		return page, err
	}
	for progress := true; progress; {
		progress = false
		c := s.takeCensus(d, waitForTurn)
		if s.budget > 0 && c.live+d.bytes > s.budget {
			break
		}
		// A budget is exact, so any gain may be the one that counts. A driver's refusal says nothing of how much is
		// missing, and is not worth copying everything for.
		exact := s.tight(d.want.Min)
		slices.SortStableFunc(c.owners, func(a, b ownedPage) int { return cmp.Compare(b.Free(), a.Free()) })
		for _, p := range c.owners {
			if !exact && !policy.Sparse(p.PageInfo, core.Explicit) {
				continue
			}
			before, _ := s.device.reserved()
			if cleared, _, err := s.clear(d, p, waitForTurn); cleared != nil || err != nil {
				return cleared, err
			}
			if after, _ := s.device.reserved(); after < before {
				if progress = true; attempt() {
					return page, err
				}
			}
		}
	}
	return nil, err
}

// retry looks for room in the demand's own stream again.
func (d *demand) retry() (served bool) {
	if d.stream != nil {
		d.stream.visit(waitForTurn, func() { d.buffer, served = d.stream.state.Alloc(d.request, nil, nil) })
	}
	return served
}

// borrow serves a request from any hole in any stream's adaptive pages. A sparse page cannot be compacted when there
// is no room left to move its allocations to, and this is the only way to use it then. The buffer becomes the
// lender's, in reports too.
func (s *service) borrow(d *demand) (served bool) {
	if d.want.Adopt == 0 {
		return false
	}
	for _, st := range append([]*stream{d.stream}, s.streams()...) {
		st.visit(waitForTurn, func() {
			for _, h := range st.heaps() {
				if !served && h.Fits(d.want.Min) && d.trusts(st) {
					d.buffer, served = st.state.Alloc(d.request, nil, &core.Grant{Pool: holes{h}, Loan: st != d.stream})
				}
			}
		})
		if served {
			break
		}
	}
	return served
}

// holes is a heap that needs no new page to grow.
type holes struct{ *heap.Heap }

func (h holes) Grow(_ *core.Page, a *core.Allocation) { h.Place(a) }

// giveBack destroys every empty page, and the staging memory that nothing uses.
func (s *service) giveBack(ctx context.Context) {
	s.sweep()
	if s.device.settle(ctx) == nil { // otherwise the caller's next step meets the same error
		s.device.do(func(q *queue.Queue) { q.Trim(core.Explicit) })
	}
}

// sweep retires every empty page of every stream.
func (s *service) sweep() {
	for _, st := range s.streams() {
		st.visit(waitForTurn, func() {
			st.state.Dynamic().Relocate(core.MemoryWanted)
			st.state.Cleanup(core.Explicit)
		})
	}
}

// awaitReleases waits for the requests and transfers now under way, which may hold buffers that were released.
func (s *service) awaitReleases(self *stream) error {
	if self != nil {
		self.starving.Store(true)
		defer self.starving.Store(false)
	}
	for _, st := range s.streams() {
		// Of streams that would wait for each other, the last to set its flag sees the others'.
		if !st.starving.Load() {
			st.box.take(nil)
			st.box.turn.Unlock()
		}
	}
	var transferring func() bool
	return s.device.await(background, stepFunc(func(q *queue.Queue) error {
		if transferring == nil {
			transferring = q.Transferring()
		}
		if transferring() {
			return queue.ErrBlocked
		}
		return nil
	}))
}
