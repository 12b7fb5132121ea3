package planner

// largestFirst is the order of the first plan.
func largestFirst(p *problem) []int32 {
	return orderBy(len(p.blocks), func(i int) uint64 { return descending(p.blocks[i].size) })
}

// firstFit gives each block, in order, the lowest offset that is free. A block
// that would make the last buffer longer than maxBuffer closes it at its present
// height and opens the next, so no buffer has an unused tail.
func firstFit(p *problem, occ *occupancy, order []int32, maxBuffer int64) plan {
	occ.reset()
	out := plan{offsets: make([]int64, len(p.blocks))}
	var base int64
	for _, i := range order {
		b := p.blocks[i]
		offset := occ.lowest(b, out.cuts)
		if offset+b.size-base > maxBuffer {
			base, offset = out.height, out.height
			out.cuts = append(out.cuts, base)
		}
		occ.take(b, offset)
		out.offsets[i] = offset
		out.height = max(out.height, offset+b.size)
	}
	return out
}
