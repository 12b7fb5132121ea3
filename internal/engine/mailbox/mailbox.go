// Package mailbox is a Proto.Actor mailbox with a turn: a lock that is held while the actor handles a message.
//
// The mailbox's goroutine takes the turn for messages that were posted. A synchronous caller takes the turn itself
// and runs the handler, which costs nanoseconds where a future costs microseconds. So may a sender that finds the actor
// idle, for as much of its message as needs no wait. A visitor takes the turn to ask something of the actor between
// messages, without waiting for its queue.
//
// A handler that has to wait parks: it gives up the turn to visitors, but keeps its place, so that no other message
// is handled until it has finished.
package mailbox

import (
	"sync"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/lockrank"
)

// Hooks let an actor take part in the delivery of its posted messages. They run without the turn, except Refuse,
// which may have it.
type Hooks interface {
	// Accept sees each user message in its sender's goroutine, and returns what to queue, or nil.
	Accept(message any) any
	// Refuse answers an accepted message that the actor will never handle, or whose handler panicked.
	Refuse(message any)
	// Delivered follows each posted message.
	Delivered()
	// StopPosted hears that the actor has been told to stop.
	StopPosted()
}

// Mailbox delivers an actor's messages. A panic in a handler stops the service: the actor is not restarted, since it
// would lose its state.
type Mailbox struct {
	turn   lockrank.Mutex
	shared *core.Shared
	hooks  Hooks // may be nil

	// The turn guards these.
	invoker actor.MessageInvoker
	parked  bool
	resumed chan struct{} // made by whoever first waits for a parked handler
	stopped bool          // the actor has handled Stop
	begun   any           // a message that its sender could not finish, and for which parked is set

	// queued counts the posted messages that have not been handled yet.
	queued atomic.Int32

	mu     sync.Mutex // guards queue and exited, and nothing is taken while it is held
	queue  []letter
	exited bool

	wake, gone chan struct{}
}

// letter is a posted message or, if passed is not nil, a marker whose poster waits for all before it. One with neither
// stands for a message that was begun.
type letter struct {
	message any
	system  bool
	passed  chan struct{}
}

// ErrStopped fails a service whose device or error-graph actor is stopped by someone else.
var ErrStopped = core.Errorf(core.ErrInternal, "one of the service's actors was stopped from outside")

// Spawn starts an actor on the mailbox, with its Hooks if it has them.
func (m *Mailbox) Spawn(system *actor.ActorSystem, shared *core.Shared, rank lockrank.Rank, name string, receiver actor.Actor) *actor.PID {
	m.turn.Rank, m.shared = rank, shared
	m.hooks, _ = receiver.(Hooks)
	m.wake, m.gone = make(chan struct{}, 1), make(chan struct{})
	props := actor.PropsFromProducer(func() actor.Actor { return receiver },
		actor.WithMailbox(func() actor.Mailbox { return m }))
	pid := system.Root.SpawnPrefix(props, "tarn-"+name)
	// A PID keeps the process that it first reaches, unless that is one of Proto.Actor's own and has stopped. Binding
	// it to one of ours means that messages sent after the actor has stopped still get an answer.
	system.ProcessRegistry.Remove(pid)
	system.ProcessRegistry.Add(process{m}, pid.Id)
	system.Root.Send(pid, nil)
	m.CatchUp(core.Cancel{})
	return pid
}

// process is a mailbox as the target of a PID.
type process struct{ box *Mailbox }

func (p process) SendUserMessage(_ *actor.PID, message any)   { p.box.PostUserMessage(message) }
func (p process) SendSystemMessage(_ *actor.PID, message any) { p.box.PostSystemMessage(message) }
func (p process) Stop(*actor.PID)                             { p.box.PostSystemMessage(&actor.Stop{}) }

// RegisterHandlers implements [actor.Mailbox].
func (m *Mailbox) RegisterHandlers(invoker actor.MessageInvoker, _ actor.Dispatcher) {
	m.invoker = invoker
}

// Start implements [actor.Mailbox].
func (m *Mailbox) Start() { go m.run() }

// UserMessageCount returns how many posted messages have not been handled yet.
func (m *Mailbox) UserMessageCount() int { return int(m.queued.Load()) }

// PostUserMessage queues a message for the mailbox's goroutine.
func (m *Mailbox) PostUserMessage(message any) {
	if message != nil && m.hooks != nil {
		message = m.hooks.Accept(message)
	}
	if message != nil && !m.post(letter{message: message}) {
		m.refuse(message)
	}
}

func (m *Mailbox) refuse(message any) {
	if m.hooks != nil {
		m.hooks.Refuse(message)
	}
}

// PostSystemMessage implements [actor.Mailbox].
func (m *Mailbox) PostSystemMessage(message any) {
	if _, stop := message.(*actor.Stop); stop && m.hooks != nil {
		m.hooks.StopPosted()
	}
	if m.post(letter{message: message, system: true}) {
		return
	}
	if _, watch := message.(*actor.Watch); watch {
		// A stopped actor answers a watcher with Terminated, and touches no state to do so.
		m.invoker.InvokeSystemMessage(message)
	}
}

func (m *Mailbox) post(l letter) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.exited {
		return false
	}
	if l.passed == nil {
		m.queued.Add(1)
	}
	m.queue = append(m.queue, l)
	select {
	case m.wake <- struct{}{}:
	default:
	}
	return true
}

func (m *Mailbox) run() {
	defer close(m.gone)
	var letters []letter
	for stopped := false; ; {
		m.mu.Lock()
		letters, m.queue = m.queue, letters[:0]
		m.exited = stopped && len(letters) == 0
		m.mu.Unlock()
		if len(letters) == 0 {
			if stopped {
				return
			}
			<-m.wake
		}
		for _, l := range letters {
			if l.passed != nil {
				close(l.passed)
				continue
			}
			stopped = m.deliver(l)
			if m.hooks != nil {
				m.hooks.Delivered()
			}
		}
		clear(letters)
	}
}

func (m *Mailbox) deliver(l letter) (stopped bool) {
	m.turn.Lock()
	defer m.turn.Unlock()
	defer m.queued.Add(-1)
	// This need not be its own letter: another sender may have posted while it was being begun.
	if begun := m.begun; begun != nil {
		m.begun = nil
		m.unpark()
		if !m.Invoke(begun) {
			m.refuse(begun)
		}
	}
	m.awaitResume(core.Cancel{})
	switch {
	case l.message == nil:
	case l.system:
		if _, restart := l.message.(*actor.Restart); !restart {
			m.Guard(func() { m.invoker.InvokeSystemMessage(l.message) })
		}
		if _, stop := l.message.(*actor.Stop); stop {
			m.stopped = true
		}
	case !m.Invoke(l.message):
		m.refuse(l.message)
	}
	return m.stopped
}

// Invoke passes a message to the actor, and reports whether it was handled. The caller has the turn.
func (m *Mailbox) Invoke(message any) (handled bool) {
	if m.stopped {
		return false
	}
	defer func() {
		if !handled {
			m.shared.Panicked(recover())
		}
	}()
	m.invoker.InvokeUserMessage(message)
	return true
}

// Guard runs a function that touches the actor's state, and treats a panic in it as one in a handler.
func (m *Mailbox) Guard(fn func()) {
	defer func() {
		if cause := recover(); cause != nil {
			m.shared.Panicked(cause)
		}
	}()
	fn()
}

// Stop ends the actor after the messages posted so far, and waits for its goroutine.
func (m *Mailbox) Stop() {
	m.PostSystemMessage(&actor.Stop{})
	<-m.gone
}
