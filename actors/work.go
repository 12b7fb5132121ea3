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

func (s *stream) writeLarge(op *core.Op, data []byte) (err error) {
	d, t := s.service.device, new(queue.Transfer)
	s.box.park(func() {
		if err = d.await(background, stepFunc(func(q *queue.Queue) error { return q.Begin(op, t) })); err == nil {
			err = d.pump(background, t, (*queue.Queue).Send, func(room []byte) { data = data[copy(room, data):] })
		}
	})
	return err
}

// pump runs a transfer to its end, copying each chunk without any turn.
func (d *deviceActor) pump(ctx context.Context, t *queue.Transfer,
	next func(*queue.Queue, *queue.Transfer) ([]byte, error), use func([]byte)) error {
	var chunk []byte
	advance := stepFunc(func(q *queue.Queue) (err error) {
		chunk, err = next(q, t)
		return err
	})
	for {
		err := d.await(ctx, advance)
		if err == nil && chunk != nil {
			use(chunk)
			if err = ctx.Err(); err == nil {
				continue
			}
		}
		if err != nil {
			d.do(func(q *queue.Queue) { q.End(t) })
		}
		return err
	}
}

func (s *stream) Read(ctx context.Context, op *core.Op, data []byte, done func(error)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var finish func() error
	err := s.call(ctx, func() (err error) {
		if finish, err = s.startRead(ctx, op, data); err == nil && done != nil {
			s.service.readers.Go(func() { done(finish()) })
		}
		return err
	})
	if err != nil || done != nil {
		return err
	}
	// The read has its place, and must not keep a released buffer's memory while it waits.
	op.Done()
	return finish()
}

// startRead gives a read or a sync its place in the log. The function that it returns must be called, without the
// turn, to wait for the outcome.
func (s *stream) startRead(ctx context.Context, op *core.Op, data []byte) (finish func() error, err error) {
	if err := s.immediate(op); err != nil {
		return nil, err
	}
	d, t := s.service.device, new(queue.Transfer)
	if op.Kind == core.Check {
		return func() error {
			return d.await(ctx, stepFunc(func(q *queue.Queue) error {
				if err := q.Reached(t.Fence); err != nil {
					return err
				}
				return t.Err()
			}))
		}, s.log(ctx, stepFunc(func(q *queue.Queue) error { return q.Check(op, &t.Ticket) }))
	}
	return func() error {
		return d.pump(ctx, t, (*queue.Queue).Receive, func(chunk []byte) { data = data[copy(data, chunk):] })
	}, s.log(ctx, stepFunc(func(q *queue.Queue) error { return q.Begin(op, t) }))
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
		q.Flush()
		return s.service.shared.Err()
	})
}
