//go:build !invariants

package lockrank

import "sync"

// Checked is set in a build that checks the order.
const Checked = false

// Mutex is a mutex with a rank.
type Mutex struct {
	sync.Mutex
	Rank Rank
}

// Acquire notes that the caller is about to wait for a lock that is no [Mutex].
func Acquire(Rank) {}

// Release undoes Acquire.
func Release(Rank) {}

func mayHoldUpTo(Rank, string) {}

// LockAll takes mutexes of one rank. Every caller must list those that it shares with another in the same order.
func LockAll(all []*Mutex) (unlock func()) {
	for _, m := range all {
		m.Lock()
	}
	return func() {
		for _, m := range all {
			m.Unlock()
		}
	}
}
