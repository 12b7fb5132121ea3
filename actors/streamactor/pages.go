package streamactor

import (
	"slices"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/broker"
	"github.com/tarn/tarn/internal/engine/heap"
	"github.com/tarn/tarn/internal/engine/policy"
	"github.com/tarn/tarn/internal/engine/timeline"
	"github.com/tarn/tarn/internal/lockrank"
)

// This file answers the broker. [broker.Stream] documents the methods.

// visit runs fn between the stream's messages, with what was released collected. The caller has no stream's turn.
func (s *Actor) visit(fn func()) {
	s.box.InterposeGently()
	defer s.box.Leave()
	s.visitWithTurn(fn)
}

func (s *Actor) visitWithTurn(fn func()) {
	s.box.Guard(func() {
		s.state.Collect()
		s.state.FreeIdle()
		fn()
	})
}

// Activity implements [broker.Stream].
func (s *Actor) Activity() *broker.Activity { return &s.activity }

// Turn implements [broker.Stream].
func (s *Actor) Turn() *lockrank.Mutex { return s.box.Turn() }

// Pages implements [broker.Stream].
func (s *Actor) Pages() (pages []core.PageInfo) {
	s.visit(func() { pages = s.state.Pages() })
	return pages
}

// Measure implements [broker.Stream].
func (s *Actor) Measure() (m broker.Measurement) {
	s.visit(func() {
		m.Pages, m.Allocations = s.state.Pages(), s.table.Issued()
		m.Live, m.Peak = s.state.Demand()
		m.LastLive = s.peers.Broker.NoteLive(s, m.Live)
		placed := s.state.Placed()
		m.Allocated, s.measured = max(placed-s.measured, 0), placed
		m.Postponing = s.state.Postponing()
		s.table.Packed.Store(!m.Postponing && !slices.ContainsFunc(m.Pages, policy.Offers))
	})
	return m
}

// Room implements [broker.Stream].
func (s *Actor) Room(holes []core.Hole, want core.Want, thorough bool) []core.Hole {
	s.visit(func() {
		if thorough {
			s.state.FreeAll()
		}
		holes = s.state.AppendRoom(holes, want, thorough)
	})
	return holes
}

// Holdings implements [broker.Stream].
func (s *Actor) Holdings(exact bool, replaced *core.Allocation) (held broker.Holdings) {
	visit := s.visit
	if exact {
		visit = s.visitWithTurn
	}
	visit(func() {
		if exact {
			held.Leaving = s.state.Leaving()
			s.state.CollectAll() // so that whatever was not seen leaving has left
		}
		held.Holdings = s.state.Holdings(s.peers.Device.Ledger.SpillBudget())
		if replaced != nil && replaced.Table == s.table && !s.state.Kept(replaced) {
			held.Replaced = s.state.Victim(replaced)
		}
	})
	return held
}

// Serve implements [broker.Stream].
func (s *Actor) Serve(r *core.Request, grant *core.Grant) (b core.Buffer, served bool) {
	s.visit(func() {
		if grant == nil {
			r.AnyHole = true
			s.state.FreeAll()
		}
		b, served = s.state.Alloc(r, nil, grant)
		if grant != nil && grant.Page != nil {
			s.grew()
		}
	})
	return b, served
}

// grew follows the adding of a page.
func (s *Actor) grew() {
	s.table.Unpack()
	if !s.activity.Large() {
		s.peers.Broker.NoteUsage(s, s.state.Report(core.Summary).Usage)
	}
}

// beginRelocating reports whether the caller has entered the gate.
func (s *Actor) beginRelocating(ask broker.Emptying) bool {
	return s.relocating.TryEnter() || ask.Wait && s.relocating.Enter(ask.Cancel) == nil
}

// Empty implements [broker.Stream]. It plans the moves with the turn, has them copied without it, and takes it again
// to change the addresses. So the stream goes on allocating and launching meanwhile.
func (s *Actor) Empty(ask broker.Emptying) (page *core.Page, moved int64, failure error) {
	if ask.Move {
		if !s.beginRelocating(ask) {
			return nil, 0, nil
		}
		defer s.relocating.Leave()
	}
	var e *heap.Evacuation
	s.visit(func() { page, e = s.planEmptying(ask) })
	if e == nil {
		return page, 0, nil
	}
	ledger, move := s.peers.Device.Ledger, &timeline.Move{Moves: e.Moves, For: ask.For, Required: ask.Required}
	failure = ledger.CopyMove(s.peers.Device, ask.Cancel, move)
	s.visit(func() {
		if failure == nil {
			failure = ledger.CommitMove(move)
		}
		if failure != nil {
			e.Undo(supply{s})
			return
		}
		page, moved = e.Page, e.Bytes()
		s.state.Dynamic().Commit(e)
	})
	return page, moved, failure
}

// planEmptying returns the page if it could be given up at once, or else the moves that would empty it, or neither.
func (s *Actor) planEmptying(ask broker.Emptying) (*core.Page, *heap.Evacuation) {
	switch {
	case ask.OnlyIf != nil && !ask.OnlyIf(s.state.Info(ask.Page)):
		return nil, nil
	case s.state.Yield(ask.Page):
		return ask.Page, nil
	case !ask.Move:
		return nil, nil
	}
	e := s.state.Dynamic().PlanEvacuation(ask.Page, ask.Reason)
	if e == nil || len(e.Moves) > 0 {
		return nil, e
	}
	s.state.Dynamic().Commit(e)
	return e.Page, nil
}

// emptyOutdated moves the allocations out of the pages that serve no more requests, and retires those. The caller has
// no turn. It may wait only if it has no buffer locked, since a spill may be waiting for that.
func (s *Actor) emptyOutdated(c core.Cancel, reason core.Reason, wait bool) {
	var outdated []core.PageInfo
	s.visit(func() { outdated = s.state.Dynamic().OutdatedPages() })
	for _, p := range outdated {
		if page, _, _ := s.Empty(broker.Emptying{Cancel: c, Page: p.Page, Move: true, Required: true, Wait: wait, Reason: reason}); page != nil {
			s.peers.Device.Ledger.Retire(page)
		}
	}
}

// Cleanup implements [broker.Stream].
func (s *Actor) Cleanup(c core.Cancel, kind core.Cleanup) {
	if kind == core.Explicit {
		s.emptyOutdated(c, core.MemoryWanted, false)
	}
	s.visit(func() {
		s.state.Cleanup(kind)
		if kind == core.Periodic {
			usage := s.state.Report(core.Summary).Usage
			s.peers.Broker.NoteUsage(s, usage)
			s.peers.Broker.NoteLive(s, usage.Live)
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
	s.visit(func() { s.state.Dynamic().Cleanup(core.Explicit) })
}

// Dispose reports whether the stream is closed and has no buffers. It then has no pages either.
func (s *Actor) Dispose() (gone bool) {
	if s.ended.Load() {
		s.visit(func() {
			// An account finds its graphs, pins and work by way of its streams.
			gone = s.state.Empty() && (s.Account() == nil || s.timeline.Vacant(s.work, &s.graphs))
			if gone {
				s.state.Cleanup(core.Explicit)
				s.peers.Broker.NoteUsage(s, core.Usage{})
				s.peers.Broker.NoteLive(s, 0)
			}
			if gone && s.state.Limited() {
				s.state.GiveBackQuota()
			}
		})
	}
	return gone
}
