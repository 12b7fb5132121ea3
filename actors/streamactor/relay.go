package streamactor

import (
	"context"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// A server logs its client's batches from one goroutine and waits for them on others, so it needs the two halves of a
// read and of a sync apart. See [core.Relay].

// Of returns the actor of a *tarn.Stream. Package tarn sets it.
var Of func(stream interface{ PID() *actor.PID }) *Actor

// ReturnEmpty gives the device back the empty pages of the stream's service, which unlike a cleanup moves nothing.
func (s *Actor) ReturnEmpty(ctx context.Context) { s.peers.Broker.ReturnEmpty(core.Cancel{Call: ctx}) }

// BeginRead gives a read of b its place in the order. It keeps staging memory until it is passed to EndRead.
func (s *Actor) BeginRead(op *core.Op, b core.Buffer) (r *timeline.Read, err error) {
	op.SetBuffer(core.Read, s.shared, b)
	defer op.Done()
	c := s.untilClosed()
	err = s.call(c, func() (err error) {
		r, err = s.beginRead(c, op)
		return err
	})
	return r, err
}

// EndRead fills data with the bytes of a read.
func (s *Actor) EndRead(r *timeline.Read, data []byte) error {
	return s.receive(s.untilClosed(), r, data)
}

// BeginSync lets the stream's work so far take its turn, which unlike a flush puts it ahead of nobody.
func (s *Actor) BeginSync() timeline.Mark {
	m := s.timeline.FlushLatest(s.work)
	s.peers.Device.Attend(s.untilClosed())
	return m
}

// EndSync waits until that work has finished.
func (s *Actor) EndSync(m timeline.Mark) error {
	return s.peers.Device.AwaitFinished(s.untilClosed(), nil, []timeline.Mark{m})
}
