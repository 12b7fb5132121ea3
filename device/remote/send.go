package remote

import (
	"github.com/tarn/tarn/internal/wire"
)

// outgoing is a batch, or a request with the function that takes its reply. With neither, it ends the session.
type outgoing struct {
	batch    *batch
	request  *wire.Request
	answered func(*wire.Reply) error
}

// enqueue never waits. tarn bounds its unfinished batches, and they stay in its own memory until they are sent.
func (b *Backend) enqueue(o outgoing) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err == nil {
		b.queue = append(b.queue, o)
		signal(b.queued)
	}
}

// tell makes a request that a server in good order never refuses.
func (b *Backend) tell(request *wire.Request) {
	b.enqueue(outgoing{request: request, answered: func(reply *wire.Reply) error { return reply.GetError().Err() }})
}

// ask waits for the reply to a request, which it hands to send.
func (b *Backend) ask(request *wire.Request, send func(outgoing)) (*wire.Reply, error) {
	replies := make(chan *wire.Reply, 1)
	send(outgoing{request: request, answered: func(reply *wire.Reply) error {
		replies <- reply
		return nil
	}})
	select {
	case reply := <-replies:
		return reply, reply.GetError().Err()
	case <-b.ended:
		return nil, b.lose(nil)
	}
}

// sender is the state of the one goroutine that sends.
type sender struct {
	*Backend
	lastID uint64
	encoder
}

func (s *sender) run() {
	var taken []outgoing
	for {
		select {
		case <-s.queued:
		case <-s.ended:
			return
		}
		s.mu.Lock()
		taken, s.queue = s.queue, taken[:0]
		s.mu.Unlock()
		for _, o := range taken {
			switch {
			case o.batch != nil:
				s.sendBatch(o.batch)
			case o.request != nil:
				s.send(o)
			default:
				_ = s.call.CloseSend() // it never fails
				return
			}
		}
		clear(taken)
	}
}

// send waits while the server has no room. It has copied the request when it returns.
func (s *sender) send(o outgoing) {
	s.lastID++
	o.request.Id = s.lastID
	if o.answered != nil {
		s.mu.Lock()
		s.awaited[s.lastID] = o.answered
		s.mu.Unlock()
	}
	_ = s.call.SendMsg(o.request) // a failure ends the call, and the receiver then learns why
}
