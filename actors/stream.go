package actors

import (
	"context"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/streams"
)

// stream is a stream actor. It owns its pools; after it closes it stays on the roster until they are empty.
type stream struct {
	box     mailbox
	service *service
	home    *core.Home
	pid     *actor.PID

	// Under the turn.
	state  *streams.State
	closed error // what every later message is answered with
	// A caller's message is kept here, so that a warm call allocates nothing.
	request core.Request
	work    work
	zeroing core.Op

	dryRuns  atomic.Int32
	madeLazy atomic.Bool  // the dry run in progress has added pages
	requests atomic.Int32 // posted and not yet answered
	standing

	_ core.Gap
}

// task is the message for everything that is neither frequent nor part of the public protocol.
type task struct {
	run func() error
	err error
}

func (s *stream) Receive(ctx actor.Context) {
	switch message := ctx.Message().(type) {
	case *work:
		message.err = s.perform(message)
	case *transfer:
		message.err = s.startRead(message)
	case *task:
		message.err = message.run()
	case *posted:
		s.serve(message)
	case *actor.Stopping:
		s.shut()
	}
}

// refusal returns why the stream handles nothing, or nil. The caller has the turn.
func (s *stream) refusal() error {
	if err := s.service.shared.Err(); err != nil {
		return err
	}
	return s.closed
}

// call runs fn as a message, for a caller without the turn.
func (s *stream) call(ctx context.Context, fn func() error) error {
	message := &task{run: fn}
	return s.ask(ctx, message, &message.err)
}

// ask invokes the actor for a caller without the turn, and returns the answer that it leaves in the message.
func (s *stream) ask(ctx context.Context, message any, answer *error) error {
	if !s.box.take(ctx.Done()) {
		return ctx.Err()
	}
	defer s.box.turn.Unlock()
	if s.refusal() != nil || !s.box.invoke(message) {
		return s.refusal()
	}
	return *answer
}

func (s *stream) PID() *actor.PID  { return s.pid }
func (s *stream) Home() *core.Home { return s.home }

// dry reports whether a call is part of a dry run.
func (s *stream) dry(scope core.Scope) bool {
	return scope != core.AlwaysReal && (s.dryRuns.Load() > 0 || s.service.dryRuns.Load() > 0)
}

func (s *stream) DryRun(change int32) {
	s.box.drain()
	s.dryRuns.Add(change)
	s.afterDryRun()
}

// afterDryRun gives up the empty pages of a dry run that has ended. They may be more than the device can hold, and
// real work must not land in them.
func (s *stream) afterDryRun() {
	if !s.dry(core.AsStream) && s.madeLazy.Swap(false) {
		s.visit(waitForTurn, func() { s.state.Cleanup(core.Explicit) })
	}
}

// visit runs fn between the stream's messages, with what was released collected. Unless it is told to wait, it
// gives up on a stream that is running. The caller has no stream's turn.
func (s *stream) visit(how patience, fn func()) {
	if how == skipIfBusy && s.running() {
		return
	}
	if !s.box.slipIn(how) {
		s.seenRunning()
		return
	}
	defer s.box.turn.Unlock()
	s.box.guard(func() {
		s.state.Collect()
		fn()
	})
}

type patience uint8

const (
	skipIfBusy patience = iota
	waitForTurn
)

func (s *stream) Close() error {
	err := s.call(background, func() error { s.shut(); return nil })
	s.box.stop()
	if s.service.shared.Failed(err) {
		return nil // a lost device is no reason why closing should fail
	}
	return err
}

// shut refuses all later messages. The stream's work goes on, and its buffers live until they are released.
func (s *stream) shut() {
	if s.closed != nil {
		return
	}
	s.closed = core.Errorf(core.ErrClosed, "stream %q has been closed", s.home.Name)
	s.abandon()
	s.service.closing(s)
}
