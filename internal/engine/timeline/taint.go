package timeline

import (
	"cmp"
	"errors"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/errorgraph"
	"github.com/tarn/tarn/internal/core"
)

// Taints is the error graph. Taints follow an operation when it is logged, so the graph sees the logical order.
type Taints interface {
	// Apply and Fail are those of errorgraph.Graph, for an operation with these accesses.
	Apply(op errorgraph.Op, accesses []core.Access) (run bool)
	Fail(op errorgraph.Op, accesses []core.Access, cause error)
	// FailLate takes in the failure of an operation that has since been followed by others.
	FailLate(op errorgraph.Op, cause error, later LaterWork)
	Check(spans []errorgraph.Span) []errorgraph.Failure
}

// LaterWork is all that was logged after a failed operation.
type LaterWork interface {
	// Replay applies it to a graph that holds only that failure.
	Replay(late *errorgraph.Graph)
	// MarkTainted sets the Tainted bit of a buffer that was met on the way, unless the buffer has ended.
	MarkTainted(buffer uint64) (exists bool)
}

func newGraphOp(s *Stream, kind core.OpKind, program *core.Program) errorgraph.Op {
	op := errorgraph.Op{Name: kind.String(), Stream: s.table.Stream}
	if program != nil {
		op.Name = "kernel " + strconv.Quote(program.Name)
	}
	if kind == core.Copy {
		op.Flow = errorgraph.Bytewise
	}
	return op
}

func addSpan(op *errorgraph.Op, span errorgraph.Span, direction core.Direction) {
	if direction&core.Reads != 0 {
		op.Reads = append(op.Reads, span)
	}
	if direction&core.Writes != 0 {
		op.Writes = append(op.Writes, span)
	}
}

func describe(s *Stream, op *core.Op) errorgraph.Op {
	described := newGraphOp(s, op.Kind, op.Program)
	for _, access := range op.Accesses {
		if a := access.Allocation; a != nil {
			span := errorgraph.Span{Buffer: a.ID, Label: a.Label, Start: access.Offset, End: access.Offset + access.Size}
			addSpan(&described, span, access.Direction)
		}
	}
	return described
}

func mayBeTainted(op *core.Op) bool {
	for i := range op.Accesses {
		if a := op.Accesses[i].Allocation; a != nil && a.Tainted.Load() {
			return true
		}
	}
	return false
}

// follow passes taints through an operation, and reports whether it should run. With none, it sends no message.
func (t *Timeline) follow(s *Stream, op *core.Op) (run bool) {
	if !mayBeTainted(op) || t.taints.Apply(describe(s, op), op.Accesses) {
		return true
	}
	t.totals.skipped++
	return false
}

func (t *Timeline) noteFailure(op errorgraph.Op, cause error) {
	t.totals.failed++
	t.shared.Log.Warn().Err(cause).Str("op", op.Name).Str("stream", op.Stream).Msg("operation failed")
}

// known returns the failures now known in what op reads.
func (t *Timeline) known(s *Stream, op *core.Op) []errorgraph.Failure {
	if !mayBeTainted(op) {
		return nil
	}
	return t.taints.Check(describe(s, op).Reads)
}

func taintError(failures []errorgraph.Failure) error {
	if len(failures) == 0 {
		return nil
	}
	return &errorgraph.Error{Failures: failures}
}

// Tainted returns the failures now known in what op reads, as an error.
func (t *Timeline) Tainted(s *Stream, op *core.Op) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return taintError(t.known(s, op))
}

// failCommands takes in the failures that the backend reports.
func (t *Timeline) failCommands(failures []device.Failure) {
	for _, f := range failures {
		l := &t.lanes[f.Lane]
		b := l.batches[f.Fence-l.finished-1]
		if f.Index > 0 || b.staging.Uniform == 0 {
			e := b.entries[sort.SearchInts(b.ends, f.Index+1)]
			if e.kind == core.Launch && b.commands[f.Index].Op != device.Launch {
				e.missedArguments(f.Err)
			}
			t.failInOrder(e, f.Err)
			continue
		}
		// The first command brings in the uniforms of the whole batch.
		for _, e := range b.entries {
			if e.runs && e.staging.Uniform > 0 {
				e.missedArguments(f.Err)
				t.fail(e, f.Err)
			}
		}
	}
}

// missedArguments takes in that a copy failed which a launch relies on. The launch then runs on whatever was in staging,
// and where no taint hides its outputs, they could show another account's bytes.
func (e *entry) missedArguments(cause error) {
	if e.relay != nil {
		e.relay.Corrupted(cause)
	}
}

// failInOrder is fail, put off for a launch until nothing that it needs on another lane can still fail. The launch may
// have failed only because it ran on what that left unwritten, and must not then take the blame.
func (t *Timeline) failInOrder(e *entry, cause error) {
	b := e.batch
	upTo := b.lane.batches[:b.fence-b.lane.finished]
	if e.kind == core.Launch && slices.ContainsFunc(upTo, func(b *Batch) bool { return len(b.failures) > 0 || t.needsUnfinished(b) }) {
		b.failures = append(b.failures, failure{e, cause})
		return
	}
	t.fail(e, cause)
}

type failure struct {
	entry *entry
	cause error
}

// fail taints the outputs of an entry, and follows them through everything logged after it. Whatever has met those
// bytes since needs the entry, and so is still in the log.
func (t *Timeline) fail(e *entry, cause error) {
	switch relay := e.relay; {
	case e.void: // it ran on another failure's bytes, or two of its commands failed
	case e.vital:
		t.shared.Fail(Lost(cause))
	case e.read != nil:
		e.read.err = core.Errorf(cause, "the copy for a read failed; the buffer is unharmed")
	case e.stream.helper:
		e.stream.failure = cmp.Or(e.stream.failure, cause)
	case e.move != nil && !e.move.committed:
		e.move.err = cause
	case relay != nil && e.move != nil:
		relay.Corrupted(cause)
	case relay != nil:
		e.void = true
		t.totals.failed++
		relay.Failed(e.tag, cause)
	default:
		e.void = true
		later := &laterWork{timeline: t, failed: e, met: map[uint64]*use{}}
		op := later.describe(e, usesThatMatter(e, nil))
		t.noteFailure(op, cause)
		t.taints.FailLate(op, cause, later)
		for _, a := range later.held {
			a.Drop()
		}
	}
}

// Lost returns the error of a service whose device is lost for a cause.
func Lost(cause error) error {
	if !errors.Is(cause, device.ErrLost) {
		cause = errors.Join(device.ErrLost, cause)
	}
	return &lostError{cause}
}

type lostError struct{ cause error }

func (e *lostError) Error() string { return "tarn: " + strings.TrimPrefix(e.cause.Error(), "tarn: ") }
func (e *lostError) Unwrap() error { return e.cause }
