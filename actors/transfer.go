package actors

import (
	"context"
	"sync"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/bulk"
	"github.com/tarn/tarn/internal/queue"
)

// transfer is the message of a read, a sync or a large write. The device actor gets it again and again: to give it its
// place in the log, and then for each chunk.
type transfer struct {
	queue.Transfer
	ctx  context.Context
	kind core.OpKind
	op   *core.Op // nil once it has its place
	// data is the caller's bytes that are still to be copied, and chunk the staging memory for the next of them.
	data, chunk []byte
	// done, unless nil, gets the outcome from a goroutine of the service's.
	done func(error)
	err  error // of the stream actor's part
}

// smallRead is the most that is copied with the device's turn, which is quicker than taking it again.
const smallRead = 4 << 10

// smallReads recycles the transfers of small reads and of syncs. Nothing points to one that has succeeded.
var smallReads = sync.Pool{New: func() any { return new(transfer) }}

func (t *transfer) run(q *queue.Queue) (err error) {
	switch {
	case t.op != nil && t.kind == core.Check:
		return q.Check(t.op, &t.Ticket)
	case t.op != nil:
		return q.Begin(t.op, &t.Transfer)
	case t.kind == core.Read:
		for t.chunk, err = q.Receive(&t.Transfer); t.chunk != nil && len(t.chunk) <= smallRead; {
			t.data = t.data[copy(t.data, t.chunk):]
			t.chunk, err = q.Receive(&t.Transfer)
		}
	case t.kind == core.Write:
		t.chunk, err = q.Send(&t.Transfer)
	default:
		if err = q.Reached(t.Fence); err == nil {
			err = t.Err()
		}
	}
	return err
}

// finish runs a transfer that has its place to its end, copying each large chunk without any turn.
func (d *deviceActor) finish(t *transfer) error {
	t.op = nil
	for {
		err := d.await(t.ctx, t)
		if err == nil && t.chunk != nil {
			if t.kind == core.Read {
				t.data = t.data[bulk.Copy(t.data, t.chunk):]
			} else {
				t.data = t.data[bulk.Copy(t.chunk, t.data):]
			}
			if err = t.ctx.Err(); err == nil {
				continue
			}
		}
		if err != nil {
			d.do(func(q *queue.Queue) { q.End(&t.Transfer) })
		}
		return err
	}
}

func (s *stream) writeLarge(op *core.Op, data []byte) (err error) {
	d, t := s.service.device, &transfer{ctx: background, kind: core.Write, op: op, data: data}
	s.box.park(func() {
		if err = d.await(background, t); err == nil {
			err = d.finish(t)
		}
	})
	return err
}

func (s *stream) Read(ctx context.Context, op *core.Op, data []byte, done func(error)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	t, _ := smallReads.Get().(*transfer)
	t.ctx, t.kind, t.op, t.data, t.done = ctx, op.Kind, op, data, done
	if err := s.ask(ctx, t, &t.err); err != nil || done != nil {
		return err
	}
	// The read has its place, and must not keep a released buffer's memory while it waits.
	op.Done()
	err := s.service.device.finish(t)
	if err == nil && len(data) <= smallRead {
		*t = transfer{}
		smallReads.Put(t)
	}
	return err
}

// startRead gives a read or a sync its place in the log. Unless it has a done function, the caller must then finish
// it, without the turn.
func (s *stream) startRead(t *transfer) error {
	if err := s.immediate(t.op); err != nil {
		return err
	}
	err := s.log(t.ctx, t)
	if err == nil && t.done != nil {
		s.service.readers.Go(func() { t.done(s.service.device.finish(t)) })
	}
	return err
}
