package planner

import (
	"math"
	"math/rand/v2"
	"slices"
)

// maxStack bounds the blocks that one descent may hold in its copies of the
// state, which is 80 MiB and enough for 2,000 blocks that never fall apart.
const maxStack = 1 << 21

type verdict uint8

const (
	solved verdict = iota
	refuted
	stopped // out of failures, work or time: nothing is known
)

// pending is a block that the search has yet to place.
type pending struct {
	block
	id int32
	// rest is where the block would land if dropped now, and low is the least
	// offset that it can have. If low is above rest the block is floating: it
	// has to lie on a block that is itself still pending.
	rest, low int64
}

// search decides whether blocks fit under a ceiling.
//
// Any layout can be let fall until each block rests on the floor or on another,
// so the search builds only such layouts, from the bottom up. Each step takes a
// block that nothing pending can get beneath, and either places it where it
// would land or rules that offset out. The two cases cover every layout, which
// makes a descent without a limit complete.
type search struct {
	meter *meter
	rng   *rand.Rand
	// cuts may not be crossed. With any, the search is safe but not complete:
	// several of its rules assume that blocks can slide freely.
	cuts []int64
	// largest is the size up to which blocks may be fused.
	largest int64

	// By block.
	offsets  []int64
	priority []float64
	favoured []int64 // the offset in the latest descent's deepest state, or -1

	// By section. All but blame are scratch for one step.
	blame    []float64 // recent failures
	load     []int64
	floor    []int64
	crossing []int32 // change in the number of blocks that enter from the left
	choices  []int32

	// For one descent.
	tactic   tactic
	failures int64 // still allowed
	stack    []pending
	path     []int32 // blocks placed so far
	deepest  int

	picked []int32 // scratch: indices into a list
	lifted []int64 // scratch for lift
}

func newSearch(p *problem, cuts []int64, m *meter, rng *rand.Rand) *search {
	n, sections := len(p.blocks), p.sections+1
	return &search{
		meter: m, rng: rng, cuts: cuts, largest: MaxBytes,
		offsets:  make([]int64, n),
		priority: make([]float64, n),
		favoured: slices.Repeat([]int64{-1}, n),
		blame:    make([]float64, sections),
		load:     make([]int64, sections),
		floor:    make([]int64, sections),
		crossing: make([]int32, sections),
		choices:  make([]int32, sections),
	}
}

// descend places every block in list, which it may overwrite, under ceiling.
func (s *search) descend(list []pending, ceiling int64) verdict {
	stack, path := len(s.stack), len(s.path)
	v := s.step(list, ceiling)
	s.stack = s.stack[:stack]
	if v != solved {
		s.path = s.path[:path]
	}
	return v
}

func (s *search) step(list []pending, ceiling int64) verdict {
	for len(list) > 0 {
		first, end := hull(list)
		if !s.lift(list) || !s.survey(list, first, end, ceiling) {
			s.failures--
			return refuted
		}
		if s.failures < 0 || len(s.stack) > maxStack || s.meter.spent() {
			return stopped
		}
		if seam := s.seam(first, end); seam < end {
			var v verdict
			list, v = s.solveSide(list, first, seam, end, ceiling)
			if v != solved {
				return v
			}
			continue
		}
		if rest, lower := s.hang(list, first, end, ceiling); lower < ceiling {
			list, ceiling = rest, lower
			continue
		}

		chosen := list[s.choose(list, first, end, ceiling)]
		if v := s.place(list, chosen, ceiling); v != refuted {
			return v
		}
		// What fails for one block fails for its twins.
		for i := range list {
			if b := &list[i]; b.block == chosen.block {
				b.low = max(b.low, chosen.low+1)
			}
		}
	}
	return solved
}

// hull returns the sections that list reaches over.
func hull(list []pending) (first, end int32) {
	first = math.MaxInt32
	for i := range list {
		first, end = min(first, list[i].first), max(end, list[i].end)
	}
	return first, end
}

// seam returns the first boundary that no pending block crosses.
func (s *search) seam(first, end int32) int32 {
	var crossing int32
	for t := first + 1; t < end; t++ {
		crossing += s.crossing[t]
		if crossing == 0 {
			return t
		}
	}
	return end
}

// solveSide solves the side of the seam that is likelier to fail, and returns
// the other. Neither affects the other, so a side is never solved twice.
func (s *search) solveSide(list []pending, first, seam, end int32, ceiling int64) ([]pending, verdict) {
	left := slices.Max(s.blame[first:seam]) >= slices.Max(s.blame[seam:end])
	base, other := len(s.stack), list[:0]
	for _, b := range list {
		if (b.first < seam) == left {
			s.stack = append(s.stack, b)
		} else {
			other = append(other, b)
		}
	}
	v := s.descend(s.stack[base:], ceiling)
	s.stack = s.stack[:base]
	return other, v
}

// hang puts the blocks that outlive all the others against the ceiling. Nothing
// is lost: whatever lay above such a block can slide down by its size.
func (s *search) hang(list []pending, first, end int32, ceiling int64) ([]pending, int64) {
	rest := list[:0]
	for _, b := range list {
		if at := ceiling - b.size; b.first == first && b.end == end && clearOfCuts(at, b.size, s.cuts) == at {
			s.offsets[b.id], ceiling = at, at
		} else {
			rest = append(rest, b)
		}
	}
	return rest, ceiling
}

// place drops a and solves the rest of list, which it leaves unchanged.
func (s *search) place(list []pending, a pending, ceiling int64) verdict {
	s.offsets[a.id] = a.low
	s.path = append(s.path, a.id)
	if len(s.path) > s.deepest {
		s.deepest = len(s.path)
		for _, id := range s.path {
			s.favoured[id] = s.offsets[id]
		}
	}
	base, top := len(s.stack), a.low+a.size
	for _, b := range list {
		if b.id == a.id {
			continue
		}
		if b.meets(a.block) {
			// Blocks of one lifetime can trade places, so if b cannot be where
			// a is, it cannot be directly above a either.
			if b.low > b.rest && b.first == a.first && b.end == a.end {
				b.low = max(b.low, top+1)
			}
			if top > b.rest {
				b.rest = clearOfCuts(top, b.size, s.cuts)
				b.low = max(b.low, b.rest)
			}
		}
		s.stack = append(s.stack, b)
	}
	v := s.descend(s.stack[base:], ceiling)
	s.stack = s.stack[:base]
	if v != solved {
		s.path = s.path[:len(s.path)-1]
	}
	return v
}
