// Package waiting orders the allocations that wait for room. It allocates nothing itself: it tells each waiter when to
// try again, which is only after a release.
package waiting

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/lockrank"
)

// Queue has the waiters, by priority and then in order of arrival. Only the first may try, so that smaller requests
// behind it cannot take the room that it is collecting. But one that waits for its own account's limit holds up only
// that account's.
type Queue struct {
	shared   *core.Shared
	arrivals atomic.Uint64

	// mu guards the rest, and the waiters in list.
	mu   lockrank.Mutex
	list []*Waiter
	// releases counts the times that the budget may have come to have room.
	releases uint64
	// changed is closed when what Waiters returns has changed, or a release has not been enough. It is nil if nobody has asked.
	changed chan struct{}
	// atLimit is reused for the accounts whose waiters hold up no others.
	atLimit []*core.Account
}

// Request is what a waiter asks for.
type Request struct {
	Stream string
	// Account is nil if the stream has none.
	Account  *core.Account
	Priority int8
	Bytes    int64
	// AtLimit is set if the last try was refused by the account.
	AtLimit bool
}

// Waiter is one allocation's place in the queue.
type Waiter struct {
	Request
	arrival uint64
	turn    chan struct{}
	// trying is set from its being given a turn until its refusal. refused is set once there has been one, and the
	// counts of releases are then those from before that try.
	trying, refused           bool
	releases, accountReleases uint64
	// churning is set if its account refused the last try, and released more during it. That can go on for ever, so its
	// next try holds up no other account's.
	churning bool
}

// New returns an empty queue, which hears of a service's releases.
func New(shared *core.Shared) *Queue {
	q := &Queue{shared: shared}
	q.mu.Rank, shared.WakeWaiters = lockrank.Waiters, q.roomMade
	return q
}

// Arrive fixes a request's order among those of its priority.
func (q *Queue) Arrive() uint64 { return q.arrivals.Add(1) }

// Join adds a waiter, which must Leave.
func (q *Queue) Join(r Request, arrival uint64) *Waiter {
	w := &Waiter{Request: r, arrival: arrival, turn: make(chan struct{}, 1)}
	q.mu.Lock()
	defer q.mu.Unlock()
	at, _ := slices.BinarySearchFunc(q.list, w, func(a, b *Waiter) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.arrival, b.arrival))
	})
	q.list = slices.Insert(q.list, at, w)
	q.shared.Waiting.Store(true)
	// Since it last tried, the first waiter's account may have come to its limit, and it would then hold nobody up.
	if slices.ContainsFunc(q.list[:at], func(ahead *Waiter) bool { return ahead.refused && !ahead.AtLimit && ahead.Account != nil }) {
		q.releases++
	}
	q.announce()
	q.passTurn()
	return w
}

// Turn receives when the waiter should try. It must then Leave, or say that it was Refused.
func (w *Waiter) Turn() <-chan struct{} { return w.turn }

// Refused ends a waiter's turn.
func (q *Queue) Refused(w *Waiter, atLimit bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	// A scheduler that has evicted must hear that it was not enough.
	if w.refused || atLimit != w.AtLimit {
		q.announce()
	}
	w.trying, w.refused, w.AtLimit = false, true, atLimit
	w.churning = atLimit && w.accountReleases != w.Account.Releases.Load()
	q.passTurn()
}

// Overtaken reports whether a waiter that goes first has joined during this one's turn. If so, this one must give back
// what it has got, and say that it was Refused.
func (q *Queue) Overtaken(w *Waiter) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.atLimit = q.atLimit[:0]
	for _, other := range q.list[:slices.Index(q.list, w)] {
		if other.AtLimit {
			q.atLimit = append(q.atLimit, other.Account)
		} else if !slices.Contains(q.atLimit, other.Account) {
			return true
		}
	}
	return slices.Contains(q.atLimit, w.Account)
}

// Leave takes a waiter off the queue.
func (q *Queue) Leave(w *Waiter) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.list = slices.DeleteFunc(q.list, func(other *Waiter) bool { return other == w })
	q.shared.Waiting.Store(len(q.list) > 0)
	q.announce()
	q.passTurn()
}

func (q *Queue) roomMade(account *core.Account, inBudget bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if account != nil {
		account.Releases.Add(1)
	}
	if inBudget {
		q.releases++
	}
	q.passTurn()
}

// passTurn lets the first waiter try that is not behind another, unless nothing has been released since it last did.
func (q *Queue) passTurn() {
	q.atLimit = q.atLimit[:0]
	for _, w := range q.list {
		var accountReleases uint64
		if w.Account != nil {
			accountReleases = w.Account.Releases.Load()
		}
		switch {
		case slices.Contains(q.atLimit, w.Account):
			continue
		case w.trying:
		case w.refused && w.AtLimit && w.accountReleases == accountReleases:
			q.atLimit = append(q.atLimit, w.Account)
			continue
		case !w.refused || w.AtLimit || w.releases != q.releases:
			w.trying, w.releases, w.accountReleases = true, q.releases, accountReleases
			w.turn <- struct{}{}
		}
		if !w.churning {
			return
		}
		q.atLimit = append(q.atLimit, w.Account)
	}
}

func (q *Queue) announce() {
	if q.changed != nil {
		close(q.changed)
		q.changed = nil
	}
}

// Waiters returns the requests in order, and a channel that is closed when they next change.
func (q *Queue) Waiters() ([]Request, <-chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	requests := make([]Request, len(q.list))
	for i, w := range q.list {
		requests[i] = w.Request
	}
	if q.changed == nil {
		q.changed = make(chan struct{})
	}
	return requests, q.changed
}
