package core

import "sync/atomic"

// Page is one device buffer of main memory.
type Page struct {
	// These never change. ID counts from 1 in order of creation, and Index finds what the timeline keeps for the page.
	ID    uint64
	Size  int64
	Index int32
	// Planned is set for a plan's page, which is in no stream's pools.
	Planned bool
	// Pins changes under the timeline's lock. Others read it as a hint.
	Pins atomic.Int32
	// Pool is the owner, and changes under the owning stream's turn.
	Pool Pool
	// Tenant is the account whose bytes are all that the page has held since it was cleared, or nil. It changes as Pool does.
	Tenant *Account
}

// PageState says where a page's bytes are.
type PageState uint8

// The states.
const (
	// Resident pages have a device buffer.
	Resident PageState = iota
	// Lazy pages count as reserved, have never been written, and get their buffer on first real use.
	Lazy
)

// Pool takes back the slices of ended allocations.
type Pool interface {
	Release(*Allocation)
}

// Resizer is a pool whose slices can change their size and their owner where they are.
type Resizer interface {
	Pool
	// CanResize reports whether a's slice can have size bytes.
	CanResize(a *Allocation, size int64) bool
	// Resize sets a's Size, and keeps as much room behind it as there is, up to room bytes in all.
	Resize(a *Allocation, size, room int64)
	// Enlarge puts a larger page, which has the same memory and more, in the place of one that a has to itself.
	Enlarge(a *Allocation, to *Page)
	// Reassign gives one allocation's slice to another of the same Size. It changes neither's address.
	Reassign(from, to *Allocation)
}

// Move sends an allocation to a new place.
type Move struct {
	Allocation *Allocation
	Page       *Page
	Offset     int64
}

// Supply is the rest of the engine as one stream's pools see it. No method calls the driver or waits for the GPU.
type Supply interface {
	// NewLazyPage returns a page, or nil if the budget has no room.
	NewLazyPage(size int64) *Page
	// Retire gives up an empty page, which is destroyed once the work on it has finished.
	Retire(*Page)
	// OverBudget reports whether reserving more bytes would pass the budget.
	OverBudget(more int64) bool
	// Busy reports whether reusing the slice of an ended allocation would make the stream wait for another's work.
	Busy(*Allocation) bool
	// Forget drops the taints of an allocation whose bytes no longer matter.
	Forget(*Allocation)
	// Renew is Forget for an allocation that lives on: failures still to be found in earlier work pass it by too.
	Renew(*Allocation)
	// Clear overwrites a range of a page with zeros, before any later work.
	Clear(p *Page, offset, size int64)
	// Pinned reports whether a pin or a graph keeps an allocation that the caller holds.
	Pinned(*Allocation) bool
	// Unspill hears that so many spilled bytes are no longer in host memory.
	Unspill(bytes int64)
}

// AlignUp rounds n up to a multiple of align, a power of two.
func AlignUp(n, align int64) int64 { return (n + align - 1) &^ (align - 1) }
