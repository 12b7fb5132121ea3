package planner

import (
	"math"
	"slices"
)

// sortByLow is an insertion sort, as one step leaves the list nearly in order.
func (s *search) sortByLow(list []pending) {
	for i := 1; i < len(list); i++ {
		b, j := list[i], i
		for j > 0 && list[j-1].low > b.low {
			j--
		}
		if j < i {
			copy(list[j+1:i+1], list[j:i])
			list[j] = b
			s.meter.work += int64(i - j)
		}
	}
}

// lift raises each floating block to the lowest top that a pending neighbour
// can have, and sorts list by low. It reports false at a dead end.
func (s *search) lift(list []pending) bool {
	s.sortByLow(list)
	floating, lifted := s.picked[:0], s.lifted[:0]
	for i := range list {
		b := &list[i]
		if b.low == b.rest {
			continue
		}
		support, lowest := int64(math.MaxInt64), int64(math.MaxInt64)
		j := 0
		for ; j < len(list) && list[j].low < support; j++ {
			if c := &list[j]; j != i && b.meets(c.block) {
				lowest = min(lowest, c.low)
				if c.low == c.rest {
					support = min(support, c.low+c.size)
				}
			}
		}
		s.meter.work += int64(2 * j)
		// If nothing can get into b's landing place, b could have had it.
		if lowest >= b.rest+b.size {
			return s.fail(b.block)
		}
		floating, lifted = append(floating, int32(i)), append(lifted, max(support, b.low))
	}
	s.picked, s.lifted = floating, lifted
	s.meter.work += int64(2 * len(floating) * len(floating))

	// Floating blocks can carry each other. Settling the lowest first, as in
	// Dijkstra's algorithm, keeps two of them from holding each other up.
	for len(floating) > 0 {
		k := slices.Index(lifted, slices.Min(lifted))
		b := &list[floating[k]]
		if lifted[k] == math.MaxInt64 {
			return s.fail(b.block)
		}
		b.low = lifted[k]
		last := len(floating) - 1
		floating[k], lifted[k] = floating[last], lifted[last]
		floating, lifted = floating[:last], lifted[:last]
		for j, i := range floating {
			if c := &list[i]; c.meets(b.block) {
				lifted[j] = min(lifted[j], max(c.low, b.low+b.size))
			}
		}
	}
	s.sortByLow(list)
	return true
}

// fail spreads the blame for a dead end over b's sections.
func (s *search) fail(b block) bool {
	for t := b.first; t < b.end; t++ {
		s.blame[t] += 1 / float64(b.end-b.first)
	}
	return false
}

// survey fills in load, floor and crossing for a list that is sorted by low. It
// reports false if, in some section, the blocks that cannot lie below some level
// outgrow the room above it. Testing every level, and not the floor alone, finds
// a dead end long before the search has built up to it.
func (s *search) survey(list []pending, first, end int32, ceiling int64) bool {
	clear(s.load[first:end])
	clear(s.crossing[first : end+1])
	s.meter.work += 100 + 24*int64(len(list)) + 8*int64(end-first)
	for i := len(list) - 1; i >= 0; i-- {
		b := &list[i]
		size, low, room := b.size, b.low, ceiling-b.low
		load, floor := s.load[b.first:b.end], s.floor[b.first:b.end]
		s.meter.work += int64(len(load))
		for t := range load {
			load[t] += size
			floor[t] = low
			if load[t] > room {
				s.blame[int(b.first)+t]++
				return false
			}
		}
		s.crossing[b.first+1]++
		s.crossing[b.end]--
	}
	return true
}
