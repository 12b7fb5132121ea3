package streamactor

import (
	"errors"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/staging"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// Do performs a launch, copy or fill, or a write of data. Like every operation it comes checked and holding its
// buffers, and the caller drops those holds afterwards.
func (s *Actor) Do(op *core.Op, data []byte) error {
	c := s.untilClosed()
	return s.call(c, func() error { return s.perform(c, op, data) })
}

func (s *Actor) perform(c core.Cancel, op *core.Op, data []byte) error {
	switch {
	case s.state.Recording():
		return s.record(op)
	case op.Kind == core.Write:
		if op.Err == nil && len(data) > staging.SmallWrite {
			if cause := s.aborting.Load(); cause != nil {
				return s.reject(op, *cause)
			}
			return s.writeLarge(c, op, data)
		}
	case s.dry(op.Scope):
		return op.Err
	}
	return s.log(c, func(w *timeline.Waiter) error {
		if cause := s.aborting.Load(); cause != nil {
			return s.reject(op, *cause)
		}
		return s.timeline.Log(s.work, op, data, w)
	})
}

// Replay queues a graph's operations.
func (s *Actor) Replay(g *core.GraphHandle, scope core.Scope) error {
	c := s.untilClosed()
	return s.call(c, func() error {
		run, err := s.timeline.BeginReplay(g)
		if err != nil && !s.state.Recording() {
			return err
		}
		return s.replay(c, &run, scope)
	})
}

// replay ends the run.
func (s *Actor) replay(c core.Cancel, run *timeline.Replay, scope core.Scope) (err error) {
	switch {
	case s.state.Recording():
		err = core.Errorf(core.ErrCapture, "a replay cannot be recorded")
	case run.Begun() || !s.dry(scope):
		err = s.log(c, func(w *timeline.Waiter) error {
			if cause := s.aborting.Load(); cause != nil {
				run.Aborted = true
				return *cause
			}
			return s.timeline.LogReplay(s.work, run, w)
		})
	}
	if !errors.Is(err, errWouldWait) {
		s.timeline.EndReplay(s.work, run, err)
	}
	return err
}

// Flush submits the stream's work now.
func (s *Actor) Flush() error {
	c := s.untilClosed()
	return s.call(c, func() error { return s.flush(c) })
}

func (s *Actor) flush(c core.Cancel) error { return s.awaitSubmitted(c, s.timeline.Flush(s.work)) }

func (s *Actor) awaitSubmitted(c core.Cancel, m timeline.Mark) error {
	return s.log(c, func(w *timeline.Waiter) error { return s.timeline.Submitted(m, w) })
}

// checkUnrecorded refuses an operation that is bad, or that cannot be recorded while the stream records.
func (s *Actor) checkUnrecorded(op *core.Op) error {
	if s.state.Recording() {
		return core.Errorf(core.ErrCapture, "a %v cannot be recorded: make it before BeginCapture or after EndCapture", op.Kind)
	}
	return op.Err
}
