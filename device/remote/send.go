package remote

import (
	"slices"

	"github.com/tarn/tarn/internal/wire"
)

// outgoing is a request with the function that takes its reply.
type outgoing struct {
	request  *wire.Request
	answered func(*wire.Reply) error
}

// unsent is what waits for the sender. tarn bounds its unfinished batches, and they stay in its own memory until they are sent.
//
// The other requests overtake the batches. tarn destroys only what no unfinished batch uses, and another client may be waiting
// for that memory.
type unsent struct {
	requests []outgoing
	batches  []*batch
	// pagesReturned stands for that request, so that a server cannot make them pile up.
	pagesReturned bool
	closing       bool
}

// queue changes what is unsent, and never waits.
func (b *Backend) queue(change func(*unsent)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err == nil {
		change(&b.unsent)
		signal(b.queued)
	}
}

func (b *Backend) enqueue(o outgoing) {
	b.queue(func(u *unsent) { u.requests = append(u.requests, o) })
}

// tell makes a request that a server in good order never refuses.
func (b *Backend) tell(request *wire.Request) {
	b.enqueue(outgoing{request: request, answered: func(reply *wire.Reply) error { return reply.GetError().Err() }})
}

// begin makes a request whose reply someone waits for.
func (b *Backend) begin(request *wire.Request) <-chan *wire.Reply {
	replies := make(chan *wire.Reply, 1)
	b.enqueue(outgoing{request: request, answered: func(reply *wire.Reply) error {
		replies <- reply
		return nil
	}})
	return replies
}

// ask waits for the reply to a request.
func (b *Backend) ask(request *wire.Request) (*wire.Reply, error) {
	select {
	case reply := <-b.begin(request):
		return reply, reply.GetError().Err()
	case <-b.ended:
		return nil, b.lose(nil)
	}
}

// ask is for the sender itself. It goes on sending requests, since its own may wait for a client that waits for those.
func (s *sender) ask(request *wire.Request) (*wire.Reply, error) {
	for replies := s.begin(request); ; {
		select {
		case <-s.queued:
			s.sendRequests()
		case reply := <-replies:
			return reply, reply.GetError().Err()
		case <-s.ended:
			return nil, s.lose(nil)
		}
	}
}

// sender is the state of the one goroutine that sends.
type sender struct {
	*Backend
	lastID uint64
	encoder
}

func (s *sender) run() {
	for {
		closing := s.sendRequests()
		switch next := s.nextBatch(); {
		case next != nil:
			s.sendBatch(next)
		case closing:
			_ = s.call.CloseSend() // it never fails
			return
		default:
			select {
			case <-s.queued:
			case <-s.ended:
				return
			}
		}
	}
}

// sendRequests reports whether the backend was closing by then.
func (s *sender) sendRequests() (closing bool) {
	s.mu.Lock()
	taken := s.unsent
	s.unsent.requests, s.unsent.pagesReturned = nil, false
	s.mu.Unlock()
	for _, o := range taken.requests {
		s.send(o)
	}
	if taken.pagesReturned {
		s.send(outgoing{request: &wire.Request{Body: &wire.Request_PagesReturned{PagesReturned: &wire.PagesReturned{}}}})
	}
	return taken.closing
}

func (s *sender) nextBatch() (next *batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.unsent.batches) > 0 && s.err == nil {
		next = s.unsent.batches[0]
		s.unsent.batches = slices.Delete(s.unsent.batches, 0, 1)
	}
	return next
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
