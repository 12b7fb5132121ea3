package planner

import (
	"context"
	"fmt"
	"math"
)

// Layout places items in one address space.
type Layout struct {
	// Offsets has one entry for each item.
	Offsets []int64
	// Height is the highest end of an item.
	Height int64
	// LowerBound is a height that no layout can go below: the peak of live
	// bytes, or more where the search has proved it.
	LowerBound int64
	// Optimal says that Height is proved to be the least possible.
	Optimal bool
	// Impossible says that the capacity is proved to be too small. A Height
	// above the capacity without it means that the search was cut short.
	Impossible bool
}

// Fit lays items out within capacity bytes, or as low as possible if capacity
// is 0.
//
// It returns as soon as a layout fits or is proved optimal, and otherwise when
// ctx ends, which is not an error: the layout is always valid and is the lowest
// that was found. The problem is NP-hard, so give ctx a deadline. A first
// layout, which takes O(n log n) time, is made even if ctx has ended.
func Fit(ctx context.Context, items []Item, capacity int64) (Layout, error) {
	if capacity < 0 {
		return Layout{}, fmt.Errorf("%w: capacity %d is negative", ErrInvalidOptions, capacity)
	}
	if err := checkItems(items, 1, MaxBytes); err != nil {
		return Layout{}, err
	}
	p := reduce(items, 1)
	s := newSolver(ctx, p, MaxBytes)
	s.improve(capacity/p.unit, math.MaxInt64)
	best, bound := s.best, s.bound

	out := Layout{
		Offsets:    make([]int64, len(items)),
		Height:     best.height * p.unit,
		LowerBound: bound * p.unit,
		Optimal:    best.height == bound,
		Impossible: capacity > 0 && bound*p.unit > capacity,
	}
	for b, item := range p.item {
		out.Offsets[item] = best.offsets[b] * p.unit
	}
	return out, nil
}
