package planner

import (
	"fmt"
	"slices"

	"pgregory.net/rapid"
)

// What follows shares no code with the planner, so that it can judge it.

func together(a, b Item) bool { return max(a.Lower, b.Lower) < min(a.Upper, b.Upper) }

// collision compares every pair of items.
func collision(items []Item, places []Place) error {
	for i, a := range items {
		for j, b := range items[:i] {
			p, q := places[i], places[j]
			if together(a, b) && p.Buffer == q.Buffer && max(p.Offset, q.Offset) < min(p.Offset+a.Size, q.Offset+b.Size) {
				return fmt.Errorf("item %d %v at %v overlaps item %d %v at %v", i, a, p, j, b, q)
			}
		}
	}
	return nil
}

func checkLayout(items []Item, l Layout) error {
	if len(l.Offsets) != len(items) {
		return fmt.Errorf("%d offsets for %d items", len(l.Offsets), len(items))
	}
	places := make([]Place, len(items))
	var height int64
	for i, offset := range l.Offsets {
		if offset < 0 {
			return fmt.Errorf("item %d is at %d", i, offset)
		}
		places[i].Offset = offset
		height = max(height, offset+items[i].Size)
	}
	if height != l.Height || l.LowerBound > height || l.Optimal != (l.LowerBound == height) {
		return fmt.Errorf("the height is %d, but the layout says %d, bound %d, optimal %v", height, l.Height, l.LowerBound, l.Optimal)
	}
	return collision(items, places)
}

func checkPacking(items []Item, p Packing, opts Options) error {
	var total int64
	for i, size := range p.Buffers {
		if size <= 0 || size > opts.MaxBuffer || size%opts.Alignment != 0 {
			return fmt.Errorf("buffer %d has %d bytes", i, size)
		}
		total += size
	}
	if total != p.Total || p.LowerBound > total || len(p.Places) != len(items) {
		return fmt.Errorf("buffers add up to %d; total %d, bound %d, %d places", total, p.Total, p.LowerBound, len(p.Places))
	}
	for i, at := range p.Places {
		if items[i].Size == 0 && at == (Place{Buffer: NoBuffer}) {
			continue
		}
		if items[i].Size == 0 || at.Buffer < 0 || at.Buffer >= len(p.Buffers) ||
			at.Offset < 0 || at.Offset%opts.Alignment != 0 || at.Offset+items[i].Size > p.Buffers[at.Buffer] {
			return fmt.Errorf("item %d %v is at %v in %v", i, items[i], at, p.Buffers)
		}
	}
	return collision(items, p.Places)
}

func peakLive(items []Item) int64 {
	change := map[int64]int64{}
	var times []int64
	for _, it := range items {
		change[it.Lower] += it.Size
		change[it.Upper] -= it.Size
		times = append(times, it.Lower, it.Upper)
	}
	slices.Sort(times)
	var live, peak int64
	for _, t := range slices.Compact(times) {
		live += change[t]
		peak = max(peak, live)
	}
	return peak
}

// leastHeight tries every offset of every item, at one height after another.
func leastHeight(items []Item) int64 {
	items = slices.Clone(items)
	slices.SortFunc(items, func(a, b Item) int { return int(a.Lower - b.Lower) })
	offsets := make([]int64, len(items))
	var fits func(i int, height int64) bool
	fits = func(i int, height int64) bool {
		if i == len(items) {
			return true
		}
		a := items[i]
		if a.Size == 0 {
			return fits(i+1, height)
		}
	next:
		for at := int64(0); at+a.Size <= height; at++ {
			for j, b := range items[:i] {
				if together(a, b) && max(at, offsets[j]) < min(at+a.Size, offsets[j]+b.Size) {
					continue next
				}
			}
			offsets[i] = at
			if fits(i+1, height) {
				return true
			}
		}
		return false
	}
	height := peakLive(items)
	for !fits(0, height) {
		height++
	}
	return height
}

// anyItems includes empty items, empty lifetimes and negative times.
func anyItems(count int, times, size int64) *rapid.Generator[[]Item] {
	item := rapid.Custom(func(t *rapid.T) Item {
		lower := rapid.Int64Range(-2, times).Draw(t, "lower")
		return Item{lower, lower + rapid.Int64Range(0, times).Draw(t, "life"), rapid.Int64Range(0, size).Draw(t, "size")}
	})
	return rapid.Custom(func(t *rapid.T) []Item {
		n := rapid.IntRange(0, count).Draw(t, "count")
		return rapid.SliceOfN(item, n, count).Draw(t, "items")
	})
}
