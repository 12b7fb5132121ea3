package planner

// keyed is an index with the key that it is sorted by.
type keyed struct {
	key   uint64
	index int32
}

// ascending and descending turn a signed value into a key for sortKeyed.
func ascending(v int64) uint64  { return uint64(v) ^ 1<<63 }
func descending(v int64) uint64 { return ^ascending(v) }

// sortKeyed is a stable radix sort, which may overwrite its argument. A
// comparison sort would take longer than the placement that it prepares.
func sortKeyed(a []keyed) []keyed {
	var differing uint64
	sorted := true
	for i := 1; i < len(a); i++ {
		differing |= a[i].key ^ a[0].key
		sorted = sorted && a[i-1].key <= a[i].key
	}
	if sorted {
		return a
	}
	b := make([]keyed, len(a))
	for shift := 0; shift < 64; shift += 8 {
		if uint8(differing>>shift) == 0 {
			continue
		}
		var next [256]int
		for _, e := range a {
			next[uint8(e.key>>shift)]++
		}
		sum := 0
		for digit, count := range next {
			next[digit] = sum
			sum += count
		}
		for _, e := range a {
			digit := uint8(e.key >> shift)
			b[next[digit]] = e
			next[digit]++
		}
		a, b = b, a
	}
	return a
}

// orderBy lists 0 to n-1 by rising key, and by index on ties.
func orderBy(n int, key func(i int) uint64) []int32 {
	a := make([]keyed, n)
	for i := range a {
		a[i] = keyed{key(i), int32(i)}
	}
	order := make([]int32, n)
	for i, e := range sortKeyed(a) {
		order[i] = e.index
	}
	return order
}
