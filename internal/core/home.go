package core

import (
	"errors"
	"iter"
	"sync/atomic"

	"github.com/tarn/tarn/device"
)

// Service is what all handles of one service share. Any goroutine may use it.
type Service struct {
	Limits  device.Limits
	failure atomic.Pointer[error]
	closed  atomic.Bool
	watchers
	ids atomic.Uint64
}

// MaxPage returns the size of the largest page. Whatever the device says, sums of sizes cannot overflow.
func (s *Service) MaxPage() int64 { return min(s.Limits.MaxBuffer, 1<<40) &^ (s.Limits.Alignment - 1) }

// Err returns why the service can do no more work, or nil.
func (s *Service) Err() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Fail stops the service's work for good. The first cause stays.
func (s *Service) Fail(cause error) { s.failure.CompareAndSwap(nil, &cause) }

// Failed reports whether err is the failure that stopped a service which is not yet closed.
func (s *Service) Failed(err error) bool {
	return err != nil && !s.closed.Load() && errors.Is(err, s.Err())
}

// ErrServiceClosed answers every call after Close.
var ErrServiceClosed = Errorf(ErrClosed, "the service has been closed")

// Close fails all later calls, releases included, and reports whether it was the first to do so.
func (s *Service) Close() bool {
	s.failure.Store(&ErrServiceClosed)
	return !s.closed.Swap(true)
}

// Gap keeps what one stream writes off the cache lines of what lies next to it. Lines are fetched in pairs.
type Gap [128]byte

// Home is a stream's identity and its table of allocation records. It outlives the stream while they do.
type Home struct {
	Service *Service
	Name    string

	// Under the stream's turn.
	spare          *Allocation
	chunks         [][]Allocation
	nextID, lastID uint64

	// Packed is set, with the stream's turn, when its pages have no room to spare. Recycling anything clears it.
	Packed atomic.Bool
	// inbox holds the allocations that ended since the stream last looked. Any goroutine may push.
	inbox atomic.Pointer[Allocation]

	_ Gap // keeps the device's writes off the stream's cache line

	// Cursor is the batch that holds the stream's latest command. It is under the device's turn.
	Cursor device.Fence
	// Abandonments counts the times that an allocation has come down to its last hold.
	Abandonments atomic.Uint64
	// Pinned counts the bytes of pinned allocations.
	Pinned atomic.Int64
}

const (
	idBlock    = 1 << 16 // streams take ids in blocks, so that allocating touches nothing shared
	firstChunk = 8
	maxChunk   = 1024
)

// Next returns the record that the next [Home.Issue] hands out, for the caller to place first.
func (h *Home) Next() *Allocation {
	if h.spare == nil {
		h.grow()
	}
	return h.spare
}

func (h *Home) grow() {
	chunk := make([]Allocation, min(firstChunk<<min(len(h.chunks), 16), maxChunk))
	h.chunks = append(h.chunks, chunk)
	for i := len(chunk) - 1; i >= 0; i-- {
		a := &chunk[i]
		a.of, a.Home, a.next, h.spare = a, h, h.spare, a
	}
}

// Issue makes the record from [Home.Next] live.
func (h *Home) Issue(a *Allocation) {
	h.spare = a.next
	if h.nextID == h.lastID {
		h.lastID = h.Service.ids.Add(idBlock)
		h.nextID = h.lastID - idBlock
	}
	h.nextID++
	a.ID, a.Gen = h.nextID, a.state.Load()
}

// FirstOwner returns the handle of an allocation that has just been issued.
func (a *Allocation) FirstOwner() Buffer { return Buffer{ticket: &a.ticket, gen: a.Gen, size: a.Size} }

// HasEnded reports whether any allocation waits to be recycled.
func (h *Home) HasEnded() bool { return h.inbox.Load() != nil }

// Ended takes the allocations that ended since the last call. Pass each in turn to [Home.Recycle].
func (h *Home) Ended() *Allocation {
	if !h.HasEnded() {
		return nil
	}
	if h.Packed.Load() {
		h.Packed.Store(false)
	}
	return h.inbox.Swap(nil)
}

// Recycle makes an ended record spare, and returns the next ended one.
func (h *Home) Recycle(a *Allocation) *Allocation {
	next := a.next
	a.ID, a.Page = 0, nil
	// A record whose generations have run out is never used again, so no stale handle can match it.
	if a.state.Load() != genMask {
		a.next, h.spare = h.spare, a
	}
	return next
}

// Shrink lets the garbage collector have the table. No record may be in use. Stale handles keep their own records
// alive, and so stay stale.
func (h *Home) Shrink() { h.spare, h.chunks = nil, nil }

// Live yields the allocations that have not ended, each held while it is visited. The caller has the stream's turn.
func (h *Home) Live() iter.Seq[*Allocation] {
	return func(yield func(*Allocation) bool) {
		for _, chunk := range h.chunks {
			for i := range chunk {
				a := &chunk[i]
				if a.ID == 0 || !a.Hold(a.Gen) {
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
