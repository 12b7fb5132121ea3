package planner

import "slices"

// probeWork is the meter's charge for one look into a set of extents.
const probeWork = 20

// largestFirst is the order of the first plan.
func largestFirst(p *problem) []int32 {
	return orderBy(len(p.blocks), func(i int) uint64 { return descending(p.blocks[i].size) })
}

// firstFit gives each block, in order, the lowest offset that is free and lies
// across no cut. A block that would make the last buffer too long closes it at
// its present height and opens the next. After each block it asks giveUp, with
// the number placed so far.
func (s *solver) firstFit(order []int32, cuts []int64, giveUp func(placed int) bool) (plan, bool) {
	s.taken.reset()
	out := plan{offsets: make([]int64, len(s.blocks)), cuts: slices.Clone(cuts)}
	var base int64
	if len(cuts) > 0 {
		base = cuts[len(cuts)-1]
	}
	for placed, i := range order {
		b := s.blocks[i]
		offset := s.taken.lowest(b, out.cuts)
		if offset+b.size-base > s.maxBuffer {
			base, offset = out.height, out.height
			out.cuts = append(out.cuts, base)
		}
		s.taken.take(b, offset)
		out.offsets[i] = offset
		out.height = max(out.height, offset+b.size)

		s.meter.work += probeWork * s.taken.probes
		s.taken.probes = 0
		if giveUp(placed + 1) {
			return plan{}, false
		}
	}
	if len(cuts) > 0 {
		out.trim(s.blocks)
	}
	return out, true
}

// buffer returns the index of the buffer that holds offset.
func (p *plan) buffer(offset int64) int {
	i, _ := slices.BinarySearch(p.cuts, offset+1)
	return i
}

// trim removes the unused tail of each buffer, and the empty buffers.
func (p *plan) trim(blocks []block) {
	tops := make([]int64, len(p.cuts)+1)
	for i, offset := range p.offsets {
		k := p.buffer(offset)
		tops[k] = max(tops[k], offset+blocks[i].size)
	}
	shifts := make([]int64, len(tops))
	var cuts []int64
	p.height = 0
	for k, base := range slices.Concat([]int64{0}, p.cuts) {
		if tops[k] == 0 {
			continue
		}
		if p.height > 0 {
			cuts = append(cuts, p.height)
		}
		shifts[k] = base - p.height
		p.height += tops[k] - base
	}
	for i, offset := range p.offsets {
		p.offsets[i] -= shifts[p.buffer(offset)]
	}
	p.cuts = cuts
}
