package actors

import (
	"context"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn/internal/core"
)

// mailbox is a Proto.Actor mailbox with a turn: a lock that is held while the actor handles a message.
//
// Its goroutine takes the turn for messages that were posted. A synchronous caller takes the turn itself and invokes
// the actor directly, which costs nanoseconds where a future costs microseconds. A visitor takes the turn to touch
// the actor's state between messages, without waiting for its queue.
//
// A handler that has to wait parks: it gives up the turn to visitors, but keeps its place, so that no other message
// is handled until it has finished.
type mailbox struct {
	turn sync.Mutex

	// Under the turn.
	invoker actor.MessageInvoker
	parked  bool
	resumed chan struct{} // made by whoever first waits for a parked handler
	stopped bool          // the actor has handled Stop

	// queued counts the posted messages that have not been handled yet.
	queued atomic.Int32

	mu     sync.Mutex
	queue  []letter
	exited bool

	wake, gone chan struct{}

	// admit sees each user message in its sender's goroutine, and returns what to queue, or nil.
	admit func(message any) any
	// refuse answers a user message that the actor will never handle.
	refuse func(message any)
	// crashed is told of a panic in a handler. The actor is not restarted, since it would lose its state.
	crashed func(error)
}

// letter is a posted message or, if passed is not nil, a marker whose poster waits for all before it.
type letter struct {
	message any
	system  bool
	passed  chan struct{}
}

func (m *mailbox) spawn(system *actor.ActorSystem, name string, receiver actor.Actor) *actor.PID {
	m.wake, m.gone = make(chan struct{}, 1), make(chan struct{})
	props := actor.PropsFromProducer(func() actor.Actor { return receiver },
		actor.WithMailbox(func() actor.Mailbox { return m }))
	pid := system.Root.SpawnPrefix(props, "tarn-"+name)
	// A PID keeps the process that it first reaches, unless that is one of Proto.Actor's own and has stopped. Binding
	// it to one of ours means that messages sent after the actor has stopped still get an answer.
	system.ProcessRegistry.Remove(pid)
	system.ProcessRegistry.Add(process{m}, pid.Id)
	system.Root.Send(pid, nil)
	m.catchUp(nil)
	return pid
}

// process is a mailbox as the target of a PID.
type process struct{ box *mailbox }

func (p process) SendUserMessage(_ *actor.PID, message any)   { p.box.PostUserMessage(message) }
func (p process) SendSystemMessage(_ *actor.PID, message any) { p.box.PostSystemMessage(message) }
func (p process) Stop(*actor.PID)                             { p.box.PostSystemMessage(&actor.Stop{}) }

func (m *mailbox) RegisterHandlers(invoker actor.MessageInvoker, _ actor.Dispatcher) {
	m.invoker = invoker
}
func (m *mailbox) Start()                { go m.run() }
func (m *mailbox) UserMessageCount() int { return int(m.queued.Load()) }

func (m *mailbox) PostUserMessage(message any) {
	if message == nil || m.admit == nil {
		return
	}
	if message = m.admit(message); message != nil && !m.post(letter{message: message}) {
		m.refuse(message)
	}
}

func (m *mailbox) PostSystemMessage(message any) {
	if m.post(letter{message: message, system: true}) {
		return
	}
	if _, watch := message.(*actor.Watch); watch {
		// A stopped actor answers a watcher with Terminated, and touches no state to do so.
		m.invoker.InvokeSystemMessage(message)
	}
}

func (m *mailbox) post(l letter) bool {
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

func (m *mailbox) run() {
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
			} else {
				stopped = m.deliver(l)
			}
		}
		clear(letters)
	}
}

func (m *mailbox) deliver(l letter) (stopped bool) {
	for m.turn.Lock(); m.parked; m.turn.Lock() {
		<-m.yield()
	}
	defer m.turn.Unlock()
	defer m.queued.Add(-1)
	switch {
	case l.system:
		if _, restart := l.message.(*actor.Restart); !restart {
			m.guard(func() { m.invoker.InvokeSystemMessage(l.message) })
		}
		if _, stop := l.message.(*actor.Stop); stop {
			m.stopped = true
		}
	case !m.invoke(l.message):
		m.refuse(l.message)
	}
	return m.stopped
}

// yield gives up the turn, and returns a channel that is closed when the parked handler resumes.
func (m *mailbox) yield() <-chan struct{} {
	defer m.turn.Unlock()
	if m.resumed == nil {
		m.resumed = make(chan struct{})
	}
	return m.resumed
}

// take gets the turn for a caller, after the messages that were posted before it. It gives up if cancel is closed.
func (m *mailbox) take(cancel <-chan struct{}) bool {
	m.turn.Lock()
	return !m.behind() || m.takeInOrder(cancel)
}

// behind reports whether something must go before a caller that has just got the turn.
func (m *mailbox) behind() bool { return m.parked || m.queued.Load() != 0 }

func (m *mailbox) takeInOrder(cancel <-chan struct{}) bool {
	if m.queued.Load() > 0 {
		m.turn.Unlock()
		if !m.catchUp(cancel) {
			return false
		}
		m.turn.Lock()
	}
	for m.parked {
		select {
		case <-m.yield():
			m.turn.Lock()
		case <-cancel:
			return false
		}
	}
	return true
}

// slipIn gets the turn for a visitor. It tries for a gap first: a visitor asleep on the lock would have to be woken
// by a busy launcher, at the cost of many allocations.
func (m *mailbox) slipIn(how patience) bool {
	const tries = 200
	for try := 0; !m.turn.TryLock(); try++ {
		if how == skipIfBusy {
			return false
		}
		if try == tries {
			m.turn.Lock()
			break
		}
		runtime.Gosched()
	}
	return true
}

// drain lets the messages posted so far go first, for a caller that changes how they would be handled.
func (m *mailbox) drain() {
	if m.queued.Load() > 0 {
		m.catchUp(nil)
	}
}

// catchUp waits, without the turn, until the messages posted so far have been handled.
func (m *mailbox) catchUp(cancel <-chan struct{}) bool {
	passed := make(chan struct{})
	if !m.post(letter{passed: passed}) {
		return true
	}
	select {
	case <-passed:
		return true
	case <-cancel:
		return false
	}
}

// invoke passes a message to the actor, and reports whether it was handled. The caller has the turn.
func (m *mailbox) invoke(message any) (handled bool) {
	if m.stopped {
		return false
	}
	defer func() {
		if !handled {
			m.crash(recover())
		}
	}()
	m.invoker.InvokeUserMessage(message)
	return true
}

// guard runs a function that touches the actor's state, and treats a panic in it as one in a handler.
func (m *mailbox) guard(fn func()) {
	defer func() {
		if cause := recover(); cause != nil {
			m.crash(cause)
		}
	}()
	fn()
}

func (m *mailbox) crash(cause any) {
	m.crashed(core.Errorf(core.ErrInternal, "the service has stopped after a panic: %v\n%s", cause, debug.Stack()))
}

// park runs wait without the turn, in a handler.
func (m *mailbox) park(wait func()) {
	m.parked = true
	m.turn.Unlock()
	defer func() {
		m.turn.Lock()
		if m.parked = false; m.resumed != nil {
			close(m.resumed)
			m.resumed = nil
		}
	}()
	wait()
}

// stop ends the actor after the messages posted so far, and waits for its goroutine.
func (m *mailbox) stop() {
	m.post(letter{message: &actor.Stop{}, system: true})
	<-m.gone
}

// background is the context of the calls that take none.
var background = context.Background()
