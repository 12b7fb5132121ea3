package actors

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/heap"
	"github.com/tarn/tarn/internal/policy"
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
		} else if err = s.device.settle(background); err == nil {
			page, err = s.device.NewPage(d.want.Min, d.backing)
		}
		return !errors.Is(err, device.ErrOutOfMemory)
	}
	if page = s.adopt(d, waitForTurn); page != nil || attempt() {
		return page, err
	}
	s.sweep(core.MemoryPressure)
	s.device.do(func(q *queue.Queue) { q.Trim(core.Explicit) })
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
				if !served && h.Fits(d.want.Min) && (st == d.stream || !st.state.Recording()) {
					d.buffer, served = st.state.Alloc(d.request, nil, &core.Grant{Pool: holes{h}})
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

// sweep retires every empty page of every stream.
func (s *service) sweep(reason core.Reason) {
	for _, st := range s.streams() {
		st.visit(waitForTurn, func() {
			st.state.Dynamic().Relocate(reason)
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

func (s *service) Cleanup(ctx context.Context) error {
	if err := cmp.Or(s.shared.Err(), ctx.Err()); err != nil {
		return err
	}
	s.sweep(core.ExplicitCleanup)
	if err := s.compact(ctx, core.Explicit); err != nil {
		return err
	}
	s.afterCleanup()
	last, asked := queue.NoFence, false
	return s.device.await(ctx, stepFunc(func(q *queue.Queue) error {
		if !asked {
			asked, last = true, q.Latest()
		}
		err := q.Reached(last)
		if err == nil {
			q.Trim(core.Explicit)
		}
		return err
	}))
}

// compact empties the sparse pages of every stream, one at a time.
func (s *service) compact(ctx context.Context, kind core.Cleanup) error {
	if !s.env.Relocate {
		return nil
	}
	none := &demand{}
	var c census
	for _, st := range s.streams() {
		st.visit(waitForTurn, func() { c.add(st) })
	}
	slices.SortStableFunc(c.owners, func(a, b ownedPage) int { return cmp.Compare(a.Used, b.Used) })
	for _, p := range c.owners {
		if !policy.Sparse(p.PageInfo, kind) {
			continue
		}
		if err := s.device.settle(ctx); err != nil {
			return err
		}
		// An earlier move may have filled the page since the census.
		p.stream.visit(waitForTurn, func() { p.PageInfo = p.heap.Info(p.Page) })
		if p.Page != nil && policy.Sparse(p.PageInfo, kind) {
			if _, _, err := s.clear(none, p, waitForTurn); err != nil {
				return err
			}
		}
	}
	return nil
}

// afterCleanup forgets a spike that is over, and the closed streams that have nothing left.
func (s *service) afterCleanup() {
	owned, _ := s.device.reserved()
	s.adjust(func(a *policy.Allowance) { a.Shrunk(owned) })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.prune()
}

// prune takes closed, empty streams off the roster. The caller has s.mu.
func (s *service) prune() {
	kept := slices.DeleteFunc(slices.Clone(s.streams()), func(st *stream) (gone bool) {
		if st.ended.Load() {
			st.visit(waitForTurn, func() {
				if gone = st.state.Report(core.Summary).Usage.Buffers == 0; gone {
					st.state.Cleanup(core.Explicit)
				}
			})
		}
		return gone
	})
	s.roster.Store(&kept)
}

// closing hears that a stream has closed, with its turn. Pages that no other stream would come for go at once; the
// others wait to be adopted, until the next cleanup.
func (s *service) closing(st *stream) {
	s.open.Add(-1)
	st.ended.Store(true)
	st.state.Collect()
	if small, _ := st.state.Dynamic().Heaps(); small == nil || !st.notable.Load() {
		st.state.Cleanup(core.Explicit)
	}
}

func (s *service) cleanPeriodically(interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-s.done:
			return
		case <-ticker.C:
		}
		before, _ := s.device.reserved()
		if s.compact(background, core.Periodic) != nil {
			return // the service has failed
		}
		for _, st := range s.streams() {
			st.visit(waitForTurn, func() {
				st.state.Cleanup(core.Periodic)
				usage := st.state.Report(core.Summary).Usage
				st.notable.Store(max(usage.Reserved, usage.Live) > policy.Negligible)
				st.lastLive.Store(usage.Live)
			})
		}
		s.device.do(func(q *queue.Queue) { q.Poll(); q.Trim(core.Periodic) })
		if after, _ := s.device.reserved(); after < before || int(s.open.Load()) < len(s.streams()) {
			s.afterCleanup()
		}
	}
}
