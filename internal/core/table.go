package core

import (
	"iter"
	"sync/atomic"
)

// CacheLinePad keeps what one stream writes off the cache lines of what lies next to it. Lines are fetched in pairs.
type CacheLinePad [128]byte

// Table is a stream's table of allocation records. It outlives the stream while they do.
type Table struct {
	Shared *Shared
	// Stream is the stream's name.
	Stream string
	// Account is nil if the stream has none. Streams lend holes only within an account, so it is every record's.
	Account *Account
	// Actor is the stream's actor, which this package cannot name.
	Actor interface{ Name() string }
	// number is given when the stream first has a span. The watchers' lock guards it.
	number uint64

	// Under the stream's turn.
	spare          *Allocation
	chunks         [][]Allocation
	nextID, lastID uint64
	idsTaken       int64

	// Packed is set, with the stream's turn, when its pages have no room to spare. Recycling anything clears it.
	Packed atomic.Bool
	// inbox holds the allocations that ended since the stream last looked. Any goroutine may push.
	inbox atomic.Pointer[Allocation]
	// onRoom is what [Table.OnRoom] was given, until it has been called.
	onRoom atomic.Pointer[func()]

	_ CacheLinePad // keeps other streams' writes off the stream's cache line

	// Abandonments counts the times that an allocation has come down to its last hold.
	Abandonments atomic.Uint64
	// Pinned counts the bytes of pinned allocations.
	Pinned atomic.Int64
	// Replacing is set, with the turn of the stream whose pools have the new buffer, while this stream resizes by a copy.
	Replacing atomic.Pointer[Replacement]
	// Borrowed counts the stream's allocations that lie in other streams' pools.
	Borrowed Borrowed
	// Pending is the bytes that its account has been charged for a request that has no place yet.
	Pending atomic.Int64
}

// Borrowed is a count that any goroutine may change.
type Borrowed struct{ buffers, live, padding, spilled, charged atomic.Int64 }

// Count adds an allocation, or takes it off if sign is -1.
func (b *Borrowed) Count(a *Allocation, sign int64) {
	b.buffers.Add(sign)
	b.live.Add(sign * a.Size)
	b.padding.Add(sign * padding(a))
	if !a.Forgiven {
		b.charged.Add(sign * a.Size)
	}
	if a.Spilled() != nil {
		b.CountSpilled(a, sign)
	}
}

// CountSpilled notes that a counted allocation has gone to host memory or, if sign is -1, has come back.
func (b *Borrowed) CountSpilled(a *Allocation, sign int64) {
	b.spilled.Add(sign * a.Size)
	b.padding.Add(-sign * padding(a))
}

func padding(a *Allocation) int64 { return AlignUp(a.Size, a.Table.Shared.Limits.Alignment) - a.Size }

// Forgive stops charging for a counted allocation that has become Forgiven.
func (b *Borrowed) Forgive(a *Allocation) { b.charged.Add(-a.Size) }

// Charged returns the live bytes that have not been forgiven.
func (b *Borrowed) Charged() int64 { return b.charged.Load() }

// Usage returns the count.
func (b *Borrowed) Usage() Usage {
	return Usage{Buffers: b.buffers.Load(), Live: b.live.Load(), Padding: b.padding.Load(), Spilled: b.spilled.Load()}
}

const (
	idBlock    = 1 << 16 // streams take ids in blocks, so that allocating touches nothing shared
	firstChunk = 8
	maxChunk   = 1024
)

// Next returns the record that the next [Table.Issue] hands out, for the caller to place first.
func (t *Table) Next() *Allocation {
	if t.spare == nil {
		t.grow()
	}
	return t.spare
}

func (t *Table) grow() {
	chunk := make([]Allocation, min(firstChunk<<min(len(t.chunks), 16), maxChunk))
	t.chunks = append(t.chunks, chunk)
	for i := len(chunk) - 1; i >= 0; i-- {
		a := &chunk[i]
		a.of, a.Table, a.next, t.spare = a, t, t.spare, a
	}
}

// Issue makes the record from [Table.Next] live.
func (t *Table) Issue(a *Allocation) {
	t.spare = a.next
	if t.nextID == t.lastID {
		t.lastID = t.Shared.ids.Add(idBlock)
		t.nextID, t.idsTaken = t.lastID-idBlock, t.idsTaken+idBlock
	}
	t.nextID++
	a.ID, a.Gen = t.nextID, a.state.Load()
}

// Issued returns the number of allocations that there have been.
func (t *Table) Issued() int64 { return t.idsTaken - int64(t.lastID-t.nextID) }

// FirstOwner returns the handle of an allocation that has just been issued.
func (a *Allocation) FirstOwner() Buffer { return Buffer{owner: &a.owner, gen: a.Gen, size: a.Size} }

// HasEnded reports whether any allocation waits to be recycled.
func (t *Table) HasEnded() bool { return t.inbox.Load() != nil }

// OnRoom has fn called once, when the stream next may have gained room. Any lock may be held during that call.
func (t *Table) OnRoom(fn func()) { t.onRoom.Store(&fn) }

// Unpack hears that the stream's pages have gained room, other than by the end of an allocation.
func (t *Table) Unpack() {
	t.Packed.Store(false)
	t.tellOfRoom()
}

func (t *Table) tellOfRoom() {
	if fn := t.onRoom.Load(); fn != nil && t.onRoom.CompareAndSwap(fn, nil) {
		(*fn)()
	}
}

// Ended takes the allocations that ended since the last call. [Allocation.NextEnded] leads from each to the next.
func (t *Table) Ended() *Allocation {
	if !t.HasEnded() {
		return nil
	}
	if t.Packed.Load() {
		t.Packed.Store(false)
	}
	return t.inbox.Swap(nil)
}

// NextEnded returns the allocation that follows a in what [Table.Ended] returned, until a is recycled.
func (a *Allocation) NextEnded() *Allocation { return a.next }

// Recycle makes an ended record spare.
func (t *Table) Recycle(a *Allocation) {
	a.ID, a.Page = 0, nil
	// A record whose generations have run out is never used again, so no stale handle can match it.
	if a.state.Load() != genMask {
		a.next, t.spare = t.spare, a
	}
}

// Shrink lets the garbage collector have the table. No record may be in use. Stale handles keep their own records
// alive, and so stay stale.
func (t *Table) Shrink() { t.spare, t.chunks = nil, nil }

// AllAlive reports whether every record is spare or alive. The caller has the stream's turn.
func (t *Table) AllAlive() bool {
	for _, chunk := range t.chunks {
		for i := range chunk {
			if a := &chunk[i]; a.ID != 0 && !a.Alive(a.Gen) {
				return false
			}
		}
	}
	return true
}

// Live yields the allocations that have not ended and are not hidden, each held while it is visited. The caller has the stream's turn.
func (t *Table) Live() iter.Seq[*Allocation] {
	return func(yield func(*Allocation) bool) {
		for _, chunk := range t.chunks {
			for i := range chunk {
				a := &chunk[i]
				if a.ID == 0 || a.Traits&Hidden != 0 || !a.Hold(a.Gen) {
					continue
				}
				more := yield(a)
				a.Drop()
				if !more {
					return
				}
			}
		}
	}
}
