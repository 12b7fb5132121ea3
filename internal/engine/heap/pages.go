package heap

import (
	"cmp"
	"iter"
	"slices"

	"github.com/tarn/tarn/internal/core"
)

// pageEnd owns node 0, which stands beyond both ends of every page.
var pageEnd core.Allocation

// Add takes an empty page.
func (h *Heap) Add(p *core.Page) {
	if h.nodes == nil {
		h.nodes = append(make([]node, 0, 4), node{owner: &pageEnd})
		h.index.init(h.maxPage)
	}
	at := len(h.pages)
	if h.Pages < at {
		at = h.find(nil)
	} else {
		h.pages = append(h.pages, page{})
	}
	if h.spare == none {
		h.addSpare()
	}
	i := h.spare
	h.spare = h.nodes[i].next
	h.nodes[i] = node{size: p.Size, age: p.ID, page: uint32(at)}
	h.pages[at] = page{Page: p, first: i}
	h.index.admit(p.Size)
	h.index.insert(h.nodes, i)
	h.AddPage(p)
	p.Pool = h
}

// Grow implements [core.Grower].
func (h *Heap) Grow(p *core.Page, a *core.Allocation) {
	h.Add(p)
	if !h.Place(a) {
		panic("heap: a new page has no room for the request that it was made for")
	}
}

func (h *Heap) find(p *core.Page) int {
	for i := range h.pages {
		if h.pages[i].Page == p {
			return i
		}
	}
	return -1
}

// Yield gives up a page, if it is this heap's and is empty.
func (h *Heap) Yield(p *core.Page) bool {
	at := h.find(p)
	if at < 0 || !h.pages[at].unused() {
		return false
	}
	h.index.remove(h.nodes, h.pages[at].first)
	h.drop(at)
	return true
}

// drop forgets a page none of whose holes is in the index.
func (h *Heap) drop(at int) {
	for i := h.pages[at].first; i != none; {
		n := &h.nodes[i]
		if n.owner != nil {
			h.Vacate(n.owner.Size, core.AlignUp(n.owner.Size, h.align))
		}
		n.owner, n.next, h.spare, i = nil, h.spare, i, n.next
	}
	h.RemovePage(h.pages[at].Page)
	h.pages[at] = page{}
}

// AppendEmpty lists the empty pages of minSize to maxSize bytes.
func (h *Heap) AppendEmpty(holes []core.Hole, minSize, maxSize int64) []core.Hole {
	if h.Reserved-h.Used < minSize {
		return holes
	}
	for i := range h.pages {
		if p := &h.pages[i]; p.unused() && p.Size >= minSize && p.Size <= maxSize {
			holes = append(holes, core.Hole{Page: p.Page, Size: p.Size})
		}
	}
	return holes
}

// Moving returns the bytes that count twice, because their allocations are on their way to this heap.
func (h *Heap) Moving() int64 { return h.moving }

// Placed returns the bytes ever placed, which may wrap around.
func (h *Heap) Placed() int64 { return h.placed }

// Info describes a page, or returns the zero PageInfo if it is not this heap's.
func (h *Heap) Info(page *core.Page) core.PageInfo {
	if at := h.find(page); at >= 0 {
		return h.info(&h.pages[at])
	}
	return core.PageInfo{}
}

func (h *Heap) info(p *page) core.PageInfo {
	return core.PageInfo{Page: p.Page, Used: p.used, Idle: p.idle, Fixed: h.Fixed}
}

// AppendPages describes every page.
func (h *Heap) AppendPages(infos []core.PageInfo) []core.PageInfo {
	for _, p := range h.pages {
		if p.Page != nil {
			infos = append(infos, h.info(&p))
		}
	}
	return infos
}

// Cleanup retires empty pages.
func (h *Heap) Cleanup(kind core.Cleanup, supply core.Supply) {
	for at, p := range h.pages {
		switch {
		case p.Page == nil:
		case p.unused() && (p.idle || kind == core.Explicit):
			h.index.remove(h.nodes, p.first)
			h.drop(at)
			supply.Retire(p.Page)
		case kind == core.Periodic:
			h.pages[at].idle = true
		}
	}
	if h.Pages == 0 {
		h.nodes, h.spare, h.pages, h.index = nil, none, nil, index{shift: h.index.shift}
	}
}

// nodesOf yields a page's nodes in order of offset.
func (h *Heap) nodesOf(at int) iter.Seq2[uint32, *node] {
	return func(yield func(uint32, *node) bool) {
		for i := h.pages[at].first; i != none && yield(i, &h.nodes[i]); {
			i = h.nodes[i].next
		}
	}
}

// Describe reports the heap as a pool of the given kind.
func (h *Heap) Describe(kind string, detail core.Detail) core.PoolReport {
	report := h.Report(kind)
	if detail == core.Summary {
		return report
	}
	for at, p := range h.pages {
		if p.Page == nil {
			continue
		}
		var blocks []core.Block
		for _, n := range h.nodesOf(at) {
			var used int64
			if n.owner != nil {
				used = core.AlignUp(n.owner.Size, h.align)
				blocks = append(blocks, core.Block{Size: used})
			}
			if last := len(blocks) - 1; last >= 0 && blocks[last].Free {
				blocks[last].Size += n.size
			} else if used < n.size {
				blocks = append(blocks, core.Block{Size: n.size - used, Free: true})
			}
		}
		report.Pages = append(report.Pages, p.Describe(blocks))
	}
	slices.SortFunc(report.Pages, func(a, b core.PageReport) int { return cmp.Compare(a.ID, b.ID) })
	return report
}
