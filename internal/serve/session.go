package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors/streamactor"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/wire"
)

const (
	// window bounds the memory of a session's requests that have not been answered, with that of their replies.
	window = 32 << 20
	// Each takes at least leastRoom, which bounds their number, and roomPerCommand for what a failure's text may take.
	leastRoom      = 16 << 10
	roomPerCommand = 2 * maxFailureText

	maxName = 256
)

var errStopping = status.Error(codes.Unavailable, "the server is stopping, and has taken no more requests")

// whyStopping names the device's loss if there is one, since that also makes the server drain.
func (s *server) whyStopping() error {
	if cause := context.Cause(s.lost); cause != nil {
		return status.Error(codes.Unavailable, cause.Error())
	}
	return errStopping
}

// session is one client.
type session struct {
	server *server
	call   grpc.ServerStream
	log    zerolog.Logger
	began  time.Time
	// ctx ends with the session. Its cause is the call's status, or io.EOF for a good one.
	ctx context.Context
	end context.CancelCauseFunc

	account *tarn.Account
	buffers buffers
	kernels kernels
	// keeper is nil unless the client keeps pages.
	keeper *keeper

	room *semaphore.Weighted
	// outbox has a place for every request that fits the window, so nobody waits to fill it.
	outbox chan answer
	// tasks are the goroutines that use the service, but for the reader.
	tasks sync.WaitGroup

	// handling is held by the reader while it handles a request, which it does only until ctx ends. It guards the rest.
	handling sync.Mutex
	lanes    []*lane
	relay    core.Relay
	batches  batches
	args     []tarn.Arg
	op       core.Op
}

// answer is a reply, with the room that its request has in the window.
type answer struct {
	*wire.Reply
	room int64
}

