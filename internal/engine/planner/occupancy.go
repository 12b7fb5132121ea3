package planner

import (
	"math/bits"
	"slices"
)

// extent is the addresses [from, to).
type extent struct{ from, to int64 }

// extents is a set of addresses: rising extents with gaps between them.
type extents []extent

// after returns the index of the first extent that ends above address.
func (s extents) after(address int64) int {
	lo, hi := 0, len(s)
	for lo < hi {
		if mid := int(uint(lo+hi) >> 1); s[mid].to > address {
			hi = mid
		} else {
			lo = mid + 1
		}
	}
	return lo
}

// occupancy knows which addresses are taken in which sections. It is a segment
// tree over the sections, and a block is filed under the few nodes that tile
// its lifetime. Neighbouring extents merge, so a query costs in proportion to
// the gaps that it passes and not to the blocks that are live.
type occupancy struct {
	leaves int
	nodes  []occupancyNode
	owns   []bool    // whether an inner node's own set has any: this stays in cache
	sets   []extents // scratch for lowest
	spare  extents   // small sets are carved from this
	probes int64     // looks into sets, for the caller to charge and clear
}

type occupancyNode struct {
	own   extents // blocks filed here
	below extents // blocks filed here or under any descendant
}

func newOccupancy(sections int) *occupancy {
	leaves := 1 << bits.Len(uint(max(sections, 1)-1))
	return &occupancy{leaves: leaves, nodes: make([]occupancyNode, leaves+sections+1), owns: make([]bool, leaves)}
}

func (o *occupancy) reset() {
	clear(o.owns)
	for i := range o.nodes {
		n := &o.nodes[i]
		n.own, n.below = n.own[:0], n.below[:0]
	}
}

// gather collects the sets whose union is what b has to avoid.
func (o *occupancy) gather(b block) []extents {
	sets := o.sets[:0]
	first, end := int(b.first)+o.leaves, int(b.end)+o.leaves
	for l, r := first, end; l < r; l, r = (l+1)>>1, r>>1 {
		if l&1 == 1 && len(o.nodes[l].below) > 0 {
			sets = append(sets, o.nodes[l].below)
		}
		if r&1 == 1 && len(o.nodes[r-1].below) > 0 {
			sets = append(sets, o.nodes[r-1].below)
		}
	}
	for l, r := first>>1, (end-1)>>1; l > 0; l, r = l>>1, r>>1 {
		if o.owns[l] {
			sets = append(sets, o.nodes[l].own)
		}
		if r != l && o.owns[r] {
			sets = append(sets, o.nodes[r].own)
		}
	}
	o.sets = sets
	return sets
}

// lowest returns the lowest offset at which b is clear of every block and lies
// across none of the cuts.
func (o *occupancy) lowest(b block, cuts []int64) int64 {
	sets := o.gather(b)
	var offset int64
	probes := 0
	for moved := true; moved; {
		start := offset
		live := sets[:0]
		for _, s := range sets {
			probes++
			if s[0].from < offset+b.size {
				k := s.after(offset)
				for ; k < len(s) && s[k].from < offset+b.size; k++ {
					offset = s[k].to
					probes++
				}
				s = s[k:]
				if len(s) == 0 {
					continue
				}
			}
			live = append(live, s)
		}
		sets = live
		offset = clearOfCuts(offset, b.size, cuts)
		moved = offset > start
	}
	o.probes += int64(probes)
	return offset
}

// clearOfCuts raises offset until [offset, offset+size) lies in one buffer.
func clearOfCuts(offset, size int64, cuts []int64) int64 {
	k, _ := slices.BinarySearch(cuts, offset+1)
	for ; k < len(cuts) && cuts[k] < offset+size; k++ {
		offset = cuts[k]
	}
	return offset
}

// take records b at offset.
func (o *occupancy) take(b block, offset int64) {
	e := extent{offset, offset + b.size}
	for l, r := int(b.first)+o.leaves, int(b.end)+o.leaves; l < r; l, r = (l+1)>>1, r>>1 {
		if l&1 == 1 {
			o.file(l, e)
		}
		if r&1 == 1 {
			o.file(r-1, e)
		}
	}
}

func (o *occupancy) file(node int, e extent) {
	if node < o.leaves {
		o.add(&o.nodes[node].own, e)
		o.owns[node] = true
	}
	// What a node holds, its ancestors hold too.
	for node > 0 && o.add(&o.nodes[node].below, e) {
		node >>= 1
	}
}

// add puts e into the set and reports whether that changed it.
func (o *occupancy) add(set *extents, e extent) bool {
	o.probes += 2
	s := *set
	i := s.after(e.from - 1)
	if i < len(s) && s[i].from <= e.from && e.to <= s[i].to {
		return false
	}
	j := i
	for ; j < len(s) && s[j].from <= e.to; j++ {
		e = extent{min(e.from, s[j].from), max(e.to, s[j].to)}
	}
	if j == i+1 {
		s[i] = e
		return true
	}
	if j == i && len(s) == cap(s) {
		s = o.grow(s)
	}
	o.probes += int64(len(s)-i) / 32 // for moving the tail
	*set = slices.Replace(s, i, j, e)
	return true
}

func (o *occupancy) grow(s extents) extents {
	n := max(2, 2*len(s))
	if len(o.spare) < n {
		o.spare = make(extents, max(n, min(len(o.nodes), 1<<14)))
	}
	room := o.spare[:0:n]
	o.spare = o.spare[n:]
	return append(room, s...)
}
