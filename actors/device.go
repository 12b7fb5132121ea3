package actors

import (
	"context"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn/errorgraph"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/queue"
)

// deviceActor makes every call into the backend, and keeps the log and the budget. It never waits for the GPU with
// its turn: those who need to wait do so in await.
type deviceActor struct {
	box     mailbox
	service *core.Service
	graph   *graphActor
	// reclaim returns what memory it can to a device that is full. It needs no turn to be held.
	reclaim func(context.Context)
	// progress is the backend's signal, or nil. poller has room for the one waiter that polls for all.
	progress <-chan struct{}
	poller   chan struct{}

	// Under the turn.
	queue      *queue.Queue
	result     error // of the message in hand
	flushDelay time.Duration
	timer      *time.Timer
	armed      bool
}

// step is the device actor's general message. It may return queue.ErrBlocked, to be tried again.
type step interface {
	run(*queue.Queue) error
}

type stepFunc func(*queue.Queue) error

func (f stepFunc) run(q *queue.Queue) error { return f(q) }

func (d *deviceActor) Receive(ctx actor.Context) {
	switch message := ctx.Message().(type) {
	case *work: // these three are steps too, but are quicker to find by their own types
		d.result = message.run(d.queue)
	case *waiter:
		d.result = message.run(d.queue)
	case *transfer:
		d.result = message.run(d.queue)
	case step:
		d.result = message.run(d.queue)
	case *actor.Stopping:
		d.box.crashed(errStopped)
		return
	default:
		return
	}
	// Work that nobody flushes must still start, and a retired page must go though nobody waits for it.
	if !d.armed && d.flushDelay > 0 && d.queue.Unattended() {
		d.armed = true
		d.timer.Reset(d.flushDelay)
	}
}

func (d *deviceActor) tick() {
	d.do(func(q *queue.Queue) {
		if d.armed = false; d.service.Err() == nil {
			q.Flush()
			q.Poll()
		} else {
			d.flushDelay = 0
		}
	})
}

// try runs a step once.
func (d *deviceActor) try(s step) error {
	d.box.turn.Lock()
	defer d.box.turn.Unlock()
	if !d.box.invoke(s) {
		// After a panic the backend's state is unknown, so nobody may go on waiting for it.
		d.queue.Abandon()
		return d.service.Err()
	}
	return d.result
}

// do runs a task that needs no answer, or whose caller checks the service afterwards.
func (d *deviceActor) do(task func(*queue.Queue)) {
	_ = d.try(stepFunc(func(q *queue.Queue) error { task(q); return nil }))
}

// call runs a step once, unless the service has failed.
func (d *deviceActor) call(task stepFunc) error {
	return d.try(stepFunc(func(q *queue.Queue) error {
		if err := d.service.Err(); err != nil {
			return err
		}
		return task(q)
	}))
}

// The device actor is the pools' core.Supply.

func (d *deviceActor) NewPage(size int64, backing core.Backing) (page *core.Page, err error) {
	err = d.call(func(q *queue.Queue) (err error) {
		page, err = q.NewPage(size, backing)
		return err
	})
	return page, err
}

func (d *deviceActor) Retire(page *core.Page) {
	// After a failure the page stays on the ledger, and goes when the service closes.
	_ = d.call(func(q *queue.Queue) error { q.Retire(page); return nil })
}

func (d *deviceActor) Move(moves []core.Move) error {
	return d.call(func(q *queue.Queue) error { return q.Move(moves) })
}

func (d *deviceActor) Forget(a *core.Allocation) {
	d.graph.do(func(g *errorgraph.Graph) {
		g.Forget(a.ID)
		a.Tainted.Store(false)
	})
}

func (d *deviceActor) Renew(a *core.Allocation) { d.do(func(q *queue.Queue) { q.Renew(a) }) }

func (d *deviceActor) reserved() (owned, retiring int64) {
	d.do(func(q *queue.Queue) { owned, retiring = q.Reserved() })
	return owned, retiring
}
