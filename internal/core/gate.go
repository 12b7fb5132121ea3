package core

import "github.com/tarn/tarn/internal/lockrank"

// Gate is a lock that may be held for long, and so one that a caller can give up waiting for.
type Gate struct {
	rank lockrank.Rank
	held chan struct{}
}

// NewGate returns an open gate.
func NewGate(rank lockrank.Rank) Gate { return Gate{rank, make(chan struct{}, 1)} }

// TryEnter takes the lock if it is free.
func (g Gate) TryEnter() bool {
	select {
	case g.held <- struct{}{}:
		lockrank.Acquire(g.rank)
		return true
	default:
		return false
	}
}

// Held reports whether anyone has the lock at this moment.
func (g Gate) Held() bool { return len(g.held) > 0 }

// Enter takes the lock, unless c ends while it waits.
func (g Gate) Enter(c Cancel) error {
	if g.TryEnter() {
		return nil
	}
	lockrank.Acquire(g.rank)
	call, stream := c.Done()
	select {
	case g.held <- struct{}{}:
		return nil
	case <-call:
	case <-stream:
	}
	lockrank.Release(g.rank)
	return c.Err()
}

// Leave gives the lock up.
func (g Gate) Leave() {
	lockrank.Release(g.rank)
	<-g.held
}
