package planner

import "math"

// choose returns the index of the block to decide next. It needs a survey.
//
// It picks the lowest section, among equals the one with the fewest choices for
// its share of recent failures, and then that section's most promising block.
func (s *search) choose(list []pending, first, end int32, ceiling int64) int {
	level := list[0].low
	clear(s.choices[first : end+1])
	ready := 0
	for ; ready < len(list) && list[ready].low == level; ready++ {
		s.choices[list[ready].first]++
		s.choices[list[ready].end]--
	}

	section, least := first, math.Inf(1)
	var covering int32
	for t := first; t < end; t++ {
		covering += s.choices[t]
		if covering == 0 {
			continue
		}
		choices := covering
		if level+s.load[t] < ceiling {
			choices++ // it can also be left empty
		}
		if score := float64(choices) / (s.blame[t] + 0.1); score < least {
			section, least = t, score
		}
	}

	chosen, most := 0, math.Inf(-1)
	for i := range list[:ready] {
		b := &list[i]
		if b.first > section || b.end <= section {
			continue
		}
		score := s.priority[b.id] + s.snug(b, b.first-1, first, end) + s.snug(b, b.end, first, end)
		if s.tactic.resume && s.favoured[b.id] == level {
			score++
		}
		if score > most {
			chosen, most = i, score
		}
	}
	return chosen
}

// snug rates how b meets the skyline in the section beside it: touching a wall
// leaves no sliver, and coming level with its top removes a step.
func (s *search) snug(b *pending, beside, first, end int32) float64 {
	switch {
	case beside < first || beside >= end:
		return 1
	case s.floor[beside] == b.low:
		return 0
	case s.floor[beside] == b.low+b.size:
		return 2
	default:
		return 1
	}
}
