package stress

import (
	"context"
	"fmt"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
)

// port is a way to make requests of a stream. It returns their replies in order, once it has them all.
type port func(s *tarn.Stream, requests ...actors.Request) []actors.Reply

// byCalls makes each request through the stream's methods.
func byCalls(s *tarn.Stream, requests ...actors.Request) []actors.Reply {
	replies := make([]actors.Reply, len(requests))
	for i, request := range requests {
		r := &replies[i]
		switch m := request.(type) {
		case *actors.Alloc:
			var options []tarn.AllocOption
			if m.Label != "" {
				options = append(options, tarn.Label(m.Label))
			}
			if m.Spillable {
				options = append(options, tarn.Spillable())
			}
			if m.Zeroed {
				options = append(options, tarn.Zeroed())
			}
			r.Buffer, r.Err = s.Window(m.Mode).Alloc(m.Size, options...)
		case *actors.Upload:
			r.Buffer, r.Err = tarn.Upload(s, m.Data)
		case *actors.Resize:
			r.Buffer, r.Err = s.Resize(m.Buffer, m.Size)
		case *actors.Spill:
			r.Err = s.Spill(m.Buffer)
		case *actors.Prefetch:
			r.Err = s.Prefetch(m.Buffer)
		case *actors.Write:
			r.Err = s.Write(m.Buffer, m.Data)
		case *actors.Copy:
			r.Err = s.Copy(m.Dst, m.Src)
		case *actors.Fill:
			r.Err = s.Fill32(m.Buffer, m.Pattern)
		case *actors.Launch:
			if m.Indirect.Size() > 0 {
				r.Err = s.LaunchIndirect(m.Kernel, m.Indirect, m.Args...)
			} else {
				r.Err = s.Launch(m.Kernel, m.Grid, m.Args...)
			}
		case *actors.Replay:
			r.Err = s.Replay(m.Graph)
		case *actors.Read:
			r.Data, r.Err = s.Read(context.Background(), m.Buffer)
		case *actors.Sync:
			r.Err = s.Sync(context.Background(), m.Buffers...)
		case *actors.Release:
			r.Err = m.Buffer.Release()
		default:
			r.Err = fmt.Errorf("no method stands for %T", request)
		}
	}
	return replies
}

// errand is what a launcher hands to its messenger.
type errand struct {
	to       *actor.PID
	requests []actors.Request
}

// messenger is an actor that sends an errand's requests without waiting between them, alternately one by one and
// as a batch.
type messenger struct {
	done     chan []actors.Reply
	batched  bool
	requests []actors.Request
	replies  []actors.Reply
	missing  int
}

func (m *messenger) Receive(ctx actor.Context) {
	switch message := ctx.Message().(type) {
	case errand:
		m.requests, m.missing = message.requests, len(message.requests)
		m.replies = make([]actors.Reply, m.missing)
		m.batched = !m.batched
		if m.batched {
			ctx.Request(message.to, actors.Batch{Requests: m.requests})
			return
		}
		for _, request := range m.requests {
			ctx.Request(message.to, request)
		}
	case *actors.Reply:
		replies := message.Replies
		if !m.batched {
			replies = []actors.Reply{*message}
		}
		for _, reply := range replies {
			for i, request := range m.requests {
				if request == reply.Request {
					m.replies[i] = reply
					m.missing--
				}
			}
		}
		if m.missing == 0 {
			m.done <- m.replies
		}
	}
}

// byMessages returns a port whose requests come from an actor of its own.
func byMessages(system *actor.ActorSystem) (send port, stop func() error) {
	m := &messenger{done: make(chan []actors.Reply, 1)}
	pid := system.Root.Spawn(actor.PropsFromProducer(func() actor.Actor { return m }))
	return func(s *tarn.Stream, requests ...actors.Request) []actors.Reply {
		system.Root.Send(pid, errand{s.PID(), requests})
		return <-m.done
	}, func() error { return system.Root.StopFuture(pid).Wait() }
}
