// Package core is the vocabulary that tarn's packages share: handles, pages, operations, errors and reports.
// Package tarn declares the public forms of these types, and converts.
package core

import (
	"runtime"
	"sync/atomic"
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

// owner is one owner's claim. The first owner's lies inside the allocation; Retain makes others.
type owner struct {
	state atomic.Uint64
	of    *Allocation
}

// These are the states of an owner other than the first.
const (
	ownerLive = iota
	ownerEnded
	ownerDeciding
)

// endIf ends an owner other than the first, if it is live and step reports true. Nothing else can end it during the step,
// so a count of one owner is then this one. The step must not wait.
func (o *owner) endIf(step func() bool) bool {
	for !o.state.CompareAndSwap(ownerLive, ownerDeciding) {
		if o.state.Load() == ownerEnded {
			return false
		}
		runtime.Gosched()
	}
	if !step() {
		o.state.Store(ownerLive)
		return false
	}
	o.state.Store(ownerEnded)
	return true
}

// Allocation is the record behind a [Buffer]. Records are reused, so only a hold keeps the fields meaningful.
type Allocation struct {
	owner
	next  *Allocation // in Table's inbox or spare list
	Table *Table      // never changes

	// The table's stream sets these before it hands out a handle. A move or a spill changes Page, Offset and Extra, with
	// both that stream's turn and the timeline's lock, so either suffices to read them.
	Page   *Page // nil for 0 bytes, and while it is spilled
	Offset int64
	Size   int64
	ID     uint64 // never reused; 0 while the record is spare
	Gen    uint64 // tells this use of the record from its others
	Label  string
	Site   *Site
	Extra  *Extra // is nil until the record first has a trait, or is spilled
	Node   int32  // for the pool's own use
	Mode   Mode
	Traits Traits

	// Forgiven is set once a resize is done with it, and its account is no longer charged. That takes a hold and the turn
	// of the table's stream.
	Forgiven bool

	// The timeline's lock guards these while the allocation is alive.
	Flags UseFlags
	Pins  int32

	// Tainted is set while the error graph may have a taint for it.
	Tainted atomic.Bool
	// Captures counts the warm-ups and recordings that hold it.
	Captures atomic.Int32
	others   atomic.Int32 // owners besides the first, or revoked
}

// Traits mark the allocations that need more than the usual bookkeeping.
type Traits uint8

// The traits.
const (
	// Spillable allocations may be evicted to host memory.
	Spillable Traits = 1 << iota
	// Lent allocations lie in one stream's pools, and count as another's.
	Lent
	// Hidden allocations keep a place for spilled bytes to come back to. No report or event shows them.
	Hidden
)

// Extra is the part of a record that few allocations need.
type Extra struct {
	// For is the table of the stream that asked for a Lent allocation.
	For *Table
	// Host is set while the allocation is spilled.
	Host *HostCopy
	// LastUse orders the Spillable allocations, and Keeps counts the callers that need one to stay resident.
	LastUse atomic.Uint64
	Keeps   atomic.Int32
}

// HostCopy is the contents of a spilled allocation, which never change. They are in Bytes or in Parts, or in neither
// if it had never been used.
type HostCopy struct {
	// Passing is set if they were only meant to pass through host memory, and so are outside the spill budget.
	Passing bool
	Bytes   []byte
	// Parts are staging slots that the device copies to and from, each with a reference. All but the last are full chunks.
	Parts []HostPart
	// Size is the bytes that the parts hold.
	Size int64
}

// HostPart is a slot of package staging, which lies above this one.
type HostPart interface{ Unref() }

// Release gives the parts back. Work that is unfinished has references of its own.
func (h *HostCopy) Release() {
	for _, part := range h.Parts {
		part.Unref()
	}
}

// Range returns some of the bytes of a copy that has no parts.
func (h *HostCopy) Range(offset, size int64) []byte {
	if h.Bytes == nil {
		return make([]byte, size)
	}
	return h.Bytes[offset:][:size]
}

// Asker returns the table of the stream that asked for the allocation.
func (a *Allocation) Asker() *Table {
	if a.Traits&Lent != 0 {
		return a.Extra.For
	}
	return a.Table
}

// Spilled returns nil unless the allocation is spilled.
func (a *Allocation) Spilled() *HostCopy {
	if a.Extra == nil {
		return nil
	}
	return a.Extra.Host
}

// Touch makes a Spillable allocation the last to be evicted.
func (a *Allocation) Touch() {
	if a.Traits&Spillable != 0 {
		a.Extra.LastUse.Store(a.Table.Shared.uses.Add(1))
	}
}

// Keep adds to the number of callers for whom a Spillable allocation must not be evicted.
func (a *Allocation) Keep(change int32) {
	if a.Traits&Spillable != 0 {
		a.Extra.Keeps.Add(change)
	}
}

// Kept reports whether there is any such caller.
func (a *Allocation) Kept() bool { return a.Traits&Spillable != 0 && a.Extra.Keeps.Load() > 0 }

// UseFlags say what operations have done, and are doing, with an allocation.
type UseFlags uint8

// The flags.
const (
	// Used is set by the first operation on it. Until then its bytes mean nothing.
	Used UseFlags = 1 << iota
	// UsedElsewhere is set by the first operation of a stream that did not allocate it.
	UsedElsewhere
	// WrittenElsewhere is set when such an operation writes it, and cleared when a capture hands it out again.
	WrittenElsewhere
	// Written is set by every operation that writes it. A move clears it, to learn whether its copy is stale.
	Written
	// WriteLocked keeps all operations waiting while a large write is partly logged, or a spill is under way.
	WriteLocked
	// MoveLocked keeps writers waiting until the backend has accepted or refused a move's copy.
	MoveLocked
)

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
			a.Table.Abandonments.Add(1)
		}
		return
	}
	// Until the flag is cleared Hold can still succeed, and then it is that holder's turn to end the allocation.
	// The generation is part of the compared word, so of several who get here only one wins.
	if state := a.state.Load(); state&^genMask == orphaned && a.state.CompareAndSwap(state, state&genMask) {
		a.others.Store(0)
		a.End()
	}
}

