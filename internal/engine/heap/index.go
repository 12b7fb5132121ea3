package heap

import "math/bits"

// The holes are sorted into bins by size, with a bitmap of the bins that have any.
//
// Each small size has a bin of its own, which is a list, newest first: such holes can be very many, and which one is
// taken matters little. Larger sizes have 32 bins to each power of two. Each of those is a treap ordered by size, then
// page, then offset, so that the search is for the exact best fit.
//
// Most bins hold one hole or none, and the methods for that case are small enough to inline.

const (
	subBits   = 5
	exactBins = 8 << subBits // sizes below this many units of alignment are small
	none      = 0            // node 0 is never used
	// maxWords covers pages of 2^40 bytes in units of 4.
	maxWords = 32
)

type index struct {
	shift uint // of the alignment
	roots []uint32
	words [maxWords]uint64 // a bit for each bin with holes
	// inUse is how many words its largest page has needed. A search that finds nothing reads no more.
	inUse uint32
}

func (x *index) init(maxSize int64) { x.roots = make([]uint32, x.bin(maxSize)+1) }

func (x *index) admit(pageSize int64) { x.inUse = max(x.inUse, x.bin(pageSize)/64+1) }

func (x *index) bin(size int64) uint32 {
	units := uint64(size) >> (x.shift & 63)
	if units < exactBins {
		return uint32(units)
	}
	e := uint32(bits.Len64(units)) - (subBits + 1)
	return e<<subBits + uint32(units>>(e&63)) + exactBins - 4<<subBits
}

// from returns the first bin from bin on that has holes, or 0.
func (x *index) from(bin uint32) uint32 {
	word := bin / 64
	for mask := ^uint64(0) << (bin % 64); word < x.inUse; word, mask = word+1, ^uint64(0) {
		if rest := x.words[word%maxWords] & mask; rest != 0 {
			return word*64 + uint32(bits.TrailingZeros64(rest))
		}
	}
	return 0
}

// best returns the smallest hole of at least size bytes, or none.
func (x *index) best(nodes []node, size int64) (best uint32) {
	// Only the size's own bin can have holes that are too small, so this goes round at most twice.
	for bin := x.bin(size); best == none; bin++ {
		bin = x.from(bin)
		if bin == 0 {
			return none
		}
		if bin < exactBins {
			return x.roots[bin]
		}
		for i := x.roots[bin]; i != none; {
			if n := &nodes[i]; n.size >= size {
				best, i = i, n.left
			} else {
				i = n.right
			}
		}
	}
	return best
}

// insertAlone adds hole n, with index i and its bin set, and reports true if that is empty.
// Otherwise insertAmong must follow.
func (x *index) insertAlone(n *node, i uint32) bool {
	bin := n.bin
	n.left, n.right = none, none
	if x.roots[bin] != none {
		return false
	}
	x.roots[bin] = i
	x.words[bin/64%maxWords] |= 1 << (bin % 64)
	return true
}

// removeAlone takes out hole n, and reports true, if it has its bin to itself. Otherwise removeAmong must follow.
func (x *index) removeAlone(n *node, i uint32) bool {
	bin := n.bin
	if x.roots[bin] != i || n.left|n.right != none {
		return false
	}
	x.roots[bin] = none
	x.words[bin/64%maxWords] &^= 1 << (bin % 64)
	return true
}

func (x *index) insert(nodes []node, i uint32) {
	nodes[i].bin = x.bin(nodes[i].size)
	if !x.insertAlone(&nodes[i], i) {
		x.insertAmong(nodes, i)
	}
}

func (x *index) remove(nodes []node, i uint32) {
	if !x.removeAlone(&nodes[i], i) {
		x.removeAmong(nodes, i)
	}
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

// priority is a hash, so that the treap is balanced whatever the order of insertion. It hashes the hole's place, so
// that a workload that repeats meets the same trees again, and the processor can predict the way through them.
func priority(n *node) uint64 {
	high, low := bits.Mul64(uint64(n.offset)+n.age<<40, 0x9e3779b97f4a7c15)
	return (high ^ low) * 0xd6e8feb86659fd93
}

func toward(from, n *node) *uint32 {
	if before(n, from) {
		return &from.left
	}
	return &from.right
}

func (x *index) insertAmong(nodes []node, i uint32) {
	n := &nodes[i]
	link := &x.roots[n.bin]
	if n.bin < exactBins {
		n.right, nodes[*link].left, *link = *link, i, i
		return
	}
	for p := priority(n); *link != none && priority(&nodes[*link]) > p; {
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

func (x *index) removeAmong(nodes []node, i uint32) {
	n := &nodes[i]
	link := &x.roots[n.bin]
	if n.bin < exactBins {
		if n.left != none {
			link = &nodes[n.left].right
		}
		*link, nodes[n.right].left = n.right, n.left
		return
	}
	for *link != i {
		link = toward(&nodes[*link], n)
	}
	// The merger of its children takes its place.
	left, right := n.left, n.right
	for left != none && right != none {
		if priority(&nodes[left]) > priority(&nodes[right]) {
			*link, link = left, &nodes[left].right
			left = *link
		} else {
			*link, link = right, &nodes[right].left
			right = *link
		}
	}
	*link = left | right
}
