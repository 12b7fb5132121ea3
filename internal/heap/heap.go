// Package heap cuts pages into slices. Placing and releasing never scan: the smallest hole that fits comes from an
// index, oldest page and lowest offset first, and a released slice merges with its free neighbours at once.
package heap

import (
	"math/bits"

	"github.com/tarn/tarn/internal/core"
)

// node is a slice or a hole. Nodes refer to each other by index.
type node struct {
	offset, size int64
	age          uint64           // the page's id
	owner        *core.Allocation // nil for a hole
	prev, next   int32            // neighbours in the page; next also links spare nodes
	left, right  int32            // children in the index
	page         int32
}

type page struct {
	*core.Page // nil in an unused entry
	used       int64
	first      int32 // the node at offset 0, which keeps its index for the page's life
	idle       bool
}

// Heap is a set of pages and their slices. Only the owning stream's turn may touch it.
type Heap struct {
	core.Meter
	align, maxPage int64
	index          index
	nodes          []node
	spare          int32
	pages          []page
	placed         int64 // bytes, since TakePlaced
}

// New returns a heap for pages of up to maxPage bytes.
func New(align, maxPage int64) *Heap {
	return &Heap{align: align, maxPage: maxPage, index: index{shift: uint(bits.TrailingZeros64(uint64(align)))}}
}

// Place puts a, whose Size is positive, in the best hole, and reports whether there was one.
func (h *Heap) Place(a *core.Allocation) bool {
	size := core.AlignUp(a.Size, h.align)
	i := h.index.takeBest(h.nodes, size)
	if i == none {
		return false
	}
	if h.nodes[i].size > size {
		j := h.newNode()
		n, rest := &h.nodes[i], &h.nodes[j]
		rest.offset, rest.size, rest.age, rest.page = n.offset+size, n.size-size, n.age, n.page
		rest.prev, rest.next = i, n.next
		h.nodes[n.next].prev = j
		n.next, n.size = j, size
		h.index.insert(h.nodes, j)
	}
	n := &h.nodes[i]
	p := &h.pages[n.page]
	n.owner = a
	p.used += size
	p.idle = false
	h.placed += size
	a.Page, a.Offset, a.Node = p.Page, n.offset, i
	h.Meter.Place(a.Size, size)
	return true
}

// Fits reports whether a hole has room for size bytes, a multiple of the alignment. A nil heap has none.
func (h *Heap) Fits(size int64) bool {
	if h == nil {
		return false
	}
	i := h.index.takeBest(h.nodes, size)
	if i != none {
		h.index.insert(h.nodes, i)
	}
	return i != none
}

// Release frees the slice of a.
func (h *Heap) Release(a *core.Allocation) {
	nodes, i := h.nodes, a.Node
	n := &nodes[i]
	n.owner = nil
	h.pages[n.page].used -= n.size
	h.Vacate(a.Size, n.size)
	if next := n.next; next != none && nodes[next].owner == nil {
		h.index.remove(nodes, next)
		h.absorb(i, next)
	}
	if prev := n.prev; prev != none && nodes[prev].owner == nil {
		h.index.remove(nodes, prev)
		h.absorb(prev, i)
		i = prev
	}
	h.index.insert(nodes, i)
}

// absorb merges node j into node i, which lies just before it.
func (h *Heap) absorb(i, j int32) {
	n, gone := &h.nodes[i], &h.nodes[j]
	n.size += gone.size
	n.next = gone.next
	h.nodes[gone.next].prev = i
	gone.next, h.spare = h.spare, j
}

func (h *Heap) newNode() int32 {
	i := h.spare
	if i == none {
		h.nodes = append(h.nodes, node{})
		return int32(len(h.nodes) - 1)
	}
	h.spare = h.nodes[i].next
	return i
}
