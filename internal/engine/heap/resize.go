package heap

import "github.com/tarn/tarn/internal/core"

// reach returns the bytes of a slice with the hole behind it.
func (h *Heap) reach(n *node) int64 {
	if next := &h.nodes[n.next]; next.owner == nil {
		return n.size + next.size
	}
	return n.size
}

// CanResize implements [core.Resizer].
func (h *Heap) CanResize(a *core.Allocation, size int64) bool {
	return size <= h.reach(&h.nodes[a.Node]) && (size <= a.Size || h.Accepts == nil || h.Accepts(size))
}

// Resize implements [core.Resizer].
func (h *Heap) Resize(a *core.Allocation, size, room int64) {
	i := uint32(a.Node)
	before, after := core.AlignUp(a.Size, h.align), core.AlignUp(size, h.align)
	h.Vacate(a.Size, before)
	h.Meter.Place(size, after)
	p := &h.pages[h.nodes[i].page]
	p.used, p.idle, h.placed, a.Size = p.used+after-before, false, h.placed+max(after-before, 0), size
	h.absorbNext(i)
	h.cut(i, max(after, core.AlignUp(room, h.align)))
}

// Enlarge implements [core.Resizer].
func (h *Heap) Enlarge(a *core.Allocation, to *core.Page) {
	h.absorbNext(uint32(a.Node))
	n := &h.nodes[a.Node]
	n.size = to.Size - n.offset
	h.RemovePage(a.Page)
	h.AddPage(to)
	h.index.admit(to.Size)
	h.pages[n.page].Page, a.Page, to.Pool = to, to, h
}

// absorbNext adds to a slice the hole behind it, if there is one.
func (h *Heap) absorbNext(i uint32) {
	n := &h.nodes[i]
	j := n.next
	next := &h.nodes[j]
	if next.owner != nil {
		return
	}
	h.index.remove(h.nodes, j)
	n.size, n.next = n.size+next.size, next.next
	h.nodes[n.next].prev = i
	next.next, h.spare = h.spare, j
}

// cut makes a hole of what a slice has beyond size bytes. No hole may follow the slice.
func (h *Heap) cut(i uint32, size int64) {
	if h.nodes[i].size <= size {
		return
	}
	if h.spare == none {
		h.addSpare()
	}
	n, j := &h.nodes[i], h.spare
	h.spare = h.nodes[j].next
	h.nodes[j] = node{offset: n.offset + size, size: n.size - size, age: n.age, page: n.page, prev: i, next: n.next}
	h.nodes[n.next].prev = j
	n.next, n.size = j, size
	h.index.insert(h.nodes, j)
}

// Reassign implements [core.Resizer].
func (h *Heap) Reassign(from, to *core.Allocation) { to.Node, h.nodes[from.Node].owner = from.Node, to }
