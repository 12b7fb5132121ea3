package timeline

import (
	"cmp"
	"slices"

	"github.com/tarn/tarn/errorgraph"
	"github.com/tarn/tarn/internal/core"
)

// useIndex finds the entries that use a buffer. Most of the log has nothing to do with a failure, and looking at all
// of it for each would hold up every stream. The index is brought up to date only when something fails.
type useIndex struct {
	marks map[uint64][]Mark // by buffer, in the logical order
	size  int
	// last is the number of the newest entry in it.
	last uint64
}

func (t *Timeline) updateIndex() {
	x := &t.index
	if x.marks == nil || x.size > 8*t.unfinished+batchEntries {
		*x = useIndex{marks: map[uint64][]Mark{}}
	}
	e := t.newest
	for e.older != nil && e.older.number > x.last {
		e = e.older
	}
	for ; e != nil && e.number > x.last; e = e.newer {
		for i := range e.uses {
			if u := &e.uses[i]; u.allocation != nil {
				x.marks[u.id] = append(x.marks[u.id], e.mark())
			}
		}
		x.last = e.number
		x.size++
	}
}

func byNumber(m Mark, number uint64) int { return cmp.Compare(m.number, number) }

// next returns the first unfinished entry after a number that uses a buffer.
func (x *useIndex) next(buffer, after uint64) (m Mark) {
	marks := x.marks[buffer]
	for at, _ := slices.BinarySearchFunc(marks, after+1, byNumber); at < len(marks) && m.finished(); at++ {
		m = marks[at]
	}
	return m
}

type laterWork struct {
	timeline *Timeline
	failed   *entry
	met      map[uint64]*use
	held     []*core.Allocation
}

func (l *laterWork) describe(e *entry) errorgraph.Op {
	var program *core.Program
	if e.kernel != nil {
		program = e.kernel.Program
	}
	op := newGraphOp(e.stream, e.kind, program)
	for i := range e.uses {
		if u := &e.uses[i]; u.allocation != nil {
			l.met[u.id] = u
			addSpan(&op, errorgraph.Span{Buffer: u.id, Label: u.label, Start: u.offset, End: u.offset + u.size}, u.direction)
		}
	}
	return op
}

func (l *laterWork) Replay(late *errorgraph.Graph) {
	t := l.timeline
	t.updateIndex()
	// pending has the next use of each tainted buffer, in the logical order.
	var pending []Mark
	for e := l.failed; late.Len() > 0; pending = pending[1:] {
		for i := range e.uses {
			u := &e.uses[i]
			if u.allocation == nil || !late.Tainted(u.id) {
				continue
			}
			m := t.index.next(u.id, e.number)
			if at, known := slices.BinarySearchFunc(pending, m.number, byNumber); !known && !m.finished() {
				pending = slices.Insert(pending, at, m)
			}
		}
		if len(pending) == 0 {
			return
		}
		e = pending[0].entry
		l.apply(late, e)
	}
}

func (l *laterWork) apply(late *errorgraph.Graph, e *entry) {
	switch op := l.describe(e); {
	case e.kind == core.Moved:
	case e.read != nil:
		e.read.add(late.Check(op.Reads...))
	case e.uncovered:
	case e.void:
		late.Apply(errorgraph.Op{Writes: op.Writes}) // these bytes have a newer taint
	case !late.Apply(op):
		e.void = true
		l.timeline.totals.skipped++
	}
}

// MarkTainted holds the buffer, which keeps it from ending between its bit being set and its taint being stored.
func (l *laterWork) MarkTainted(buffer uint64) bool {
	u := l.met[buffer]
	if !u.allocation.Hold(u.gen) {
		return false
	}
	u.allocation.Tainted.Store(true)
	l.held = append(l.held, u.allocation)
	return true
}
