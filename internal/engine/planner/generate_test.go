package planner

import (
	"math/rand/v2"
	"slices"
)

const (
	tilingSide     = 1024
	tilingCapacity = tilingSide << 10
)

// cutTiling cuts a square of time and space in two again and again, so the n
// items fill tilingCapacity at every moment.
func cutTiling(r *rand.Rand, n int) []Item {
	items := []Item{{0, tilingSide, tilingCapacity}}
	for len(items) < n {
		// The larger of two is cut, or a few items would keep most of the area.
		a, b := &items[r.IntN(len(items))], &items[r.IntN(len(items))]
		if (b.Upper-b.Lower)*b.Size > (a.Upper-a.Lower)*a.Size {
			a = b
		}
		rest := *a
		switch {
		case r.IntN(2) == 0 && a.Upper-a.Lower > 1:
			a.Upper = a.Lower + 1 + r.Int64N(a.Upper-a.Lower-1)
			rest.Lower = a.Upper
		case a.Size > 1<<10:
			a.Size = (1 + r.Int64N(a.Size>>10-1)) << 10
			rest.Size -= a.Size
		default:
			continue
		}
		items = append(items, rest)
	}
	return items
}

// sweptTiling also fills tilingCapacity at every moment, with about width items
// at once, but no straight cut divides it: at each step a few neighbours end and
// their room is shared out afresh.
func sweptTiling(r *rand.Rand, n, width int) []Item {
	var done []Item
	share := func(now, size int64, parts int) []Item {
		out := []Item{{now, 0, size}}
		for range parts - 1 {
			a, b := &out[r.IntN(len(out))], &out[r.IntN(len(out))]
			if b.Size > a.Size {
				a = b
			}
			if units := a.Size >> 10; units > 1 {
				part := (1 + r.Int64N(units-1)) << 10
				a.Size -= part
				out = append(out, Item{now, 0, part})
			}
		}
		return out
	}
	live := share(0, tilingCapacity, width)
	now := int64(1)
	for ; len(done)+len(live) < n; now++ {
		count := min(1+r.IntN(3), len(live))
		from := r.IntN(len(live) - count + 1)
		// Large items end sooner, as in compiled programs.
		if other := r.IntN(len(live) - count + 1); live[other].Size > live[from].Size {
			from = other
		}
		var size int64
		for _, it := range live[from : from+count] {
			done = append(done, Item{it.Lower, now, it.Size})
			size += it.Size
		}
		parts := 1 + r.IntN(2)
		if len(live) <= width {
			parts++
		}
		live = slices.Replace(live, from, from+count, share(now, size, parts)...)
	}
	for _, it := range live {
		done = append(done, Item{it.Lower, now, it.Size})
	}
	return done
}

// thinned drops about the given share of the items.
func thinned(r *rand.Rand, items []Item, share float64) []Item {
	return slices.DeleteFunc(slices.Clone(items), func(Item) bool { return r.Float64() < share })
}

// brimful returns n or a few more items that add up to load at every moment.
// Unlike a tiling they need not fit in it, which is what tests a proof.
func brimful(r *rand.Rand, n int, load int64) []Item {
	var done, live []Item
	free := load
	for now := int64(0); ; now++ {
		for free > 0 {
			size := min(1+r.Int64N(load*2/3), free)
			live, free = append(live, Item{now, 0, size}), free-size
		}
		ending := min(1+r.IntN(2), len(live))
		if len(done)+len(live) >= n {
			ending = len(live)
		}
		r.Shuffle(len(live), func(i, j int) { live[i], live[j] = live[j], live[i] })
		for _, it := range live[:ending] {
			done, free = append(done, Item{it.Lower, now + 1, it.Size}), free+it.Size
		}
		live = live[ending:]
		if len(done) >= n {
			return done
		}
	}
}

// scattered returns items with random sizes and lifetimes of up to life.
func scattered(r *rand.Rand, n int, life int64) []Item {
	items := make([]Item, n)
	for i := range items {
		lower := r.Int64N(int64(n))
		items[i] = Item{lower, lower + 1 + r.Int64N(life), 1 + r.Int64N(1<<20)}
	}
	return items
}

// disguised shuffles the items, and for an odd seed reverses time.
func disguised(items []Item, seed uint64) []Item {
	items = slices.Clone(items)
	seeded(seed).Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	if seed%2 == 1 {
		for i, it := range items {
			items[i] = Item{-it.Upper, -it.Lower, it.Size}
		}
	}
	return items
}

func seeded(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 9)) }

// crowd returns items that are all live at one moment, and end in no order.
func crowd(n int) []Item {
	items := scattered(seeded(1), n, int64(n))
	for i := range items {
		items[i].Upper += int64(n)
	}
	return items
}

// nest returns items that are released last in, first out.
func nest(n int) []Item {
	items := scattered(seeded(1), n, 1)
	for i := range items {
		items[i].Lower, items[i].Upper = int64(i), int64(2*n-i)
	}
	return items
}

// repeated plays items, whose times are not negative, several times in a row.
func repeated(items []Item, times int) []Item {
	var length int64
	for _, it := range items {
		length = max(length, it.Upper)
	}
	var out []Item
	for k := range int64(times) {
		for _, it := range items {
			out = append(out, Item{it.Lower + k*length, it.Upper + k*length, it.Size})
		}
	}
	return out
}
