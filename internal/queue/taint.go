package queue

import (
	"sort"
	"strconv"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/errorgraph"
	"github.com/tarn/tarn/internal/core"
)

// Graph runs a function with the error graph's turn.
type Graph func(func(*errorgraph.Graph))

// entry is one operation in the log. It stays until its batch has finished, because until then the operation may
// still fail, or turn out to depend on one that did. It holds nothing: its allocations may end at any time.
type entry struct {
	kind    core.OpKind
	stream  *core.Home
	program *core.Program
	// The operation's commands end at this index of its batch, and begin where the previous entry's end.
	commands           int
	firstSpan, endSpan int
	ticket             *Ticket
	uniforms           bool // it needs the batch's uniforms
	// void is set once the operation is known to have produced nothing. Its outputs are already tainted.
	void bool
	// vital is set if a failure could not be pinned on any range, and so must end the service.
	vital bool
}

type span struct {
	errorgraph.Span
	allocation *core.Allocation
	gen        uint64
	direction  core.Direction
}

// Ticket collects what goes wrong with a read or a sync until its fence has passed.
type Ticket struct {
	Fence    device.Fence
	failures []errorgraph.Failure
	err      error
}

func (t *Ticket) add(failures []errorgraph.Failure) {
next:
	for _, f := range failures {
		for _, known := range t.failures {
			if known.ID == f.ID {
				continue next
			}
		}
		t.failures = append(t.failures, f)
	}
}

// Err returns what went wrong.
func (t *Ticket) Err() error {
	if len(t.failures) > 0 {
		return &errorgraph.Error{Failures: t.failures}
	}
	return t.err
}

func appendSpans(spans []span, op *core.Op) []span {
	for i := range op.Accesses {
		if access := &op.Accesses[i]; access.Allocation != nil {
			a := access.Allocation
			spans = append(spans, span{})
			s := &spans[len(spans)-1]
			s.Buffer, s.Label, s.Start, s.End = a.ID, a.Label, access.Offset, access.Offset+access.Size
			s.allocation, s.gen, s.direction = a, a.Gen, access.Direction
		}
	}
	return spans
}

// record ends an operation's commands with its entry.
func (q *Queue) record(op *core.Op) *entry {
	b := q.open
	b.entries = append(b.entries, entry{})
	e := &b.entries[len(b.entries)-1]
	e.kind, e.stream, e.program, e.uniforms = op.Kind, op.Stream, op.Program, op.Uniforms > 0
	e.commands, e.firstSpan = len(b.commands), len(b.spans)
	b.spans = appendSpans(b.spans, op)
	e.endSpan = len(b.spans)
	for i := e.firstSpan; i < e.endSpan; i++ {
		b.spans[i].allocation.Used = true
	}
	op.Stream.Cursor, op.After = b.fence, NoFence
	return e
}

func graphOp(kind core.OpKind, stream *core.Home, program *core.Program, spans []span) errorgraph.Op {
	op := errorgraph.Op{Name: kind.String(), Stream: stream.Name}
	if program != nil {
		op.Name = "kernel " + strconv.Quote(program.Name)
	}
	if kind == core.Copy {
		op.Flow = errorgraph.Bytewise
	}
	for _, s := range spans {
		if s.direction&core.Reads != 0 {
			op.Reads = append(op.Reads, s.Span)
		}
		if s.direction&core.Writes != 0 {
			op.Writes = append(op.Writes, s.Span)
		}
	}
	return op
}

func describe(op *core.Op) errorgraph.Op {
	return graphOp(op.Kind, op.Stream, op.Program, appendSpans(nil, op))
}

func suspect(op *core.Op) bool {
	for i := range op.Accesses {
		if a := op.Accesses[i].Allocation; a != nil && a.Tainted.Load() {
			return true
		}
	}
	return false
}

// change applies op to the error graph, and brings each allocation's bit up to date.
func (q *Queue) change(op *core.Op, apply func(*errorgraph.Graph, errorgraph.Op)) {
	described, accesses := describe(op), op.Accesses
	q.graph(func(g *errorgraph.Graph) {
		apply(g, described)
		for _, access := range accesses {
			if a := access.Allocation; a != nil {
				a.Tainted.Store(g.Tainted(a.ID))
			}
		}
	})
}

// follow passes taints through an operation, and reports whether it should run. With none, it sends no message.
func (q *Queue) follow(op *core.Op) bool {
	return !suspect(op) || q.followTaints(op)
}

func (q *Queue) followTaints(op *core.Op) (run bool) {
	q.change(op, func(g *errorgraph.Graph, described errorgraph.Op) { run = g.Apply(described) })
	if !run {
		q.totals.Skipped++
	}
	return run
}

func (q *Queue) fail(op *core.Op, cause error) {
	q.change(op, func(g *errorgraph.Graph, described errorgraph.Op) {
		g.Fail(described, cause)
		q.noteFailure(described, cause)
	})
}

