package tarn

import (
	"cmp"
	"slices"

	"github.com/tarn/tarn/internal/core"
)

// maxHolders is how many streams, labels or call sites an error lists.
const maxHolders = 5

// holders says who keeps some allocations alive.
type holders struct {
	total Holder
	// spillable is the bytes of the spillable ones that are on the device.
	spillable       int64
	streams, labels tally[string]
	sites           tally[*core.Site]
}

func newHolders() *holders {
	return &holders{streams: tally[string]{}, labels: tally[string]{}, sites: tally[*core.Site]{}}
}

func (h *holders) add(a *core.Allocation) {
	if a.Traits&core.Spillable != 0 && a.Page != nil {
		h.spillable += a.Size
	}
	h.total.Buffers++
	h.total.Bytes += a.Size
	h.streams.add(a.Asker().Stream, a.Size)
	h.labels.add(a.Label, a.Size)
	h.sites.add(a.Site, a.Size)
}

func (h *holders) largest() (streams, labels, sites []Holder) {
	same := func(name string) string { return name }
	return h.streams.largest(same), h.labels.largest(same), h.sites.largest((*core.Site).String)
}

// tally sums live allocations by some key.
type tally[K comparable] map[K]Holder

func (t tally[K]) add(key K, bytes int64) {
	h := t[key]
	t[key] = Holder{Buffers: h.Buffers + 1, Bytes: h.Bytes + bytes}
}

// largest merges the keys that have one name, and returns those that hold the most.
func (t tally[K]) largest(name func(K) string) (list []Holder) {
	named := map[string]Holder{}
	for key, h := range t {
		n := name(key)
		named[n] = Holder{Name: n, Buffers: named[n].Buffers + h.Buffers, Bytes: named[n].Bytes + h.Bytes}
	}
	if _, unnamed := named[""]; unnamed && len(named) == 1 {
		return nil
	}
	for _, h := range named {
		list = append(list, h)
	}
	slices.SortFunc(list, func(a, b Holder) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Name, b.Name))
	})
	return list[:min(len(list), maxHolders)]
}
