package heap

import "math/bits"

// The holes are sorted into bins by size, 32 bins to each power of two, with a bitmap of the bins that have any.
// A bin is a treap ordered by size, then page, then offset, so the search is for the exact best fit. Nearly every
// bin holds one or two holes, and a crowded one costs a logarithm.

const (
	subBits = 5
	none    = 0 // node 0 is never used
)

type index struct {
	shift   uint // of the alignment
	roots   []int32
	words   []uint64 // a bit for each bin with holes
	summary uint64   // a bit for each word that is not 0
}

func (x *index) init(maxSize int64) {
	bins := x.bin(maxSize) + 1
	x.roots, x.words = make([]int32, bins), make([]uint64, bins/64+1)
}

func (x *index) bin(size int64) uint {
	units := uint64(size) >> (x.shift & 63)
	e := uint(bits.Len64(units|1<<subBits)) - (subBits + 1)
	return e<<subBits + uint(units>>(e&63))
}

// above returns the first bin past bin that has holes, or 0.
func (x *index) above(bin uint) uint {
	word := bin / 64
	rest := x.words[word] & (^uint64(1) << (bin % 64))
	if rest == 0 {
		higher := x.summary & (^uint64(1) << (word % 64))
		if higher == 0 {
			return 0
		}
		word = uint(bits.TrailingZeros64(higher))
		rest = x.words[word]
	}
	return word*64 + uint(bits.TrailingZeros64(rest))
}

func before(a, b *node) bool {
	if a.size != b.size {
		return a.size < b.size
	}
	if a.age != b.age {
		return a.age < b.age
	}
	return a.offset < b.offset
}

// priority is a hash, so that the treap is balanced whatever the order of insertion, and the same in every run.
func priority(i int32) uint32 {
	h := uint32(i) * 0x9e3779b1
	return (h ^ h>>15) * 0x85ebca77
}

// takeBest removes and returns the smallest hole of at least size bytes, or none.
func (x *index) takeBest(nodes []node, size int64) int32 {
	bin := x.bin(size)
	if bin >= uint(len(x.roots)) {
		return none
	}
	var best *int32
	for link := &x.roots[bin]; *link != none; {
		if n := &nodes[*link]; n.size >= size {
			best, link = link, &n.left
		} else {
			link = &n.right
		}
	}
	if best == nil {
		if bin = x.above(bin); bin == 0 {
			return none
		}
		for best = &x.roots[bin]; nodes[*best].left != none; {
			best = &nodes[*best].left
		}
	}
	i := *best
	x.unlink(nodes, best, bin)
	return i
}

func (x *index) insert(nodes []node, i int32) {
	n := &nodes[i]
	bin := x.bin(n.size)
	link := &x.roots[bin]
	if *link == none {
		*link, n.left, n.right = i, none, none
		x.words[bin/64] |= 1 << (bin % 64)
		x.summary |= 1 << (bin / 64 % 64)
		return
	}
	for p := priority(i); *link != none && priority(*link) > p; {
		link = toward(&nodes[*link], n)
	}
	// Split what hangs here into the holes before n and those after it.
	rest, left, right := *link, &n.left, &n.right
	for rest != none {
		if t := &nodes[rest]; before(t, n) {
			*left, left, rest = rest, &t.right, t.right
		} else {
			*right, right, rest = rest, &t.left, t.left
		}
	}
	*left, *right, *link = none, none, i
}

func toward(from, n *node) *int32 {
	if before(n, from) {
		return &from.left
	}
	return &from.right
}

func (x *index) remove(nodes []node, i int32) {
	n := &nodes[i]
	bin := x.bin(n.size)
	link := &x.roots[bin]
	for *link != i {
		link = toward(&nodes[*link], n)
	}
	x.unlink(nodes, link, bin)
}

// unlink replaces the hole at link with the merger of its children.
func (x *index) unlink(nodes []node, link *int32, bin uint) {
	left, right := nodes[*link].left, nodes[*link].right
	for left != none && right != none {
		if priority(left) > priority(right) {
			*link, link = left, &nodes[left].right
			left = *link
		} else {
			*link, link = right, &nodes[right].left
			right = *link
		}
	}
	*link = left | right
	if x.roots[bin] == none {
		if x.words[bin/64] &^= 1 << (bin % 64); x.words[bin/64] == 0 {
			x.summary &^= 1 << (bin / 64 % 64)
		}
	}
}