func (q *Queue) noteFailure(op errorgraph.Op, cause error) {
	q.totals.Failed++
	q.log.Warn().Err(cause).Str("op", op.Name).Str("stream", op.Stream).Msg("operation failed")
}

func (q *Queue) check(op *core.Op) []errorgraph.Failure {
	if !suspect(op) {
		return nil
	}
	var failures []errorgraph.Failure
	reads := describe(op).Reads
	q.graph(func(g *errorgraph.Graph) { failures = g.Check(reads...) })
	return failures
}

// Tainted returns the failures now known in what op reads.
func (q *Queue) Tainted(op *core.Op) error { return (&Ticket{failures: q.check(op)}).Err() }

// Check logs a sync. Its ticket's fence follows the stream's work or, if op names buffers, all work so far.
func (q *Queue) Check(op *core.Op, t *Ticket) error {
	if err := q.admit(op); err != nil {
		return err
	}
	if len(op.Accesses) > 0 {
		t.add(q.check(op))
		q.record(op).ticket = t
	}
	t.Fence = op.Stream.Cursor
	q.Flush()
	return nil
}

// Renew clears the taints of an allocation that passes to a new owner without ending, those of failures that are
// still to be found included. The caller holds it.
func (q *Queue) Renew(a *core.Allocation) {
	op := &core.Op{Kind: core.Fill, Stream: a.Home, Accesses: []core.Access{{Allocation: a, Size: a.Size, Direction: core.Writes}}}
	if q.follow(op); !q.Idle() {
		q.record(op).void = true
		q.flushIfFull()
	}
}

// failLate takes in the failures that the backend reports.
func (q *Queue) failLate(failures []device.Failure) {
	for _, f := range failures {
		at := int(f.Fence - q.done - 1)
		b := q.inFlight[at]
		command := f.Index + b.first()
		if command > 0 {
			q.spread(at, sort.Search(len(b.entries), func(i int) bool { return b.entries[i].commands > command }), f.Err)
			continue
		}
		for i := range b.entries {
			if b.entries[i].uniforms {
				q.spread(at, i, f.Err)
			}
		}
	}
}

// spread taints the outputs of a failed entry, and follows them through everything logged after it.
func (q *Queue) spread(batchAt, entryAt int, cause error) {
	b := q.inFlight[batchAt]
	failed := &b.entries[entryAt]
	if failed.void {
		return // it ran on another failure's bytes, or two of its commands failed
	}
	failed.void = true
	if failed.vital {
		q.lose(cause)
		return
	}
	if failed.ticket != nil {
		failed.ticket.err = core.Errorf(cause, "the copy for a read failed; the buffer is unharmed")
		return
	}
	touched := map[uint64]span{}
	view := func(b *batch, e *entry) errorgraph.Op {
		spans := b.spans[e.firstSpan:e.endSpan]
		for _, s := range spans {
			touched[s.Buffer] = s
		}
		return graphOp(e.kind, e.stream, e.program, spans)
	}
	replay := func(late *errorgraph.Graph) {
		from := entryAt + 1
		for _, b := range append(q.inFlight[batchAt:len(q.inFlight):len(q.inFlight)], q.open) {
			for i := from; i < len(b.entries) && late.Len() > 0; i++ {
				if e := &b.entries[i]; e.kind != core.Moved && meets(late, b.spans[e.firstSpan:e.endSpan]) {
					q.replay(late, e, view(b, e))
				}
			}
			from = 0
		}
	}
	// A hold keeps each buffer from ending between its bit being set and its taint being stored.
	var held []*core.Allocation
	exists := func(buffer uint64) bool {
		s := touched[buffer]
		if !s.allocation.Hold(s.gen) {
			return false
		}
		s.allocation.Tainted.Store(true)
		held = append(held, s.allocation)
		return true
	}
	op := view(b, failed)
	q.noteFailure(op, cause)
	q.graph(func(g *errorgraph.Graph) { g.FailLate(op, cause, replay, exists) })
	for _, a := range held {
		a.Drop()
	}
}

// meets reports whether any of the spans' buffers is tainted. Most of the log has nothing to do with a failure, and
// describing it all would hold up every stream.
func meets(g *errorgraph.Graph, spans []span) bool {
	for i := range spans {
		if g.Tainted(spans[i].Buffer) {
			return true
		}
	}
	return false
}

func (q *Queue) replay(late *errorgraph.Graph, e *entry, op errorgraph.Op) {
	switch {
	case e.ticket != nil:
		e.ticket.add(late.Check(op.Reads...))
	case e.void:
		late.Apply(errorgraph.Op{Writes: op.Writes}) // these bytes have a newer taint
	case !late.Apply(op):
		e.void = true
		q.totals.Skipped++
	}
}
