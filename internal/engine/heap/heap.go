// Package heap cuts pages into slices. Placing and releasing never scan: the smallest hole that fits comes from an
// index, and a released slice merges with its free neighbours at once.
package heap

import (
	"math/bits"

	"github.com/tarn/tarn/internal/core"
)

// node is a slice or a hole. A slice may have room for its allocation to grow, which counts as free and is in no hole.
// Nodes refer to each other by index.
type node struct {
	offset, size int64
	age          uint64           // the page's id
	owner        *core.Allocation // nil for a hole
	prev, next   uint32           // neighbours in the page; next also links spare nodes
	left, right  uint32           // in the index: children in a treap, or neighbours in a list
	page, bin    uint32
	_            uint64 // a node fills one cache line, and is found with a shift
}

type page struct {
	*core.Page // nil in an unused entry
	used       int64
	first      uint32 // the node at offset 0, which keeps its index for the page's life
	idle       bool
	// withdrawn is set during an evacuation, which has the page until it ends, even if no allocation is left to move.
	withdrawn bool
}

// unused reports whether the page is one hole in the index, and so may be given up.
func (p *page) unused() bool { return p.Page != nil && p.used == 0 && !p.withdrawn }

// Heap is a set of pages and their slices. Only the owning stream's turn may touch it.
type Heap struct {
	core.Meter
	// Fixed is set if the allocations never move.
	Fixed bool
	// Accepts, unless nil, says to which sizes a slice may grow. After a spill, one of another size could not come back here.
	Accepts        func(size int64) bool
	align, maxPage int64
	index          index
	nodes          []node
	spare          uint32
	pages          []page
	placed         int64
	// moving is the part of Used that keeps places for allocations which are still elsewhere.
	moving int64
	_      core.CacheLinePad
}

// New returns a heap for pages of up to maxPage bytes.
func New(align, maxPage int64) *Heap {
	return &Heap{align: align, maxPage: maxPage, index: index{shift: uint(bits.TrailingZeros64(uint64(align)))}}
}

// Place puts a, whose Size is positive, in the best hole, and reports whether there was one.
func (h *Heap) Place(a *core.Allocation) bool {
	size := core.AlignUp(a.Size, h.align)
	i := h.index.best(h.nodes, size)
	if i == none {
		return false
	}
	if h.spare == none {
		h.addSpare()
	}
	nodes := h.nodes
	n := &nodes[i]
	p := &h.pages[n.page]
	p.used += size
	p.idle = false
	h.placed += size
	h.Meter.Place(a.Size, size)
	a.Offset, a.Node = n.offset, int32(i)
	a.Page, n.owner = p.Page, a
	if !h.index.removeAlone(n, i) {
		h.index.removeAmong(nodes, i)
	}
	if n.size > size {
		j := h.spare
		rest := &nodes[j]
		h.spare = rest.next
		rest.offset, rest.size, rest.age, rest.page = n.offset+size, n.size-size, n.age, n.page
		rest.prev, rest.next = i, n.next
		nodes[n.next].prev = j
		n.next, n.size = j, size
		rest.bin = h.index.bin(rest.size)
		if !h.index.insertAlone(rest, j) {
			h.index.insertAmong(nodes, j)
		}
	}
	return true
}

// Hole returns the hole in which Place would put size bytes, a multiple of the alignment, if there is one.
func (h *Heap) Hole(size int64) (core.Hole, bool) {
	i := h.index.best(h.nodes, size)
	if i == none {
		return core.Hole{}, false
	}
	n := &h.nodes[i]
	return core.Hole{Page: h.pages[n.page].Page, Offset: n.offset, Size: n.size}, true
}

// Release frees the slice of a.
func (h *Heap) Release(a *core.Allocation) {
	nodes, i, size := h.nodes, uint32(a.Node), core.AlignUp(a.Size, h.align)
	n := &nodes[i]
	n.owner = nil
	h.pages[n.page].used -= size
	h.Vacate(a.Size, size)
	// Node 0 has an owner, so a page's ends need no test of their own.
	if j := n.next; nodes[j].owner == nil {
		next := &nodes[j]
		if !h.index.removeAlone(next, j) {
			h.index.removeAmong(nodes, j)
		}
		n.size, n.next = n.size+next.size, next.next
		next.next, h.spare = h.spare, j
	}
	if j := n.prev; nodes[j].owner == nil {
		prev := &nodes[j]
		if !h.index.removeAlone(prev, j) {
			h.index.removeAmong(nodes, j)
		}
		prev.size, prev.next = prev.size+n.size, n.next
		n.next, h.spare = h.spare, i
		n, i = prev, j
	}
	nodes[n.next].prev = i
	n.bin = h.index.bin(n.size)
	if !h.index.insertAlone(n, i) {
		h.index.insertAmong(nodes, i)
	}
}

func (h *Heap) addSpare() {
	h.nodes = append(h.nodes, node{next: h.spare})
	h.spare = uint32(len(h.nodes) - 1)
}
