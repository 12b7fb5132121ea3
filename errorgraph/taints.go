package errorgraph

import (
	"math"
	"slices"
	"sort"
)

const maxOffset = math.MaxInt64

// taint marks the bytes from start up to end with a failure or, if node is nil, as written.
type taint struct {
	start, end int64
	node       *node
}

// taints are one buffer's, in order. None is empty, none overlaps another, and those that touch differ in failure.
type taints []taint

// within returns the taints that overlap a range, uncut.
func (list taints) within(start, end int64) taints {
	if start >= end {
		return nil
	}
	lo := sort.Search(len(list), func(i int) bool { return list[i].end > start })
	hi := sort.Search(len(list), func(i int) bool { return list[i].start >= end })
	return list[lo:hi]
}

func (list taints) has(n *node) bool {
	return slices.ContainsFunc(list, func(t taint) bool { return t.node == n })
}

// set replaces whatever marks t's range with t, and keeps each failure's count of carriers.
func (g *Graph) set(buffer uint64, t taint) {
	list := g.taints[buffer]
	if t.start >= t.end || t.node == nil && len(list) == 0 {
		return
	}
	if t.node != nil && !list.has(t.node) {
		g.count(t.node, +1)
	}
	// From lo up to hi are the taints that overlap or touch t.
	lo := sort.Search(len(list), func(i int) bool { return list[i].end >= t.start })
	hi := sort.Search(len(list), func(i int) bool { return list[i].start > t.end })
	displaced := map[*node]struct{}{}
	var below, above taints
	for _, old := range list[lo:hi] {
		if old.node == t.node {
			t.start, t.end = min(t.start, old.start), max(t.end, old.end)
			continue
		}
		displaced[old.node] = struct{}{}
		if old.start < t.start {
			below = taints{{old.start, t.start, old.node}}
		}
		if old.end > t.end {
			above = taints{{t.end, old.end, old.node}}
		}
	}
	if t.node != nil {
		below = append(below, t)
	}
	list = slices.Replace(list, lo, hi, append(below, above...)...)
	for _, kept := range list {
		if len(displaced) == 0 {
			break
		}
		delete(displaced, kept.node)
	}
	for n := range displaced {
		g.count(n, -1)
	}
	g.store(buffer, list)
}

func (g *Graph) count(n *node, change int) {
	if n.carriers == 0 {
		g.nodes++
	}
	n.carriers += change
	if n.carriers == 0 {
		g.nodes--
	}
}

func (g *Graph) store(buffer uint64, list taints) {
	if len(list) > 0 {
		if g.taints == nil {
			g.taints = map[uint64]taints{}
		}
		g.taints[buffer] = list
		return
	}
	// A map never shrinks, so an empty one is dropped.
	delete(g.taints, buffer)
	if len(g.taints) == 0 {
		g.taints = nil
	}
}
