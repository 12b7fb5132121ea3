// Package errorgraph tracks which bytes a failure left unwritten, and how that spread.
//
// A taint marks a range of a buffer with one failure. An operation that reads a taint is skipped and passes it to
// what it would have written; a write clears it. A failure is kept for as long as some buffer carries it.
//
// A Graph is a plain state machine, for one goroutine at a time.
package errorgraph

import (
	"slices"
	"strconv"
)

// Span is the bytes from Start up to End of a buffer.
type Span struct {
	Buffer     uint64
	Label      string
	Start, End int64
}

func (s Span) name() string {
	if s.Label != "" {
		return strconv.Quote(s.Label)
	}
	return "buffer " + strconv.FormatUint(s.Buffer, 10)
}

// Flow says how an operation's output depends on its input.
type Flow uint8

const (
	// Mixing means that any byte written may depend on any byte read, as in a kernel.
	Mixing Flow = iota
	// Bytewise means that the one span read is copied to the one span written.
	Bytewise
)

// Op is an operation as the graph sees it.
type Op struct {
	// Name is, for example, `kernel "matmul"` or "copy".
	Name, Stream  string
	Flow          Flow
	Reads, Writes []Span
}

// maxSkips is how many skips a failure remembers.
const maxSkips = 16

type node struct {
	id         uint64
	cause      error
	op, stream string
	carriers   int
	skips      []skip // the latest, oldest first
	skipped    int
}

type skip struct {
	op, stream string
	flow       Flow
	input      Span
	first      int64 // of the input's bytes that the failure tainted
	outputs    []Span
}

func (n *node) noteSkip(op Op, input Span, t taint) {
	if len(n.skips) == maxSkips {
		n.skips = slices.Delete(n.skips, 0, 1)
	}
	n.skips = append(n.skips, skip{op.Name, op.Stream, op.Flow, input, max(t.start, input.Start), slices.Clone(op.Writes)})
	n.skipped++
}

// Graph holds the failures and taints of all streams. The zero Graph is empty.
type Graph struct {
	taints taints
	nodes  int
	lastID uint64
}

// Len returns the number of failures that some buffer carries.
func (g *Graph) Len() int { return g.nodes }

// Tainted reports whether any byte of a buffer is.
func (g *Graph) Tainted(buffer uint64) bool {
	_, found := g.taints.first(Span{Buffer: buffer, End: maxOffset})
	return found
}

// Fail taints what op should have written with a new failure.
func (g *Graph) Fail(op Op, cause error) {
	g.lastID++
	n := &node{id: g.lastID, cause: cause, op: op.Name, stream: op.Stream}
	for _, w := range op.Writes {
		g.set(taint{w.Buffer, w.Start, w.End, n})
	}
}

// Apply follows an operation that has not itself failed, and reports whether it should run. It should not if it
// mixes in a tainted byte; its outputs then take the failure of its first tainted input. A copy always runs, and
// takes taints along byte for byte.
func (g *Graph) Apply(op Op) (run bool) {
	if op.Flow == Bytewise {
		g.applyCopy(op)
		return true
	}
	var failure *node
	for _, r := range op.Reads {
		if t, found := g.taints.first(r); found {
			failure = t.node
			failure.noteSkip(op, r, t)
			break
		}
	}
	for _, w := range op.Writes {
		g.set(taint{w.Buffer, w.Start, w.End, failure})
	}
	return failure == nil
}

func (g *Graph) applyCopy(op Op) {
	src, dst := op.Reads[0], op.Writes[0]
	found := slices.Collect(g.taints.within(src))
	g.set(taint{dst.Buffer, dst.Start, dst.End, nil})
	noted := map[*node]bool{}
	for _, t := range found {
		if !noted[t.node] {
			noted[t.node] = true
			t.node.noteSkip(op, src, t)
		}
		shift := dst.Start - src.Start
		g.set(taint{dst.Buffer, max(t.start, src.Start) + shift, min(t.end, src.End) + shift, t.node})
	}
}

// Forget drops the taints of a buffer that no longer exists.
func (g *Graph) Forget(buffer uint64) { g.set(taint{buffer, 0, maxOffset, nil}) }

// FailLate takes in a failure that was found after later operations had been applied. It taints what op should have
// written in an empty graph, and calls replay to apply the later operations to that graph. What is still tainted
// then joins g, for each buffer that exists.
func (g *Graph) FailLate(op Op, cause error, replay func(*Graph), exists func(buffer uint64) bool) {
	late := Graph{lastID: g.lastID}
	late.Fail(op, cause)
	replay(&late)
	g.lastID = late.lastID
	for c := range late.taints.counts {
		c.node.carriers = 0
	}
	existing := map[uint64]bool{}
	late.taints.from(0, 0, func(t taint) bool {
		if _, asked := existing[t.buffer]; !asked {
			existing[t.buffer] = exists(t.buffer)
		}
		if existing[t.buffer] {
			g.set(t)
		}
		return true
	})
}
