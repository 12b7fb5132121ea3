package planner

import (
	"context"
	"fmt"
	"math"
	"slices"
)

// Effort says how long [Pack] works.
type Effort uint8

const (
	// Bounded improves the first plan for a fixed amount of work, about a
	// second or three times what that plan took if that is more, or until it is
	// within 0.1% of the peak. The result depends on the input alone, unless the
	// context ends first.
	Bounded Effort = iota
	// Quick returns the first plan.
	Quick
	// Exhaustive goes on until the plan meets the lower bound or the context
	// ends, so the context needs a deadline.
	Exhaustive
)

const (
	// boundedWork is the meter's limit for Bounded.
	boundedWork = 1_000_000_000
	// Bounded stops within one part in closeEnough of the peak.
	closeEnough = 1000
)

// Options holds a device's limits and the effort to spend.
type Options struct {
	// Alignment divides every offset and buffer size. 0 means 1.
	Alignment int64
	// MaxBuffer is the size of the largest buffer. 0 means no limit.
	MaxBuffer int64
	Effort    Effort
}

// limits returns the alignment and the largest aligned buffer size.
func (o Options) limits() (alignment, maxBuffer int64, err error) {
	alignment, maxBuffer = max(o.Alignment, 1), min(o.MaxBuffer, MaxBytes)
	if maxBuffer == 0 {
		maxBuffer = MaxBytes
	}
	switch {
	case o.Alignment < 0 || o.Alignment > MaxBytes:
		return 0, 0, fmt.Errorf("%w: alignment %d is out of range", ErrInvalidOptions, o.Alignment)
	case maxBuffer < alignment:
		return 0, 0, fmt.Errorf("%w: the largest buffer, %d, is below the alignment, %d", ErrInvalidOptions, o.MaxBuffer, alignment)
	case o.Effort > Exhaustive:
		return 0, 0, fmt.Errorf("%w: unknown effort %d", ErrInvalidOptions, o.Effort)
	}
	return alignment, maxBuffer - maxBuffer%alignment, nil
}

// NoBuffer is the Buffer of an item of size 0, and of no other.
const NoBuffer = -1

// Place is where an item lies.
type Place struct {
	Buffer int // an index into Packing.Buffers, or NoBuffer
	Offset int64
}

// Packing places items in device buffers.
type Packing struct {
	// Buffers holds the sizes: positive multiples of the alignment.
	Buffers []int64
	// Places has one entry for each item.
	Places []Place
	// Total is the sum of Buffers.
	Total int64
	// LowerBound is a Total that no packing can go below: the peak of live
	// bytes with sizes aligned, or more where the search has proved it.
	LowerBound int64
}

// Pack places each item wholly inside one buffer, keeping the buffers' total
// size low. The end of ctx is not an error: Pack returns its best packing so
// far. A first one, which takes O(n log n) time, is made even if ctx has ended.
func Pack(ctx context.Context, items []Item, opts Options) (Packing, error) {
	alignment, maxBuffer, err := opts.limits()
	if err != nil {
		return Packing{}, err
	}
	if err := checkItems(items, alignment, maxBuffer); err != nil {
		return Packing{}, err
	}
	p := reduce(items, alignment)
	s := newSolver(ctx, p, maxBuffer)
	if opts.Effort != Quick {
		// A very long trace gets time for a few passes, however long one takes.
		s.improve(p.peak+p.peak/closeEnough, max(boundedWork, 4*s.meter.work))
	}
	if opts.Effort == Exhaustive {
		s.improve(0, math.MaxInt64)
	}
	return packing(p, s.best, s.bound, len(items)), nil
}

func packing(p *problem, best plan, bound int64, items int) Packing {
	out := Packing{Places: make([]Place, items), Total: best.height * p.unit, LowerBound: bound * p.unit}
	for i := range out.Places {
		out.Places[i].Buffer = NoBuffer
	}
	if len(p.blocks) == 0 {
		return out
	}
	edges := slices.Concat([]int64{0}, best.cuts, []int64{best.height})
	for i, edge := range edges[1:] {
		out.Buffers = append(out.Buffers, (edge-edges[i])*p.unit)
	}
	for b, item := range p.item {
		buffer := best.buffer(best.offsets[b])
		out.Places[item] = Place{Buffer: buffer, Offset: (best.offsets[b] - edges[buffer]) * p.unit}
	}
	return out
}