// Session serves a client until either side ends the call.
func (s *server) Session(call wire.Device_SessionServer) error {
	select {
	case s.places <- struct{}{}:
		defer func() { <-s.places }()
	default:
		if s.draining.Err() != nil {
			return s.whyStopping()
		}
		s.Log.Warn().Msg("a client was refused, since the server is full")
		return status.Errorf(codes.ResourceExhausted, "the server has %d clients, which is its limit", MaxClients)
	}
	first, err := s.awaitHello(call)
	if err != nil {
		return err
	}
	c, err := s.open(call, first.GetHello())
	if err != nil {
		return status.Error(codes.Unavailable, err.Error())
	}
	// A client that is gone must lose its memory even while this goroutine is waiting to send to it.
	var closing sync.WaitGroup
	closing.Go(func() {
		<-c.ctx.Done()
		c.close()
	})
	defer closing.Wait()
	defer context.AfterFunc(s.draining, func() { c.endOnceAnswered(s.whyStopping()) })()
	defer context.AfterFunc(s.lost, func() { c.end(s.whyStopping()) })()
	// The reader may be left waiting for a request, which ends when this returns.
	go func() { c.endOnceAnswered(c.read()) }()
	c.end(c.send(&wire.Reply{Id: first.GetId(), Body: &wire.Reply_Welcome{Welcome: s.welcome}}))
	if err := context.Cause(c.ctx); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// receive passes the next request to use. A batch is good only until that returns.
func receive(call grpc.ServerStream, use func(request *wire.Request, size int64) error) error {
	request := new(wire.Request)
	in := wire.Incoming{Message: request}
	defer in.Free()
	switch err := call.RecvMsg(&in); {
	case err != nil:
		return err
	case errors.Is(in.Err, wire.ErrTooManyParts):
		return status.Error(codes.ResourceExhausted, in.Err.Error())
	case in.Err != nil:
		return status.Errorf(codes.InvalidArgument, "a request cannot be decoded: %v", in.Err)
	}
	return use(request, int64(in.Size))
}

func (s *server) awaitHello(call grpc.ServerStream) (*wire.Request, error) {
	var first *wire.Request
	outcome := make(chan error, 1)
	go func() {
		outcome <- receive(call, func(request *wire.Request, _ int64) error {
			first = request
			return nil
		})
	}()
	select {
	case err := <-outcome:
		switch name := first.GetHello().GetName(); {
		case err != nil && !errors.Is(err, io.EOF):
			return nil, err
		case first.GetHello() == nil:
			return nil, status.Error(codes.InvalidArgument, "the first request must be a Hello")
		case len(name) > maxName:
			return nil, status.Errorf(codes.InvalidArgument, "the client's name has %d bytes, and the limit is %d", len(name), maxName)
		}
		return first, nil
	case <-s.draining.Done():
		return nil, s.whyStopping()
	case <-time.After(greetingTime):
		return nil, status.Errorf(codes.DeadlineExceeded, "no Hello came within %v", greetingTime)
	}
}

func (s *server) open(call grpc.ServerStream, hello *wire.Hello) (*session, error) {
	// The number tells apart the clients that give one name.
	name := fmt.Sprintf("%s#%d", cmp.Or(hello.GetName(), "client"), s.opened.Add(1))
	account, err := s.Service.NewAccount(tarn.AccountConfig{Name: name, Limit: s.ClientLimit})
	if err != nil {
		return nil, err
	}
	c := &session{
		server: s, call: call, log: s.Log.With().Str("client", name).Logger(), began: time.Now(), account: account,
		room: semaphore.NewWeighted(window), outbox: make(chan answer, window/leastRoom), lanes: make([]*lane, s.welcome.GetLanes()),
	}
	if err := c.buffers.open(s.Service, account); err != nil {
		return nil, errors.Join(err, account.Close())
	}
	c.kernels.compiling = make(chan struct{}, compilesAtOnce)
	c.ctx, c.end = context.WithCancelCause(call.Context())
	c.relay.Outcomes = outcomes{c}
	streamactor.Of(c.buffers.stream).Account().Relay = &c.relay
	if hello.GetKeepsPages() {
		c.keeper = s.peers.join()
	}
	event := c.log.Info()
	if from, ok := peer.FromContext(c.ctx); ok && from.Addr.Network() == "tcp" {
		event.Stringer("from", from.Addr)
	}
	event.Msg("client connected")
	return c, nil
}

// close gives back the memory first, and only then waits for a compile that is under way.
func (c *session) close() {
	_ = c.account.Close() // it fails only if the service has closed
	c.server.peers.leave(c.keeper)
	// The other clients can have its pages now, and programs outside the server only once they are destroyed.
	patience, stop := context.WithTimeout(context.Background(), time.Second)
	defer stop()
	streamactor.Of(c.buffers.stream).ReturnEmpty(patience)
	c.handling.Lock()
	for _, l := range c.lanes {
		if l != nil {
			close(l.waits)
		}
	}
	c.handling.Unlock()
	c.tasks.Wait()
	c.kernels.releaseAll()
	switch cause := context.Cause(c.ctx); {
	case errors.Is(cause, io.EOF) || errors.Is(cause, errStopping):
		c.log.Info().Msg("client finished")
	case errors.Is(cause, context.Canceled) || status.Code(cause) == codes.Canceled:
		c.log.Warn().Msg("client went away, or its lease ran out")
	default:
		c.log.Warn().Err(cause).Msg("client's session failed")
	}
}

// endOnceAnswered takes the whole window, which it gets when every request has been answered. Since the window serves in
// order of arrival, no other request gets in meanwhile.
func (c *session) endOnceAnswered(cause error) {
	_ = c.room.Acquire(c.ctx, window) // it fails only if the session has ended already
	c.end(cause)
}

// read returns io.EOF after the client's last request.
func (c *session) read() error {
	for {
		if err := receive(c.call, c.admit); err != nil {
			return err
		}
	}
}

// admit handles a request once the window has room for it.
func (c *session) admit(request *wire.Request, size int64) error {
	commands := request.GetBatch().GetCommands()
	room := min(max(size+int64(len(commands))*roomPerCommand+readSize(commands), leastRoom), window)
	if err := c.room.Acquire(c.ctx, room); err != nil {
		return err
	}
	c.handle(request, answer{&wire.Reply{Id: request.GetId()}, room})
	return nil
}

func (c *session) handle(request *wire.Request, a answer) {
	c.handling.Lock()
	defer c.handling.Unlock()
	if c.ctx.Err() != nil {
		return
	}
	switch body := request.GetBody().(type) {
	case *wire.Request_Batch:
		c.logBatch(body.Batch, a)
	case *wire.Request_Create:
		c.tasks.Go(func() { c.reply(a, c.create(body.Create.GetSize(), a.Reply)) })
	case *wire.Request_Destroy:
		c.reply(a, c.destroy(body.Destroy.GetBuffer()))
	case *wire.Request_Compile:
		c.tasks.Go(func() { c.reply(a, c.compile(body.Compile, a.Reply)) })
	case *wire.Request_DestroyKernel:
		c.reply(a, c.kernels.destroy(body.DestroyKernel.GetKernel()))
	case *wire.Request_PagesReturned:
		c.server.peers.answered(c.keeper)
		c.room.Release(a.room)
	case *wire.Request_Hello:
		c.reply(a, core.Errorf(core.ErrInvalid, "a session has only one Hello"))
	default:
		c.reply(a, core.Errorf(core.ErrInvalid, "the request is of no kind that this server knows"))
	}
}

// reply never waits.
func (c *session) reply(a answer, err error) {
	a.Error = wire.EncodeError(err)
	c.outbox <- a
}

// send sends the first reply, and then all others until the session ends.
func (c *session) send(first *wire.Reply) error {
	var wanted, freed <-chan struct{}
	if c.keeper != nil {
		wanted, freed = c.keeper.wanted, c.keeper.freed
	}
	for a := (answer{Reply: first}); c.ctx.Err() == nil; {
		if err := c.call.SendMsg(a.Reply); err != nil {
			return err
		}
		for _, data := range a.GetFinished().GetReads() {
			freeRead(data)
		}
		c.room.Release(a.room)
		select {
		case a = <-c.outbox:
		case <-wanted:
			a = answer{Reply: &wire.Reply{Body: &wire.Reply_PagesWanted{PagesWanted: &wire.PagesWanted{}}}}
		case <-freed:
			a = answer{Reply: &wire.Reply{Body: &wire.Reply_MemoryFreed{MemoryFreed: &wire.MemoryFreed{}}}}
		case <-c.ctx.Done():
		}
	}
	return nil
}
