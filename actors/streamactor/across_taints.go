package streamactor

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/tarn/tarn/errorgraph"
	"github.com/tarn/tarn/internal/core"
)

// deliverTainted passes on the next len(data) bytes, whose read has failed. A read gives no bytes if any is tainted,
// and names only the first range of each failure, so what lies between those is read again.
func (x *crossing) deliverTainted(data []byte, outcome error) error {
	if err := x.cancel.Err(); err != nil {
		return err
	}
	tainted, ok := errors.AsType[*errorgraph.Error](outcome)
	if !ok {
		return outcome
	}
	start := x.done
	upTo := func(offset int64) []byte {
		return data[x.done-start : min(max(offset-x.src.Offset, x.done)-start, int64(len(data)))]
	}
	slices.SortFunc(tainted.Failures, func(a, b errorgraph.Failure) int { return cmp.Compare(a.Start, b.Start) })
	for _, f := range tainted.Failures {
		if err := x.readAgain(upTo(f.Start)); err != nil {
			return err
		}
		if size := int64(len(upTo(f.End))); size > 0 {
			x.taints.add(f, part(x.dst, x.done, size))
			x.done += size
		}
	}
	// The cause of an abort can be a TaintError too, about other bytes.
	if x.done == start {
		return outcome
	}
	// Halving keeps a failure with many ranges from having all the rest searched again for each of them.
	rest := data[x.done-start:]
	if err := x.readAgain(rest[:len(rest)/2]); err != nil {
		return err
	}
	return x.readAgain(rest[len(rest)/2:])
}

func (x *crossing) readAgain(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	r, err := x.beginRead(x.done, len(data))
	if err == nil {
		err = x.from.receive(x.cancel, r, data)
	}
	return x.deliver(data, err)
}

// carriedTaints has one rejected operation for each of the source's failures, so that each stays one failure however
// many pieces it spans.
type carriedTaints struct {
	ops       []*core.Op
	byFailure map[uint64]*core.Op
}

func (t *carriedTaints) add(f errorgraph.Failure, on core.Access) {
	op := t.byFailure[f.ID]
	if op == nil {
		if t.byFailure == nil {
			t.byFailure = map[uint64]*core.Op{}
		}
		op = &core.Op{Kind: core.Copy, Err: carry(f)}
		t.byFailure[f.ID], t.ops = op, append(t.ops, op)
	}
	op.Accesses = append(op.Accesses, on)
}

// carriedError is the cause of a taint that came from another service. It wraps what a read there would have said.
type carriedError struct{ origin *errorgraph.Error }

// carry keeps only the service in which a failure began, or a buffer that goes to and fro would grow an endless error.
func carry(f errorgraph.Failure) error {
	if carried, ok := f.Cause.(*carriedError); ok { //nolint:errorlint // a cause that only wraps one has more to say
		return carried
	}
	return &carriedError{&errorgraph.Error{Failures: []errorgraph.Failure{f}}}
}

func (e *carriedError) Error() string {
	path := strings.TrimPrefix(e.origin.Error(), "tarn: ")
	return "tarn: its source was tainted in another service, where " + strings.ReplaceAll(path, "\n", "\n  ")
}

func (e *carriedError) Unwrap() error { return e.origin }
