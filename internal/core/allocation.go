// Package core is the vocabulary that tarn's packages share: handles, pages, operations, errors and reports.
// Package tarn aliases some of its types, so their exported methods and fields are public API. What only tarn needs
// from those types is offered as functions.
package core

import (
	"sync/atomic"

	"github.com/tarn/tarn/device"
)

// An allocation's state is one word, so that checking a handle and acting on it is one atomic step.
//
//	generation g, n holds           the first owner has it
//	generation g+1, orphaned, n > 0 the first owner let go; other owners and operations hold it
//	generation g+1, no holds        ended: the record waits for its stream, then serves generation g+1
const (
	holdMask = 1<<23 - 1
	orphaned = 1 << 23
	genOne   = 1 << 24
	genMask  = ^uint64(genOne - 1)
)

// ticket is one owner's claim. The first owner's lies inside the allocation; Retain makes others.
type ticket struct {
	state atomic.Uint64
	of    *Allocation
}

// Allocation is the record behind a [Buffer]. Records are reused, so only a hold keeps the fields meaningful.
type Allocation struct {
	ticket
	next *Allocation // in Home's inbox or spare list
	Home *Home       // never changes

	// The home stream sets these before it hands out a handle. A move changes Page and Offset, with the turns of
	// both that stream and the device, so either turn suffices to read them.
	Page   *Page // nil for 0 bytes
	Offset int64
	Size   int64
	ID     uint64 // never reused; 0 while the record is spare
	Gen    uint64 // tells this use of the record from its others
	Label  string
	Site   *Site
	Mode   Mode
	// Used is set, under the device's turn, by the first operation on it. Until then its bytes mean nothing.
	Used bool

	Node    int32 // for the pool's own use
	Pins    int32 // under the device's turn
	Tainted atomic.Bool
	others  atomic.Int32 // owners besides the first
}

// Upcoming returns the generation that a spare record will be issued with.
func (a *Allocation) Upcoming() uint64 { return a.state.Load() }

func alive(state, gen uint64) bool {
	return state&^holdMask == gen || state&^holdMask == gen+genOne|orphaned
}

// Alive reports whether anything still owns or holds the given generation.
func (a *Allocation) Alive(gen uint64) bool { return alive(a.state.Load(), gen) }

// Hold keeps the given generation alive until Drop, unless it has ended.
func (a *Allocation) Hold(gen uint64) bool {
	for {
		state := a.state.Load()
		if !alive(state, gen) {
			return false
		}
		if a.state.CompareAndSwap(state, state+1) {
			return true
		}
	}
}

// Drop ends a hold. Any goroutine may call it, with any turn.
func (a *Allocation) Drop() {
	if left := a.state.Add(^uint64(0)) &^ genMask; left != orphaned {
		if left == orphaned|1 {
			a.Home.Abandonments.Add(1)
		}
		return
	}
	// Until the flag is cleared Hold can still succeed, and then it is that holder's turn to end the allocation.
	// The generation is part of the compared word, so of several who get here only one wins.
	if state := a.state.Load(); state&^genMask == orphaned && a.state.CompareAndSwap(state, state&genMask) {
		a.end()
	}
}

// Abandoned reports whether the caller's hold is all that keeps the allocation alive.
func (a *Allocation) Abandoned() bool { return a.state.Load()&^genMask == orphaned|1 }

// Owned reports whether any owner has yet to release an allocation that the caller holds.
func (a *Allocation) Owned() bool { return a.state.Load()&orphaned == 0 || a.others.Load() > 0 }

// end passes the record to its stream, which frees the slice at its next turn.
func (a *Allocation) end() {
	home := a.Home
	if home.Service.Watched() {
		home.Service.Emit(Event{Kind: BufferReleased, Buffer: a.ID, Size: a.Size})
	}
	for {
		a.next = home.inbox.Load()
		if home.inbox.CompareAndSwap(a.next, a) {
			return
		}
	}
}

// Page is one device buffer of main memory.
type Page struct {
	ID   uint64 // counts from 1 in order of creation
	Size int64
	// Pool is the owner, and changes under the owning stream's turn.
	Pool Pool
	// Pins changes under the device's turn. Others read it as a hint.
	Pins atomic.Int32

	// The rest is under the device's turn.
	Buffer  device.Buffer // 0 while the page is lazy
	LastUse device.Fence
	Zeroed  bool // a lazy page that must start as zeros
}

// Pool takes back the slices of ended allocations.
type Pool interface {
	Release(*Allocation)
}

// Move sends an allocation to a new place.
type Move struct {
	Allocation *Allocation
	Page       *Page
	Offset     int64
}

// Supply is the device as the pools see it. No method waits for the GPU.
type Supply interface {
	// NewPage returns a page, or an error that wraps device.ErrOutOfMemory.
	NewPage(size int64, backing Backing) (*Page, error)
	// Retire gives up an empty page, which is destroyed once the work on it has finished.
	Retire(*Page)
	// Move copies allocations in queue order and updates their places: all of them or, with an error, none.
	Move([]Move) error
	// Forget drops the taints of an allocation whose bytes no longer matter.
	Forget(*Allocation)
	// Renew is Forget for an allocation that lives on: failures still to be found in earlier work pass it by too.
	Renew(*Allocation)
}

// Backing says when a page gets its device buffer.
type Backing uint8

// The backings.
const (
	Real Backing = iota // at once
	Lazy                // on first real use
)

// AlignUp rounds n up to a multiple of align, a power of two.
func AlignUp(n, align int64) int64 { return (n + align - 1) &^ (align - 1) }
