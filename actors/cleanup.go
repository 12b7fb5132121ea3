package actors

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/policy"
	"github.com/tarn/tarn/internal/queue"
)

func (s *service) Cleanup(ctx context.Context) error {
	if err := cmp.Or(s.shared.Err(), ctx.Err()); err != nil {
		return err
	}
	s.sweep()
	if err := s.compact(ctx, core.Explicit); err != nil {
		return err
	}
	s.afterCleanup()
	if err := s.device.reach(ctx, (*queue.Queue).Latest); err != nil {
		return err
	}
	return s.device.call(func(q *queue.Queue) error { q.Trim(core.Explicit); return nil })
}

// compact empties the sparse pages of every stream, one at a time.
func (s *service) compact(ctx context.Context, kind core.Cleanup) error {
	if !s.env.Relocate {
		return nil
	}
	none := &demand{ctx: ctx}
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
	s.pruned = len(kept)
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
