package planner

import "slices"

// sweep plans as a run-time allocator would: in order of time, each block into
// the smallest gap that holds it. It wastes more than first fit on real traces,
// but it takes O(n log n) time on every input.
func sweep(p *problem, bySize []int32, maxBuffer int64) plan {
	var sizes []int64
	for _, i := range slices.Backward(bySize) {
		sizes = append(sizes, p.blocks[i].size)
	}
	sizes = slices.Compact(sizes)
	free := gaps{
		sizes: sizes, bins: make([][]extent, len(sizes)), stocked: newRankSet(len(sizes) + 1),
		endOf: map[int64]int64{}, startOf: map[int64]int64{},
	}
	out := plan{offsets: make([]int64, len(p.blocks))}
	ends := orderBy(len(p.blocks), func(i int) uint64 { return uint64(p.blocks[i].end) })
	var base int64
	for i, b := range p.blocks {
		for ; p.blocks[ends[0]].end <= b.first; ends = ends[1:] {
			from := out.offsets[ends[0]]
			free.release(extent{from, from + p.blocks[ends[0]].size}, out.cuts)
		}
		offset, ok := free.take(b.size)
		if !ok {
			offset = out.height
			if from, ok := free.startOf[out.height]; ok && from+b.size-base <= maxBuffer {
				free.remove(extent{from, out.height})
				offset = from
			} else if offset+b.size-base > maxBuffer {
				base = offset
				out.cuts = append(out.cuts, base)
			}
			out.height = offset + b.size
		}
		out.offsets[i] = offset
	}
	return out
}

// gaps is the free room at one moment of a sweep.
type gaps struct {
	sizes []int64 // the blocks' distinct sizes, rising
	// bins[k] lists gaps that hold sizes[k] and nothing larger. It may also list
	// gaps that are gone: the maps have the last word.
	bins           [][]extent
	stocked        rankSet // k+1 for each bin that lists any
	endOf, startOf map[int64]int64
}

func (g *gaps) insert(e extent) {
	g.endOf[e.from], g.startOf[e.to] = e.to, e.from
	if k, _ := slices.BinarySearch(g.sizes, e.to-e.from+1); k > 0 {
		g.bins[k-1] = append(g.bins[k-1], e)
		g.stocked.insert(k)
	}
}

func (g *gaps) remove(e extent) {
	delete(g.endOf, e.from)
	delete(g.startOf, e.to)
}

// release merges e with the gaps beside it in the same buffer.
func (g *gaps) release(e extent, cuts []int64) {
	isCut := func(at int64) bool {
		_, found := slices.BinarySearch(cuts, at)
		return found
	}
	if from, ok := g.startOf[e.from]; ok && !isCut(e.from) {
		g.remove(extent{from, e.from})
		e.from = from
	}
	if to, ok := g.endOf[e.to]; ok && !isCut(e.to) {
		g.remove(extent{e.to, to})
		e.to = to
	}
	g.insert(e)
}

func (g *gaps) take(size int64) (offset int64, ok bool) {
	least, _ := slices.BinarySearch(g.sizes, size)
	for k := g.stocked.after(least); k > 0; k = g.stocked.after(least) {
		bin := g.bins[k-1]
		e := bin[len(bin)-1]
		g.bins[k-1] = bin[:len(bin)-1]
		if len(bin) == 1 {
			g.stocked.remove(k)
		}
		if g.endOf[e.from] != e.to {
			continue
		}
		g.remove(e)
		if e.from+size < e.to {
			g.insert(extent{e.from + size, e.to})
		}
		return e.from, true
	}
	return 0, false
}
