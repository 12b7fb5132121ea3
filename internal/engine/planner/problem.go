package planner

// block is an item that takes up room. It covers sections [first, end).
type block struct {
	first, end int32
	size       int64 // in units
}

func (b block) meets(c block) bool { return b.first < c.end && c.first < b.end }

// problem is a set of items reduced to what placement depends on.
//
// Time is cut into sections, one for each maximal set of items that are live
// together. Two blocks conflict exactly when they share a section, and a nest
// of lifetimes, however deep, is a single section.
type problem struct {
	blocks   []block // by rising first section
	item     []int32 // the item that each block stands for
	sections int
	unit     int64 // bytes: the greatest common divisor of the aligned sizes
	peak     int64 // units: the load of the fullest section
}

// reduce expects items that checkItems accepts.
func reduce(items []Item, alignment int64) *problem {
	p := &problem{blocks: make([]block, 0, len(items)), item: make([]int32, 0, len(items))}
	starts := make([]keyed, 0, len(items))
	var instants []int32
	for i, it := range items {
		switch {
		case it.Size == 0:
			continue
		case it.Lower == it.Upper:
			instants = append(instants, int32(i))
		default:
			starts = append(starts, keyed{ascending(it.Lower), int32(i)})
		}
		p.unit = gcd(roundUp(it.Size, alignment), p.unit)
	}
	p.unit = max(p.unit, alignment)
	add := func(item int32) int64 {
		size := roundUp(items[item].Size, alignment) / p.unit
		p.blocks = append(p.blocks, block{int32(p.sections), int32(p.sections + 1), size})
		p.item = append(p.item, item)
		return size
	}

	starts = sortKeyed(starts)
	ends := make([]keyed, len(starts))
	for b, s := range starts {
		ends[b] = keyed{ascending(items[s.index].Upper), int32(b)}
	}
	var load int64
	for _, e := range sortKeyed(ends) {
		before := len(p.blocks)
		for len(p.blocks) < len(starts) && starts[len(p.blocks)].key < e.key {
			load += add(starts[len(p.blocks)].index)
		}
		if len(p.blocks) > before {
			p.sections++
			p.peak = max(p.peak, load)
		}
		p.blocks[e.index].end = int32(p.sections)
		load -= p.blocks[e.index].size
	}
	for _, item := range instants {
		p.peak = max(p.peak, add(item))
		p.sections++
	}
	return p
}

func gcd(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// plan places a problem's blocks in one address space, in units. Buffers are
// consecutive stretches of that space.
type plan struct {
	offsets []int64
	cuts    []int64 // where each buffer but the first begins, rising
	height  int64
}
