package errorgraph

import (
	"iter"
	"math"
	"slices"

	"github.com/tidwall/btree"
)

const maxOffset = math.MaxInt64

// taint marks the bytes of a buffer from start up to end with a failure or, if node is nil, as written.
type taint struct {
	buffer     uint64
	start, end int64
	node       *node
}

// taints are those of all buffers. None is empty, none overlaps another, and those that touch differ in failure.
// Both fields are nil while there are none, since a map never shrinks.
type taints struct {
	// ordered has them by buffer, and then by end.
	ordered *btree.BTreeG[taint]
	// counts has the number that each buffer has of each failure.
	counts map[carrier]int
}

type carrier struct {
	buffer uint64
	node   *node
}

func endsBefore(a, b taint) bool {
	return a.buffer < b.buffer || a.buffer == b.buffer && a.end < b.end
}

// from visits the taints in order, from a buffer's first that ends after an offset, while visit returns true.
func (all *taints) from(buffer uint64, offset int64, visit func(taint) bool) {
	if all.ordered != nil {
		all.ordered.Ascend(taint{buffer: buffer, end: offset + 1}, visit)
	}
}

// within yields the taints that overlap a span, uncut.
func (all *taints) within(s Span) iter.Seq[taint] {
	return func(yield func(taint) bool) {
		if s.Start < s.End {
			all.from(s.Buffer, s.Start, func(t taint) bool { return t.buffer == s.Buffer && t.start < s.End && yield(t) })
		}
	}
}

func (all *taints) first(s Span) (taint, bool) {
	for t := range all.within(s) {
		return t, true
	}
	return taint{}, false
}

// set replaces whatever marks t's range with t.
func (g *Graph) set(t taint) {
	if t.start >= t.end {
		return
	}
	// The span is a byte longer at each end, to take in the taints that only touch t.
	around := Span{Buffer: t.buffer, Start: t.start - 1, End: min(t.end, maxOffset-1) + 1}
	for _, old := range slices.AppendSeq(make([]taint, 0, 4), g.taints.within(around)) {
		switch {
		case old.node == t.node:
			g.remove(old)
			t.start, t.end = min(t.start, old.start), max(t.end, old.end)
		case old.start < t.end && t.start < old.end:
			g.remove(old)
			g.add(taint{t.buffer, old.start, t.start, old.node})
			g.add(taint{t.buffer, t.end, old.end, old.node})
		}
	}
	g.add(t)
	if g.nodes == 0 {
		g.taints = taints{}
	}
}

// add stores a taint that overlaps no other, unless it is empty or has no failure.
func (g *Graph) add(t taint) {
	if t.start >= t.end || t.node == nil {
		return
	}
	if g.taints.ordered == nil {
		g.taints = taints{btree.NewBTreeGOptions(endsBefore, btree.Options{NoLocks: true}), map[carrier]int{}}
	}
	g.taints.ordered.Set(t)
	c := carrier{t.buffer, t.node}
	if g.taints.counts[c]++; g.taints.counts[c] == 1 {
		g.count(t.node, +1)
	}
}

func (g *Graph) remove(t taint) {
	g.taints.ordered.Delete(t)
	c := carrier{t.buffer, t.node}
	if g.taints.counts[c]--; g.taints.counts[c] == 0 {
		delete(g.taints.counts, c)
		g.count(t.node, -1)
	}
}

// count changes a failure's number of carriers.
func (g *Graph) count(n *node, change int) {
	if n.carriers == 0 {
		g.nodes++
	}
	n.carriers += change
	if n.carriers == 0 {
		g.nodes--
	}
}
