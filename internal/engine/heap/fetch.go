package heap

import (
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/prefetch"
)

// FetchSteps is how many nodes a release reaches one by way of another.
const FetchSteps = 3

// Fetch asks the processor for the nodes that releasing a will touch at one step, from 0. It reads those of the steps
// before, which should have arrived by then.
func (h *Heap) Fetch(a *core.Allocation, step int) {
	n := &h.nodes[a.Node]
	if step == 0 {
		prefetch.One(n)
		return
	}
	prev, next := &h.nodes[n.prev], &h.nodes[n.next]
	if step == 1 {
		prefetch.One(prev)
		prefetch.One(next)
		return
	}
	if prev.owner == nil {
		h.fetchLinks(prev)
	}
	if next.owner == nil {
		h.fetchLinks(next)
		prefetch.One(&h.nodes[next.next])
	}
}

func (h *Heap) fetchLinks(hole *node) {
	prefetch.One(&h.nodes[hole.left])
	prefetch.One(&h.nodes[hole.right])
}
