package timeline

import (
	"cmp"
	"slices"
	"sort"

	"github.com/tarn/tarn/errorgraph"
	"github.com/tarn/tarn/internal/core"
)

// useIndex finds the entries that use a buffer. Most of the log has nothing to do with a failure, and looking at all
// of it for each would hold up every stream. The index is brought up to date only when something fails.
type useIndex struct {
	marks map[uint64][]useMark // by buffer, in the logical order
	size  int
	// last is the number of the newest entry in it.
	last uint64
}

// useMark is one of an entry's uses.
type useMark struct {
	Mark
	index int
}

func (t *Timeline) updateIndex() {
	x := &t.index
	if x.marks == nil || x.size > 8*t.unfinished+batchEntries {
		*x = useIndex{marks: map[uint64][]useMark{}}
	}
	e := t.newest
	for e.older != nil && e.older.number > x.last {
		e = e.older
	}
	for ; e != nil && e.number > x.last; e = e.newer {
		for i := range e.uses {
			if u := &e.uses[i]; u.allocation != nil {
				x.marks[u.id] = append(x.marks[u.id], useMark{e.mark(), i})
			}
		}
		x.last = e.number
		x.size++
	}
}

func byOrder(a, b useMark) int {
	return cmp.Or(cmp.Compare(a.number, b.number), cmp.Compare(a.index, b.index))
}

// splitAfter divides marks, which are in order, into those of entries up to a number and the rest.
func splitAfter(marks []useMark, number uint64) (upTo, rest []useMark) {
	at := sort.Search(len(marks), func(i int) bool { return marks[i].number > number })
	return marks[:at], marks[at:]
}

// next returns a buffer's uses by the first unfinished entry after a number that has any.
func (x *useIndex) next(buffer, after uint64) []useMark {
	_, marks := splitAfter(x.marks[buffer], after)
	at := slices.IndexFunc(marks, func(m useMark) bool { return !m.finished() })
	if at < 0 {
		return nil
	}
	marks, _ = splitAfter(marks[at:], marks[at].number)
	return marks
}

type laterWork struct {
	timeline *Timeline
	failed   *entry
	met      map[uint64]*use
	held     []*core.Allocation
}

func (l *laterWork) describe(e *entry, uses []*use) errorgraph.Op {
	var program *core.Program
	if e.kernel != nil {
		program = e.kernel.Program
	}
	op := newGraphOp(e.stream, e.kind, program)
	for _, u := range uses {
		l.met[u.id] = u
		addSpan(&op, errorgraph.Span{Buffer: u.id, Label: u.label, Start: u.offset, End: u.offset + u.size}, u.direction)
	}
	return op
}

// usesThatMatter returns an entry's uses of buffers. Of a sync's it returns only the tainted ones, since a sync writes
// nothing, and may name every buffer that there is.
func usesThatMatter(e *entry, tainted []useMark) (uses []*use) {
	if e.kind == core.Check {
		for _, m := range tainted {
			uses = append(uses, &e.uses[m.index])
		}
		return uses
	}
	for i := range e.uses {
		if u := &e.uses[i]; u.allocation != nil {
			uses = append(uses, u)
		}
	}
	return uses
}

func (l *laterWork) Replay(late *errorgraph.Graph) {
	t := l.timeline
	t.updateIndex()
	// pending has each tainted buffer's uses by the next entry that has any, in the logical order.
	var pending []useMark
	for e, uses := l.failed, usesThatMatter(l.failed, nil); late.Len() > 0; l.apply(late, e, uses) {
		for _, u := range uses {
			if late.Tainted(u.id) {
				pending = addUses(pending, t.index.next(u.id, e.number))
			}
		}
		if len(pending) == 0 {
			return
		}
		e = pending[0].entry
		var tainted []useMark
		tainted, pending = splitAfter(pending, e.number)
		uses = usesThatMatter(e, tainted)
	}
}

// addUses adds one entry's uses of one buffer, unless they are pending already.
func addUses(pending, marks []useMark) []useMark {
	for _, m := range marks {
		at, known := slices.BinarySearchFunc(pending, m, byOrder)
		if known {
			break
		}
		pending = slices.Insert(pending, at, m)
	}
	return pending
}

func (l *laterWork) apply(late *errorgraph.Graph, e *entry, uses []*use) {
	switch op := l.describe(e, uses); {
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
	if u.allocation.Hold(u.gen) {
		l.held = append(l.held, u.allocation)
	} else if !slices.Contains(l.timeline.seized, buffer) {
		return false
	}
	u.allocation.Tainted.Store(true)
	return true
}
