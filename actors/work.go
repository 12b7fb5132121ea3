package actors

import (
	"context"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/queue"
)

// work is the message that adds to the device's log without waiting for a result: an operation or a replay.
// The stream actor passes it on to the device actor.
type work struct {
	op     *core.Op
	data   []byte // of a write
	zeroes bool   // op fills a new allocation
	replay queue.Replay
	scope  core.Scope
	err    error
}

func (w *work) run(q *queue.Queue) error {
	switch {
	case w.op == nil:
		return q.Replay(&w.replay)
	case w.op.Kind == core.Write:
		return q.WriteSmall(w.op, w.data)
	case w.zeroes:
		return q.Zero(w.op)
	}
	return q.Enqueue(w.op)
}

func (s *stream) Do(op *core.Op, data []byte) error {
	s.box.take(nil)
	s.work.op, s.work.data, s.work.scope = op, data, op.Scope
	return s.send()
}

func (s *stream) Replay(g *core.Graph, scope core.Scope) error {
	s.box.take(nil)
	s.work.replay, s.work.scope = queue.Replay{Graph: g, Stream: s.home}, scope
	return s.send()
}

// send invokes the actor with the caller's work, and gives up the turn.
func (s *stream) send() (err error) {
	if s.refusal() != nil || !s.box.invoke(&s.work) {
		err = s.refusal()
	} else {
		err = s.work.err
	}
	s.work = work{}
	s.box.turn.Unlock()
	return err
}

func (s *stream) perform(w *work) error {
	switch op := w.op; {
	case op == nil:
		return s.replay(w)
	case s.state.Recording():
		return s.record(op)
	case op.Kind == core.Write:
		if op.Err == nil && len(w.data) > queue.SmallWrite {
			return s.writeLarge(op, w.data)
		}
	case s.dry(w.scope):
		return op.Err
	}
	return s.log(background, w)
}

func (s *stream) replay(w *work) (err error) {
	d := s.service.device
	switch {
	case s.state.Recording():
		err = core.Errorf(core.ErrCapture, "a replay cannot be recorded")
	case s.dry(w.scope):
		err = d.call(func(q *queue.Queue) error { return q.Join(&w.replay) })
	default:
		if err = s.log(background, w); err == nil {
			return nil
		}
	}
	d.do(func(q *queue.Queue) { q.Quit(&w.replay) })
	return err
}

// log runs a step that takes its place in the device's log before the stream's next message does.
func (s *stream) log(ctx context.Context, step step) error {
	err := s.service.device.try(step)
	if blocked(err) {
		s.box.park(func() { err = s.service.device.await(ctx, step) })
	}
	return err
}

// zero fills a new buffer. A dry run does so too: the buffer may outlast it, and a lazy page needs only a note.
func (s *stream) zero(b core.Buffer, r *core.Request) error {
	op := &s.zeroing
	op.SetFill(s.home, b, 0)
	defer op.Done()
	if op.Err != nil {
		return op.Err
	}
	if s.state.Recording() {
		return s.record(op)
	}
	s.work = work{op: op, zeroes: true}
	defer func() { s.work = work{} }()
	if !r.Try {
		return s.log(background, &s.work)
	}
	err := s.service.device.try(&s.work)
	if blocked(err) {
		return core.Errorf(core.ErrBusy, "the device's queue is full")
	}
	return err
}

// immediate refuses an operation that is bad, or that cannot be recorded while the stream records.
func (s *stream) immediate(op *core.Op) error {
	if s.state.Recording() {
		return core.Errorf(core.ErrCapture, "a %v cannot be recorded: make it before BeginCapture or after EndCapture", op.Kind)
	}
	return op.Err
}

func (s *stream) Flush() error { return s.call(background, s.flush) }

func (s *stream) flush() error {
	return s.service.device.call(func(q *queue.Queue) error {
		q.Start()
		return s.service.shared.Err()
	})
}
