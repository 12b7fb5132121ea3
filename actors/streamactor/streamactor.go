// Package streamactor is the stream actor, which owns one stream's pools and capture. A method call takes the actor's
// turn and runs its handler; a message runs the same handler on the mailbox's goroutine.
//
// The turn is never held across a driver call or a wait for the GPU: a handler parks for those.
//
// It connects tarn's own packages: it takes internal types, so no program can use it.
package streamactor

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn/actors/deviceactor"
	"github.com/tarn/tarn/actors/graphactor"
	"github.com/tarn/tarn/dynamic"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/broker"
	"github.com/tarn/tarn/internal/engine/mailbox"
	"github.com/tarn/tarn/internal/engine/plan"
	"github.com/tarn/tarn/internal/engine/timeline"
	"github.com/tarn/tarn/internal/engine/waiting"
	"github.com/tarn/tarn/internal/lockrank"
	"github.com/tarn/tarn/streams"
)

// Peers is what all of a service's stream actors work with.
type Peers struct {
	Shared  *core.Shared
	System  *actor.ActorSystem
	Device  *deviceactor.Actor
	Graph   *graphactor.Actor
	Broker  *broker.Broker
	Waiters *waiting.Queue
	// Streams returns those that are open or have memory, oldest first.
	Streams func() []*Actor
	// Monitor is nil if nobody listens.
	Monitor Monitor
	// Env lacks its Supply, which each stream fills in.
	Env core.Env
	// Sites is nil unless call sites are kept.
	Sites *core.Sites
	// PublicError turns the errors of package core into those that programs know. It is called without any turn if
	// the error is a [core.NoMemoryError].
	PublicError func(error) error

	// Plan is the plan in use, or nil.
	Plan atomic.Pointer[plan.Run]
	// DryRuns counts those that cover all streams, and Open the streams that have not been closed.
	DryRuns, Open atomic.Int32
}

// Monitor hears of what no report shows. It is called without any turn.
type Monitor interface {
	// Refused hears that a stream's allocation has failed for lack of memory.
	Refused(s *Actor, err error)
	// Waited hears that one has ended its wait for room, with an error unless it was served.
	Waited(s *Actor, took time.Duration, err error)
}

// Config is what a stream is started with.
type Config struct {
	Name     string
	Priority timeline.Priority
	// Account is nil if it has none.
	Account *core.Account
	Layout  dynamic.Layout
}

// Actor is a stream actor. After it closes, it still answers for its pools until they are empty.
type Actor struct {
	box      mailbox.Mailbox
	peers    *Peers
	shared   *core.Shared
	timeline *timeline.Timeline
	table    *core.Table
	work     *timeline.Stream
	priority timeline.Priority
	pid      *actor.PID
	// open ends when the stream is told to close, and ends the waits of its callers. Messages are still handled.
	open    context.Context
	endOpen context.CancelCauseFunc

	// The turn guards these.
	state  *streams.State
	closed error // what every later message is answered with
	// A caller's request is kept here, so that a warm call allocates nothing.
	request core.Request
	zeroing core.Op
	demand  broker.Demand
	// measured is the bytes that the pools had placed when the broker last measured them.
	measured int64
	// postedDryRuns counts the dry runs that messages have begun.
	postedDryRuns int
	// forSender is set while a message is served on its sender's goroutine, where no handler may park.
	forSender bool
	// suspended has the messages that wait for room, oldest first.
	suspended []*suspension
	// retries has an event for each request that waited for its charge, which comes when that has tried again.
	retries []<-chan struct{}

	graphs core.GraphGroup
	// pins has those that have not ended, for an account's stream.
	pins sync.Map
	// aborting is set while an abort waits for the messages before it.
	aborting atomic.Pointer[error]
	epoch    atomic.Pointer[epoch]
	// relocating is held while one of its pages is emptied, or one of its allocations is spilled or restored.
	relocating core.Gate
	activity   broker.Activity
	ended      atomic.Bool  // closed is set
	dryRuns    atomic.Int32 // those of this stream alone
	unanswered atomic.Int32 // posted requests

	_ core.CacheLinePad
}

// Start spawns a stream actor.
func Start(peers *Peers, config Config) (*Actor, error) {
	s := &Actor{peers: peers, shared: peers.Shared, timeline: peers.Device.Timeline, priority: config.Priority}
	s.table = &core.Table{Shared: peers.Shared, Stream: config.Name, Account: config.Account}
	s.work, s.activity.Table, s.relocating = s.timeline.NewStream(s.table, config.Priority), s.table, core.NewGate(lockrank.Relocation)
	s.table.Actor = s
	peers.Broker.Join(s)
	env := peers.Env
	env.Supply = supply{s}
	var err error
	s.state, err = streams.New(s.table, &env, config.Layout)
	if err != nil {
		return nil, err
	}
	s.open, s.endOpen = context.WithCancelCause(context.Background())
	s.epoch.Store(s.newEpoch())
	s.pid = s.box.Spawn(peers.System, s.shared, lockrank.StreamTurn, "stream", s)
	peers.Open.Add(1)
	return s, nil
}

// Receive implements [actor.Actor].
func (s *Actor) Receive(ctx actor.Context) {
	switch message := ctx.Message().(type) {
	case *posted:
		s.serve(message)
	case *suspension:
		s.resume(message)
	case *actor.Stopping:
		s.shut()
	}
}

