//go:build invariants

package lockrank

import (
	"bytes"
	"fmt"
	"math/bits"
	"runtime"
	"sync"
)

// Checked is set in a build that checks the order.
const Checked = true

// Mutex is a mutex with a rank. The goroutine that locks it must unlock it.
type Mutex struct {
	mu   sync.Mutex
	Rank Rank
}

// Lock panics if the caller holds a lock of the same rank or a higher one.
func (m *Mutex) Lock() {
	Acquire(m.Rank)
	m.mu.Lock()
}

// TryLock keeps to the order too, so that the order alone says what may be held together.
func (m *Mutex) TryLock() bool {
	Acquire(m.Rank)
	locked := m.mu.TryLock()
	if !locked {
		Release(m.Rank)
	}
	return locked
}

// Unlock undoes Lock.
func (m *Mutex) Unlock() {
	Release(m.Rank)
	m.mu.Unlock()
}

var (
	mu   sync.Mutex // guards held
	held = map[string]uint32{}
)

// goroutine returns the caller's number, which the runtime tells only at the top of a stack trace.
func goroutine() string {
	var trace [32]byte
	return string(bytes.Fields(trace[:runtime.Stack(trace[:], false)])[1])
}

func highest(ranks uint32) Rank { return Rank(max(bits.Len32(ranks)-1, 0)) }

// Acquire notes that the caller is about to wait for a lock that is no [Mutex].
func Acquire(r Rank) {
	id := goroutine()
	mu.Lock()
	defer mu.Unlock()
	if top := highest(held[id]); top >= r {
		panic(fmt.Sprintf("lockrank: a goroutine takes %v while it holds %v", r, top))
	}
	held[id] |= 1 << r
}

// Release undoes Acquire.
func Release(r Rank) {
	id := goroutine()
	mu.Lock()
	defer mu.Unlock()
	held[id] &^= 1 << r
	if held[id] == 0 {
		delete(held, id)
	}
}

func mayHoldUpTo(limit Rank, action string) {
	id := goroutine()
	mu.Lock()
	defer mu.Unlock()
	if top := highest(held[id]); top > limit {
		panic(fmt.Sprintf("lockrank: a goroutine %s while it holds %v", action, top))
	}
}

// LockAll takes mutexes of one rank. Every caller must list those that it shares with another in the same order.
func LockAll(all []*Mutex) (unlock func()) {
	if len(all) == 0 {
		return func() {}
	}
	all[0].Lock()
	for _, m := range all[1:] {
		m.mu.Lock()
	}
	return func() {
		for _, m := range all[1:] {
			m.mu.Unlock()
		}
		all[0].Unlock()
	}
}
