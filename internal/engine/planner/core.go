package planner

import (
	"cmp"
	"slices"
)

const (
	// wholeProblem is the number of blocks up to which all of them are searched.
	wholeProblem = 1000
	// A block below one part in negligible of the height starts outside the core.
	negligible = 2000
)

// core is the blocks that the search places. In a long trace nearly all blocks
// are small beside the room that is spare while they live, and first fit finds
// them a gap whatever the others do. The core starts as the rest, and takes in
// any block for which that turns out to be wrong.
type core struct {
	fullest []int64 // by block: the highest load during its life
	stuck   []bool  // by block: it once found no gap
}

func newCore(p *problem) *core {
	// The leaves are the sections' loads, and a node holds its children's maximum.
	n := p.sections
	tree := make([]int64, 2*n+1)
	for _, b := range p.blocks {
		tree[n+int(b.first)] += b.size
		tree[n+int(b.end)] -= b.size
	}
	for t := n + 1; t < 2*n; t++ {
		tree[t] += tree[t-1]
	}
	for t := n - 1; t > 0; t-- {
		tree[t] = max(tree[2*t], tree[2*t+1])
	}
	c := &core{fullest: make([]int64, len(p.blocks)), stuck: make([]bool, len(p.blocks))}
	for i, b := range p.blocks {
		for l, r := n+int(b.first), n+int(b.end); l < r; l, r = (l+1)>>1, r>>1 {
			if l&1 == 1 {
				c.fullest[i] = max(c.fullest[i], tree[l])
			}
			if r&1 == 1 {
				c.fullest[i] = max(c.fullest[i], tree[r-1])
			}
		}
	}
	return c
}

// members lists the core for a plan of the given height.
func (c *core) members(p *problem, height int64) []int32 {
	var ids []int32
	for i, b := range p.blocks {
		if len(p.blocks) <= wholeProblem || c.stuck[i] || 2*b.size > height-c.fullest[i] && b.size > height/negligible {
			ids = append(ids, int32(i))
		}
	}
	return ids
}

// attempt looks for a plan no higher than height, until the meter runs out. It
// may improve the best plan or the bound even if it finds none.
func (s *solver) attempt(height int64) {
	if s.core == nil {
		s.core = newCore(s.problem)
	}
	for !s.meter.spent() {
		members := s.core.members(s.problem, height)
		order, cuts, ok := s.arrange(members, height)
		if !ok {
			return
		}
		inCore := make([]bool, len(s.blocks))
		for _, i := range members {
			inCore[i] = true
		}
		for _, i := range s.bySize {
			if !inCore[i] {
				order = append(order, i)
			}
		}
		p, ok := s.firstFit(order, cuts, s.overBudget)
		if !ok {
			return
		}
		s.offer(p)
		if p.height <= height {
			return
		}
		for i, b := range s.blocks {
			if p.offsets[i]+b.size > height {
				s.core.stuck[i] = true
			}
		}
	}
}

// arrange searches for a layout of the members under height. It returns them
// from the bottom up, with the cuts between buffers: first fit in that order puts
// each at most as high as the search did.
func (s *solver) arrange(members []int32, height int64) (order []int32, cuts []int64, ok bool) {
	items := make([]Item, len(members))
	for k, i := range members {
		b := s.blocks[i]
		items[k] = Item{int64(b.first), int64(b.end), b.size}
	}
	sub := reduce(items, 1)
	s.meter.work += 5*int64(len(s.blocks)) + 200*int64(len(members))

	// Blocks that outlive the rest, such as a model's weights, fill buffers of
	// any length without waste. They go first, so that the search has whole
	// buffers to itself.
	var list []pending
	var base, floor, largest int64
	for k, b := range sub.blocks {
		if b.first > 0 || int(b.end) < sub.sections {
			list = append(list, pending{block: b, id: int32(k)})
			largest = max(largest, b.size)
			continue
		}
		if floor+b.size*sub.unit-base > s.maxBuffer {
			base, cuts = floor, append(cuts, floor)
		}
		floor += b.size * sub.unit
		order = append(order, members[sub.item[k]])
	}
	if len(list) > 0 && floor > base && height-base > s.maxBuffer {
		cuts = append(cuts, floor)
	}
	ceiling, length := (height-floor)/sub.unit, s.maxBuffer/sub.unit
	var inner []int64
	for at := length; at < ceiling && len(inner) < len(list); at += length {
		inner, cuts = append(inner, at), append(cuts, floor+at*sub.unit)
	}

	search := newSearch(sub, inner, &s.meter, s.rng)
	if len(inner) > 0 {
		// Larger blocks are harder to fit between cuts.
		search.largest = largest
	}
	switch search.solve(slices.Clone(list), ceiling) {
	case refuted:
		if len(inner) == 0 {
			s.bound = max(s.bound, height+1)
		}
		return nil, nil, false
	case stopped:
		return nil, nil, false
	}
	slices.SortStableFunc(list, func(a, b pending) int { return cmp.Compare(search.offsets[a.id], search.offsets[b.id]) })
	for _, b := range list {
		order = append(order, members[sub.item[b.id]])
	}
	return order, cuts, true
}
