package plan

import (
	"slices"
	"sort"

	"github.com/tarn/tarn/internal/core"
)

type tenant struct {
	start, end int64
	allocation *core.Allocation
	gen        uint64
}

// tenants are the latest allocations at each address of a page, in order. One that has ended stays until it is
// replaced, so that releasing need not touch them, and a slot is vacant as soon as Release has been called.
// They are kept in short blocks, none empty, so that replacing one moves few others.
type tenants [][]tenant

const maxBlock = 64

// overlapping returns the part of a block that overlaps t.
func overlapping(block []tenant, t tenant) (lo, hi int) {
	lo = sort.Search(len(block), func(i int) bool { return block[i].end > t.start })
	for hi = lo; hi < len(block) && block[hi].start < t.end; {
		hi++
	}
	return lo, hi
}

// let gives t its range, unless a live tenant has any of it.
func (ts *tenants) let(t tenant) bool {
	blocks := *ts
	if len(blocks) == 0 {
		*ts = tenants{{t}}
		return true
	}
	// The blocks from first up to end may overlap t, and it belongs in the first.
	first := sort.Search(len(blocks)-1, func(i int) bool { return blocks[i][len(blocks[i])-1].end > t.start })
	end := first + 1
	for end < len(blocks) && blocks[end][0].start < t.end {
		end++
	}
	for _, block := range blocks[first:end] {
		lo, hi := overlapping(block, t)
		for _, old := range block[lo:hi] {
			if old.allocation.Alive(old.gen) {
				return false
			}
		}
	}
	for i := end - 1; i > first; i-- {
		_, hi := overlapping(blocks[i], t)
		blocks[i] = slices.Delete(blocks[i], 0, hi)
		if len(blocks[i]) == 0 {
			blocks = slices.Delete(blocks, i, i+1)
		}
	}
	lo, hi := overlapping(blocks[first], t)
	block := slices.Replace(blocks[first], lo, hi, t)
	if len(block) > maxBlock {
		blocks = slices.Insert(blocks, first+1, slices.Clone(block[maxBlock/2:]))
		block = slices.Delete(block, maxBlock/2, len(block))
	}
	blocks[first], *ts = block, blocks
	return true
}