// PID returns the actor's address.
func (s *Actor) PID() *actor.PID { return s.pid }

// Name returns the stream's name.
func (s *Actor) Name() string { return s.table.Stream }

// Account returns nil if the stream has none.
func (s *Actor) Account() *core.Account { return s.table.Account }

// Priority returns the stream's priority, where 0 is normal.
func (s *Actor) Priority() int8 { return int8(s.priority) - int8(timeline.Normal) }

// refusal returns why the stream handles nothing, or nil. The caller has the turn.
func (s *Actor) refusal() error {
	if err := s.shared.Err(); err != nil {
		return err
	}
	return s.closed
}

// untilClosed is what ends the waits of a method call that has no context.
func (s *Actor) untilClosed() core.Cancel { return core.Cancel{Stream: s.open} }

// call runs a handler for a method call, after the messages that were sent before it.
func (s *Actor) call(c core.Cancel, handler func() error) (err error) {
	if !s.box.Take(c) {
		return c.Err()
	}
	handled := false
	defer func() {
		if !handled {
			s.shared.Panicked(recover())
			err = s.refusal()
		}
		s.box.Leave()
		s.peers.Device.Attend(c)
	}()
	err = s.refusal()
	if err == nil {
		err = handler()
	}
	handled = true
	return err
}

// log runs a step of the timeline, which takes its place there before the stream's next message does.
func (s *Actor) log(c core.Cancel, step func(*timeline.Waiter) error) error {
	err := step(nil)
	if err != nil && timeline.Unfinished(err) {
		if s.forSender {
			return errWouldWait
		}
		wait := s.work.BeginWait("wait to queue", 0)
		s.box.Park(func() { err = s.await(c, step) })
		wait.End(err)
	}
	return err
}

// SetLayout replaces the stream's dynamic pools.
func (s *Actor) SetLayout(layout dynamic.Layout) error {
	c := s.untilClosed()
	return s.call(c, func() error { return s.setLayout(c, layout) })
}

func (s *Actor) setLayout(c core.Cancel, layout dynamic.Layout) error {
	if s.state.Recording() {
		return core.Errorf(core.ErrCapture, "a layout cannot be installed while recording")
	}
	return s.peers.PublicError(s.betweenMoves(c, func() error { return s.state.Install(layout) }))
}

// betweenMoves runs part of a handler while no move holds any of the stream's allocations.
func (s *Actor) betweenMoves(c core.Cancel, part func() error) (err error) {
	s.box.Park(func() { err = s.relocating.Enter(c) })
	if err != nil {
		return err
	}
	defer s.relocating.Leave()
	return part()
}

// Close ends the waits of the stream's callers, and then the stream, after the messages already sent to it.
func (s *Actor) Close() error {
	s.StopPosted()
	err := s.call(core.Cancel{}, func() error { s.shut(); return nil })
	s.Stop()
	if s.shared.Failed(err) {
		return nil // a lost device is no reason why closing should fail
	}
	return err
}

// Stop ends the actor, and waits for its goroutine.
func (s *Actor) Stop() { s.box.Stop() }

// StopPosted implements [mailbox.Hooks].
func (s *Actor) StopPosted() {
	cause := s.shared.Err()
	if cause == nil {
		cause = s.closedError()
	}
	s.endOpen(cause)
}

func (s *Actor) closedError() error {
	return core.Errorf(core.ErrClosed, "stream %q has been closed", s.Name())
}

// shut refuses all later messages. The stream's work goes on, and its buffers live until they are released.
func (s *Actor) shut() {
	if s.closed != nil {
		return
	}
	s.closed = s.closedError()
	s.abandonCapture()
	s.peers.Open.Add(-1)
	s.ended.Store(true)
	// Pages that no other stream would come for go at once. The others wait to be adopted, until the next cleanup.
	s.state.Collect()
	if !s.state.Dynamic().Adaptive() || !s.activity.Large() {
		s.state.Cleanup(core.Explicit)
	}
}

// supply is the rest of the engine as the stream's pools see it.
type supply struct{ s *Actor }

func (u supply) NewLazyPage(size int64) *core.Page {
	p := u.s.peers.Device.Ledger.NewLazyPage(size)
	if p != nil {
		u.s.state.Receive(p)
	}
	return p
}

func (u supply) Clear(p *core.Page, offset, size int64) {
	u.s.timeline.Clear(u.s.work, p, offset, size)
}
func (u supply) Retire(p *core.Page)            { u.s.peers.Device.Ledger.Retire(p) }
func (u supply) OverBudget(more int64) bool     { return u.s.peers.Device.Ledger.OverBudget(more) }
func (u supply) Forget(a *core.Allocation)      { u.s.peers.Graph.Forget(a) }
func (u supply) Renew(a *core.Allocation)       { u.s.timeline.Renew(u.s.work, a) }
func (u supply) Pinned(a *core.Allocation) bool { return u.s.timeline.Pinned(a) }
func (u supply) Unspill(bytes int64)            { u.s.peers.Device.Ledger.Unspill(bytes) }
func (u supply) Busy(a *core.Allocation) bool {
	return u.s.timeline.Busy(u.s.work, a.Page, a.Offset, a.Size)
}
