package streamactor

import (
	"cmp"
	"context"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// epoch is the time from one abort to the next. An abort ends the waits and transfers that were sent in its epoch.
type epoch struct {
	// aborted ends with the abort's cause. So does open, unless the stream's closing ends it first.
	aborted, open       context.Context
	endAborted, endOpen context.CancelCauseFunc
}

func (s *Actor) newEpoch() *epoch {
	e := new(epoch)
	e.aborted, e.endAborted = context.WithCancelCause(context.Background())
	e.open, e.endOpen = context.WithCancelCause(s.open)
	return e
}

func (s *Actor) endEpoch(cause error) {
	e := s.epoch.Swap(s.newEpoch())
	e.endAborted(cause)
	e.endOpen(cause)
}

var errNoCause = core.Errorf(core.ErrInvalid, "Abort needs a cause")

// Abort drops the work that has not reached the device, that of the messages already sent included.
func (s *Actor) Abort(cause error) error {
	if cause == nil {
		return errNoCause
	}
	abort, c := &cause, s.untilClosed()
	s.beginAbort(abort)
	defer s.aborting.CompareAndSwap(abort, nil)
	return s.call(c, func() error { s.endAbort(abort); return nil })
}

// beginAbort does not wait in line, since the work before it is just what must not run. Until endAbort, the operations
// that the stream handles are rejected.
func (s *Actor) beginAbort(cause *error) {
	s.aborting.Store(cause)
	s.endEpoch(*cause)
	if s.open.Err() == nil {
		s.timeline.Abort(s.work, *cause)
		s.peers.Device.AttendLater()
	}
}

// endAbort is the handler of an abort. It drops what was on its way into the queue when that began.
func (s *Actor) endAbort(cause *error) {
	s.aborting.CompareAndSwap(nil, cause) // an abort that began later may have ended first
	s.resumeAborted()
	s.timeline.Abort(s.work, *cause)
	s.aborting.CompareAndSwap(cause, nil)
}

// reject taints the outputs of an operation that an abort has caught. It waits for no room, or the abort would be
// waiting for the work that is running.
func (s *Actor) reject(op *core.Op, cause error) error {
	op.Err = cmp.Or(op.Err, cause)
	s.timeline.Reject(s.work, op)
	return op.Err
}

// ClearTaint forgets the failures that taint the range of an operation.
func (s *Actor) ClearTaint(op *core.Op) error {
	c := s.untilClosed()
	return s.call(c, func() error { return s.clearTaint(c, op) })
}

func (s *Actor) clearTaint(c core.Cancel, op *core.Op) error {
	if err := s.checkUnrecorded(op); err != nil {
		return err
	}
	return s.log(c, func(w *timeline.Waiter) error { return s.timeline.ClearTaint(s.work, op, w) })
}
