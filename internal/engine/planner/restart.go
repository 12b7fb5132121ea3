package planner

import (
	"math/bits"
)

// tactic is one way to steer a descent.
type tactic struct {
	fuse    bool
	refusal float64 // see fuse
	bySize  float64 // the weight of a block's size beside its lifetime
	resume  bool    // prefer the offsets of the previous descent
}

// tactics are tried in turn. The time that a descent takes has a heavy tail, so
// many short and varied ones beat one long one.
var tactics = []tactic{
	{fuse: true, bySize: 0.01},
	{fuse: true, refusal: 0.03, bySize: 1},
	{bySize: 0.01, resume: true},
	{fuse: true, refusal: 0.1, bySize: 0.01, resume: true},
	{fuse: true, bySize: 1, resume: true},
	{bySize: 1},
	{fuse: true, refusal: 0.25, bySize: 0.5},
}

const (
	// failureUnit is the number of dead ends after which the shortest descents
	// give up.
	failureUnit = 25
	// blameKept is the share of blame that outlasts a restart.
	blameKept = 0.8
)

// solve places list, which is by rising first section and which it overwrites,
// under ceiling. Each independent part gets restarts of its own.
func (s *search) solve(list []pending, ceiling int64) verdict {
	type part struct {
		list    []pending
		ceiling int64
	}
	for parts := []part{{list, ceiling}}; len(parts) > 0; {
		p := parts[len(parts)-1]
		parts = parts[:len(parts)-1]
		for len(p.list) > 0 {
			n, first, end := 1, p.list[0].first, p.list[0].end
			for ; n < len(p.list) && p.list[n].first < end; n++ {
				end = max(end, p.list[n].end)
			}
			s.meter.work += 10 * int64(n)
			if s.meter.spent() {
				return stopped
			}
			rest, lower := s.hang(p.list[:n], first, end, p.ceiling)
			switch {
			case lower < 0:
				return refuted
			case lower < p.ceiling:
				parts = append(parts, part{rest, lower})
			default:
				if v := s.restart(rest, lower); v != solved {
					return v
				}
			}
			p.list = p.list[n:]
		}
	}
	return solved
}

// restart descends again and again until it has an answer or the meter runs out.
func (s *search) restart(part []pending, ceiling int64) verdict {
	first, end := hull(part)
	var list []pending
	for run := 0; !s.meter.spent(); run++ {
		s.tactic = tactics[run%len(tactics)]
		list = append(list[:0], part...)
		var joints []joint
		if s.tactic.fuse {
			list, joints = s.fuse(list, s.tactic.refusal)
		}
		for _, b := range list {
			noise := s.rng.Float64()
			s.priority[b.id] = roughLog(int64(b.end-b.first)) + float64(s.tactic.bySize*roughLog(b.size)) + noise
		}
		s.failures = failureUnit * luby(run/len(tactics)+1)
		s.path, s.deepest = s.path[:0], 0
		switch v := s.descend(list, ceiling); {
		case v == solved:
			s.unfuse(joints)
			return solved
		case v == refuted && len(joints) == 0:
			return refuted
		}
		for t := range s.blame[first:end] {
			s.blame[int(first)+t] *= blameKept
		}
	}
	return stopped
}

// luby returns term i, from 1, of 1 1 2 1 1 2 4 1 1 2 1 1 2 4 8 and so on. The
// terms have no bound, so some descent is always long enough to finish.
func luby(i int) int64 {
	for {
		half := 1 << (bits.Len(uint(i)) - 1)
		if i == 2*half-1 {
			return int64(half)
		}
		i -= half - 1
	}
}

// roughLog is close to the natural logarithm of a positive n. Unlike math.Log it
// gives the same bits on every processor, and so do the plans. For the same
// reason products are wrapped in float64, which forbids a fused multiply-add.
func roughLog(n int64) float64 {
	whole := bits.Len64(uint64(n)) - 1
	return float64(0.7 * (float64(whole-1) + float64(n)/float64(int64(1)<<whole)))
}
