package mailbox

import (
	"runtime"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/lockrank"
)

// Take gets the turn after the messages that were posted before it, and after a parked handler has finished. It
// reports false, without the turn, if c ends first.
func (m *Mailbox) Take(c core.Cancel) bool {
	m.turn.Lock()
	return !m.Behind() || m.takeInOrder(c)
}

func (m *Mailbox) takeInOrder(c core.Cancel) bool {
	if m.queued.Load() > 0 {
		m.turn.Unlock()
		if !m.CatchUp(c) {
			return false
		}
		m.turn.Lock()
	}
	return m.awaitResume(c)
}

// awaitResume is called with the turn. It returns with it once no handler is parked, or without it if c ends.
func (m *Mailbox) awaitResume(c core.Cancel) bool {
	for m.parked {
		if m.resumed == nil {
			m.resumed = make(chan struct{})
		}
		resumed := m.resumed
		m.turn.Unlock()
		if !c.Await(resumed) {
			return false
		}
		m.turn.Lock()
	}
	return true
}

// Interpose gets the turn ahead of the posted messages, and even while a handler is parked.
func (m *Mailbox) Interpose() { m.turn.Lock() }

// TryInterpose is Interpose, unless someone has the turn.
func (m *Mailbox) TryInterpose() bool { return m.turn.TryLock() }

// TakeIfIdle gets the turn for a sender, if no message or handler is ahead of it. Leave or HandOver must follow.
func (m *Mailbox) TakeIfIdle() bool {
	if m.queued.Load() != 0 || !m.turn.TryLock() {
		return false
	}
	if m.Behind() || m.stopped {
		m.turn.Unlock()
		return false
	}
	return true
}

// HandOver gives up the turn in the middle of a message, which the mailbox's goroutine finishes before any other.
func (m *Mailbox) HandOver(message any) {
	m.parked, m.begun = true, message
	m.post(letter{}) // The goroutine is there for as long as the actor has not stopped.
	m.turn.Unlock()
}

// Turn returns the lock, for a visitor that takes those of several actors with [lockrank.LockAll].
func (m *Mailbox) Turn() *lockrank.Mutex { return &m.turn }

// InterposeGently is Interpose for a visitor. It tries for a gap first: a visitor asleep on the lock would have to be
// woken by a busy launcher, at the cost of many allocations.
func (m *Mailbox) InterposeGently() {
	const tries = 200
	for range tries {
		if m.turn.TryLock() {
			return
		}
		runtime.Gosched()
	}
	m.turn.Lock()
}

// Leave gives up the turn.
func (m *Mailbox) Leave() { m.turn.Unlock() }

// Parked reports whether a handler is parked. The caller has the turn.
func (m *Mailbox) Parked() bool { return m.parked && m.begun == nil }

// Behind reports whether a caller that has interposed is ahead of a handler or a message.
func (m *Mailbox) Behind() bool { return m.parked || m.queued.Load() != 0 }

// Drain lets the messages posted so far go first, for a caller that changes how they would be handled.
func (m *Mailbox) Drain() {
	if m.queued.Load() > 0 {
		m.CatchUp(core.Cancel{})
	}
}

// CatchUp waits, without the turn, until the messages posted so far have been handled or c ends.
func (m *Mailbox) CatchUp(c core.Cancel) bool {
	passed := make(chan struct{})
	return !m.post(letter{passed: passed}) || c.Await(passed)
}

// Park runs wait without the turn, in a handler.
func (m *Mailbox) Park(wait func()) {
	m.parked = true
	m.turn.Unlock()
	defer func() {
		m.turn.Lock()
		m.unpark()
	}()
	wait()
}

func (m *Mailbox) unpark() {
	m.parked = false
	if m.resumed != nil {
		close(m.resumed)
		m.resumed = nil
	}
}
