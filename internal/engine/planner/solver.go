package planner

import (
	"context"
	"math"
	"math/rand/v2"
)

const (
	// firstAllowance is the work that one attempt gets in the first round.
	firstAllowance = 30_000_000
	// First fit is quadratic where thousands of unrelated lifetimes overlap. The
	// first plan turns to a sweep if it is past graceWork and either the context
	// has ended or it needs more than blockWork for a block, which is four times
	// what traces of real models take.
	graceWork = 200_000_000
	blockWork = 8000
)

// solver holds the best plan so far and improves on it.
type solver struct {
	*problem
	maxBuffer int64 // units
	best      plan
	bound     int64 // no plan is lower

	meter  meter
	budget int64 // the limit on all work; the meter's own is for one attempt
	rng    *rand.Rand
	taken  *occupancy
	bySize []int32
	core   *core // made by the first attempt
}

// newSolver makes the first plan. maxBuffer is in bytes.
func newSolver(ctx context.Context, p *problem, maxBuffer int64) *solver {
	s := &solver{
		problem:   p,
		maxBuffer: maxBuffer / p.unit,
		bound:     p.peak,
		meter:     meter{ctx: ctx},
		rng:       rand.New(rand.NewPCG(1, 2)),
		taken:     newOccupancy(p.sections),
		bySize:    largestFirst(p),
	}
	var ok bool
	s.best, ok = s.firstFit(s.bySize, nil, func(placed int) bool {
		over := s.meter.work - graceWork
		return over > 0 && (over > blockWork*int64(placed) || s.meter.cancelled())
	})
	if !ok {
		s.best = sweep(p, s.bySize, s.maxBuffer)
	}
	return s
}

// overBudget lets a first fit outlast its attempt, so as not to waste the search
// that came before it.
func (s *solver) overBudget(int) bool { return s.meter.work >= s.budget || s.meter.cancelled() }

func (s *solver) offer(p plan) {
	if p.height < s.best.height {
		s.best = p
	}
}

// improve works until the best plan is no higher than goal or is optimal, the
// meter has reached budget, or the context ends.
//
// No height is known to be both feasible and quick to reach. So each round tries
// the goal, then bisects the heights between it and the best plan, and the next
// round does the same with more work for each attempt.
func (s *solver) improve(goal, budget int64) {
	s.budget = budget
	done := func() bool {
		s.meter.limit = budget
		return s.best.height <= max(goal, s.bound) || s.meter.spent()
	}
	try := func(height, allowance int64) {
		s.meter.limit = s.meter.work + min(allowance, budget-s.meter.work)
		s.attempt(height)
	}
	allowance := max(firstAllowance, 2*s.meter.work)
	if !done() {
		s.backwards()
	}
	for round := 0; !done(); round++ {
		missed := max(goal, s.bound)
		try(missed, 2*allowance)
		if !done() {
			s.reorder(round)
		}
		for misses := 0; misses < 2 && !done(); {
			missed = max(missed, s.bound-1)
			height := missed + (s.best.height-missed)/2
			if height <= missed {
				break
			}
			try(height, allowance/2)
			if s.best.height > height && s.bound <= height {
				missed = height
				misses++
			}
		}
		allowance = min(allowance+allowance/2, math.MaxInt64/4)
	}
}

// backwards tries first fit with the latest of equal blocks first. Caches that
// grow by being copied, as a decoder's do at every token, are then placed in
// reverse order of time, and each fits the gap that its successor leaves. With
// the earliest first they need up to twice the room.
func (s *solver) backwards() {
	last := len(s.blocks) - 1
	order := orderBy(len(s.blocks), func(i int) uint64 { return descending(s.blocks[last-i].size) })
	for k, i := range order {
		order[k] = int32(last) - i
	}
	if p, ok := s.firstFit(order, nil, s.overBudget); ok {
		s.offer(p)
	}
}

// reorder tries first fit in an order that gives lifetimes some weight. That is
// all the help there is for a problem too tangled for the search.
func (s *solver) reorder(round int) {
	weights := [...]float64{0.3, 1, 0.1, 10}
	weight, noise := weights[round%len(weights)], float64(min(round/len(weights), 1))
	order := orderBy(len(s.blocks), func(i int) uint64 {
		b := s.blocks[i]
		score := roughLog(b.size) + float64(weight*roughLog(int64(b.end-b.first))) + float64(noise*s.rng.Float64())
		return descending(int64(score * 256))
	})
	if p, ok := s.firstFit(order, nil, s.overBudget); ok {
		s.offer(p)
	}
}