// revoked stands for the count of other owners once an allocation has been taken from them all.
const revoked = -1

// countOwner adds to the other owners, unless the allocation has been revoked. The caller holds it.
func (a *Allocation) countOwner(change int32) bool {
	for {
		n := a.others.Load()
		if n == revoked {
			return false
		}
		if a.others.CompareAndSwap(n, n+change) {
			return true
		}
	}
}

// Revoke ends every owner of an allocation that the caller holds. The caller has its stream's turn.
func (a *Allocation) Revoke() {
	for range a.others.Swap(revoked) {
		a.Drop()
	}
	a.orphan(a.Gen)
}

// CheckRevoked returns an error if an allocation that the caller holds has been revoked.
func (a *Allocation) CheckRevoked() error {
	if a.others.Load() == revoked {
		return errReleased
	}
	return nil
}

// orphan ends the first owner of a generation that the caller holds, and reports whether that was still there.
func (a *Allocation) orphan(gen uint64) bool {
	for {
		state := a.state.Load()
		if state&genMask != gen {
			return false
		}
		if a.state.CompareAndSwap(state, state+genOne|orphaned) {
			return true
		}
	}
}

// Abandoned reports whether the caller's hold is all that keeps the allocation alive.
func (a *Allocation) Abandoned() bool { return a.state.Load()&^genMask == orphaned|1 }

// Owned reports whether any owner has yet to release an allocation that the caller holds.
func (a *Allocation) Owned() bool { return a.state.Load()&orphaned == 0 || a.others.Load() > 0 }

// End passes the record to its stream, which frees the slice at its next turn. Outside this package it follows [Seize].
func (a *Allocation) End() {
	table := a.Table
	if a.Traits&Lent != 0 {
		a.Extra.For.Borrowed.Count(a, -1)
	}
	if table.Shared.Watched() {
		table.Shared.Emit(Event{Kind: BufferReleased, Buffer: a.ID, Size: a.Size})
	}
	for {
		a.next = table.inbox.Load()
		if table.inbox.CompareAndSwap(a.next, a) {
			break
		}
	}
	if table.onRoom.Load() != nil { // a call that is not inlined would slow every release
		table.tellOfRoom()
	}
	table.Shared.RoomMade(table.Account)
}
