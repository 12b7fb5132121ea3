package streamactor

import (
	"slices"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/broker"
	"github.com/tarn/tarn/internal/engine/heap"
	"github.com/tarn/tarn/internal/engine/policy"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// This file answers the broker. [broker.Stream] documents the methods.

// visit runs fn between the stream's messages, with what was released collected, and reports whether it did. The
// caller has no stream's turn.
func (s *Actor) visit(how broker.Patience, fn func()) bool {
	switch {
	case how == broker.WaitForTurn:
		s.box.InterposeGently()
	case s.activity.Running():
		return false
	case !s.box.TryInterpose():
		s.activity.SeenRunning()
		return false
	}
	defer s.box.Leave()
	s.box.Guard(func() {
		s.state.Collect()
		s.state.FreeIdle()
		fn()
	})
	return true
}

// Activity implements [broker.Stream].
func (s *Actor) Activity() *broker.Activity { return &s.activity }

// Work implements [broker.Stream].
func (s *Actor) Work() *timeline.Stream { return s.work }

func (s *Actor) pages() broker.Pages {
	return broker.Pages{Pages: s.state.Dynamic().SharedPages(), Placed: s.state.Dynamic().Placed()}
}

// Pages implements [broker.Stream].
func (s *Actor) Pages(how broker.Patience) (pages broker.Pages) {
	s.visit(how, func() { pages = s.pages() })
	return pages
}

// EmptyPages implements [broker.Stream].
func (s *Actor) EmptyPages(how broker.Patience, minSize, maxSize int64) (pages broker.Pages) {
	s.visit(how, func() {
		pages = broker.Pages{Pages: s.state.Dynamic().EmptyPages(minSize, maxSize), Placed: s.state.Dynamic().Placed()}
	})
	return pages
}

// Measure implements [broker.Stream].
func (s *Actor) Measure(how broker.Patience) (m broker.Measurement, ok bool) {
	ok = s.visit(how, func() {
		m.Pages = s.pages()
		m.Live, m.Peak = s.state.Demand()
		m.Allocated, s.measured = max(m.Placed-s.measured, 0), m.Placed
		s.table.Packed.Store(!s.state.Postponing() && !slices.ContainsFunc(m.Pages.Pages, policy.Offers))
	})
	return m, ok
}

// Empty implements [broker.Stream]. It plans the moves with the turn, has them copied without it, and takes it again
// to change the addresses. So the stream goes on allocating and launching meanwhile.
func (s *Actor) Empty(ask broker.Emptying) (page *core.Page, moved int64) {
	if ask.Move {
		if !s.relocating.TryEnter() && (!ask.Required || s.relocating.Enter(ask.Cancel) != nil) {
			return nil, 0
		}
		defer s.relocating.Leave()
	}
	var e *heap.Evacuation
	s.visit(ask.Patience, func() { page, e = s.planEmptying(ask) })
	if e == nil {
		return page, 0
	}
	ledger, move := s.peers.Device.Ledger, &timeline.Move{Moves: e.Moves, For: ask.For, Required: ask.Required}
	err := ledger.CopyMove(s.peers.Device, ask.Cancel, move)
	s.visit(broker.WaitForTurn, func() {
		if err != nil || ledger.CommitMove(move) != nil {
			e.Undo(supply{s})
			return
		}
		for _, m := range e.Moves {
			moved += core.AlignUp(m.Allocation.Size, s.peers.Env.Align)
		}
		s.state.Dynamic().Commit(e)
		page = e.Page
	})
	return page, moved
}

// planEmptying returns the page if it could be given up at once, or else the moves that would empty it, or neither.
func (s *Actor) planEmptying(ask broker.Emptying) (*core.Page, *heap.Evacuation) {
	memory := s.state.Dynamic()
	switch {
	case ask.OnlyIfIdle && memory.Placed() != ask.Placed:
		s.activity.SeenRunning()
		return nil, nil
	case ask.OnlyIf != nil && !ask.OnlyIf(memory.Info(ask.Page)):
		return nil, nil
	case memory.Yield(ask.Page):
		return ask.Page, nil
	case !ask.Move:
		return nil, nil
	}
	e := memory.PlanEvacuation(ask.Page, ask.Reason)
	if e == nil || len(e.Moves) > 0 {
		return nil, e
	}
	memory.Commit(e)
	return e.Page, nil
}

// emptyOutdated moves the allocations out of the pages that serve no more requests, and retires those. The caller has
// no turn.
func (s *Actor) emptyOutdated(c core.Cancel, reason core.Reason) {
	var outdated []core.PageInfo
	s.visit(broker.WaitForTurn, func() { outdated = s.state.Dynamic().OutdatedPages() })
	for _, p := range outdated {
		ask := broker.Emptying{Cancel: c, Page: p.Page, Patience: broker.WaitForTurn, Move: true, Required: true, Reason: reason}
		if page, _ := s.Empty(ask); page != nil {
			s.peers.Device.Ledger.Retire(page)
		}
	}
}

// Serve implements [broker.Stream].
func (s *Actor) Serve(r *core.Request, holeSize int64, own bool) (b core.Buffer, served bool) {
	s.visit(broker.WaitForTurn, func() {
		s.state.FreeAll()
		if holeSize == 0 {
			b, served = s.state.Alloc(r, nil, nil)
		} else if pool := s.state.Dynamic().Hole(holeSize); pool != nil {
			b, served = s.state.Alloc(r, nil, &core.Grant{Pool: pool, ForOtherStream: !own})
		}
	})
	return b, served
}

// Cleanup implements [broker.Stream].
func (s *Actor) Cleanup(c core.Cancel, kind core.Cleanup) {
	if kind == core.Explicit {
		s.emptyOutdated(c, core.MemoryWanted)
	}
	s.visit(broker.WaitForTurn, func() {
		s.state.Cleanup(kind)
		if kind == core.Periodic {
			usage := s.state.Report(core.Summary).Usage
			s.activity.NoteUsage(usage)
			s.activity.NoteLive(usage.Live)
		}
	})
}

// CatchUp implements [broker.Stream].
func (s *Actor) CatchUp(c core.Cancel, calls bool) {
	if calls && s.box.Take(c) {
		s.box.Leave()
	}
	if s.relocating.Enter(c) == nil {
		s.relocating.Leave()
	}
}

// RetireEmptyDynamicPages spares the persistent ones.
func (s *Actor) RetireEmptyDynamicPages() {
	s.visit(broker.WaitForTurn, func() { s.state.Dynamic().Cleanup(core.Explicit) })
}

// Dispose reports whether the stream is closed and has no buffers. It then has no pages either.
func (s *Actor) Dispose() (gone bool) {
	if s.ended.Load() {
		s.visit(broker.WaitForTurn, func() {
			gone = s.state.Report(core.Summary).Usage.Buffers == 0
			if gone {
				s.state.Cleanup(core.Explicit)
			}
		})
	}
	return gone
}
