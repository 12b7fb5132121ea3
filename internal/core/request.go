package core

// Mode says which memory serves an allocation.
type Mode uint8

// The modes. Package tarn documents them.
const (
	Auto Mode = iota
	Persistent
	Dedicated
)

// Persistence says how far persistent windows are honoured.
type Persistence uint8

// The settings. Package tarn documents them.
const (
	PersistenceEnabled Persistence = iota
	PersistenceSizeMatch
	PersistenceDisabled
	PersistenceEnforced
)

// Request asks for an allocation.
type Request struct {
	Size  int64
	Label string
	Site  *Site
	// Replaces is the allocation that is being resized, or nil. Room is then the size that the new one should be able
	// to grow to, or 0.
	Replaces *Allocation
	Room     int64
	// Discount is the part of Size that an account with a limit is already charged for, in the buffer that is replaced.
	// Forgives is set if that charge ends with the resize, whatever still holds the buffer.
	Discount int64
	Forgives bool
	// ViaHost is set if the old one should rather go to host memory than have other pages compacted for its copy.
	ViaHost bool
	// Replacement becomes the asker's [Table.Replacing] when the request is served.
	Replacement *Replacement
	AllocFlags
}

// Replacement is a resize that has both its buffers for a while. It needs no more room, so any search may wait for it.
type Replacement struct {
	// Bytes are given up, or may be spilled, once Done is closed.
	Bytes int64
	Done  chan struct{}
}

// Cost returns what the request adds to its account's live bytes.
func (r *Request) Cost() int64 { return r.Size - r.Discount }

// Slice returns the bytes that the request takes in a page, before alignment.
func (r *Request) Slice() int64 { return max(r.Size, r.Room) }

// AllocFlags is how a request wants to be served.
type AllocFlags struct {
	Mode  Mode
	Scope Scope
	// Try is set if only existing room may be used.
	Try, Zeroed bool
	// AnyHole is set once there is no room for the page that it would rather have.
	AnyHole bool
	// Waits is set if a lack of room is no news to the caller, who will try again.
	Waits  bool
	Traits Traits
}

// WithSpillable returns the flags of a request that may have asked for that. Such an allocation moves, so it is Auto.
func (f AllocFlags) WithSpillable(spillable bool) AllocFlags {
	if spillable && f.Mode <= Dedicated {
		f.Mode, f.Traits = Auto, Spillable
	}
	return f
}

// Scope says whether dry runs apply to a call.
type Scope uint8

// The scopes.
const (
	AsStream Scope = iota
	AlwaysReal
)

// ErrNoRoomNow answers a Try request. It is made once, since callers may meet it often.
var ErrNoRoomNow = Errorf(ErrNoRoom, "the request needs a new page")

// MaxName bounds labels and streams' names, and so what errors, traces and profiles carry for each buffer.
const MaxName = 1024

// Valid reports whether some pool could serve the request.
func (r *Request) Valid(maxSize int64) bool {
	return uint64(r.Size) <= uint64(maxSize) && len(r.Label) <= MaxName && r.Mode <= Dedicated
}

// Problem says why a request is not valid.
func (r *Request) Problem(maxSize int64) error {
	switch {
	case r.Size < 0:
		return Errorf(ErrInvalid, "cannot allocate %d bytes", r.Size)
	case r.Size > maxSize:
		return Errorf(ErrTooBig, "%d bytes were asked for, and the device's largest buffer has %d", r.Size, maxSize)
	case len(r.Label) > MaxName:
		return Errorf(ErrLimit, "a label has %d bytes, and may have %d", len(r.Label), MaxName)
	}
	return Errorf(ErrInvalid, "there is no mode %d", r.Mode)
}

// Want is the page that a pool needs for a request that found no room.
type Want struct {
	// Any size from Min up serves, and Size is the one to create if memory allows.
	Min, Size int64
	// Adopt is the size of the largest empty page worth taking from a pool that shares its pages. It is 0 for a pool
	// that does not share.
	Adopt int64
	// Borrow is set if a hole in another stream's page will do.
	Borrow bool
	// Pool takes the page, and has reserved PoolBytes.
	Pool      Grower
	PoolBytes int64
}

// Grant is the room that the broker has found for a request.
type Grant struct {
	// Pool takes Page. If Page is nil the request goes into a hole, in any shared pool.
	Pool Grower
	Page *Page
	// For is the table of the stream that asked.
	For *Table
}

// Hole is free room in a page.
type Hole struct {
	Page         *Page
	Offset, Size int64
}

// Whole reports whether the page is empty.
func (h Hole) Whole() bool { return h.Size == h.Page.Size }

// Grower is a pool that is waiting for a page.
type Grower interface {
	// Grow adds an empty page and places a in it.
	Grow(page *Page, a *Allocation)
}

// PageInfo describes a page that can be emptied or passed to another stream.
type PageInfo struct {
	Page *Page
	// Used counts the bytes of its slices, with their padding.
	Used int64
	// Idle is set if nothing was placed in it since the last periodic cleanup.
	Idle bool
	// Busy is set if using it would make the stream that asked wait for another's work.
	Busy bool
	// Fixed is set if its allocations can never move.
	Fixed bool
}

// Movable reports whether its allocations can move now.
func (p PageInfo) Movable() bool { return !p.Fixed && p.Page.Pins.Load() == 0 }

// Free returns the bytes that no slice takes.
func (p PageInfo) Free() int64 { return p.Page.Size - p.Used }

// Holdings is what a stream has of the budget.
type Holdings struct {
	// Pages are those that it shares.
	Pages []PageInfo
	// Reserved is the bytes of all its pages, and Needed what would be left of them if all possible room were made.
	Reserved, Needed int64
	// Victims are the allocations that may be evicted.
	Victims []Victim
	// Spillable describes those that are spillable, wherever they are, and Spilled is the padded bytes in host memory.
	Spillable SpillableSizes
	Spilled   int64
}

// Victim is an allocation that could be spilled to make room. It is not held.
type Victim struct {
	Allocation   *Allocation
	Gen, LastUse uint64
	// Gain is the most that spilling its Size bytes takes off Needed.
	Size, Gain int64
	// Place is where it lies, unless it is on its way back from host memory.
	Place Hole
	// HoleIn is set if its page is pinned. It then gains nothing, but leaves a hole in this pool.
	HoleIn Grower
	// Going is set if it is being spilled already.
	Going bool
}

// SpillRoom returns the bytes of the spill budget that it has yet to take.
func (v Victim) SpillRoom() int64 {
	if v.Going {
		return 0
	}
	return v.Size
}

// Cleanup says how much a cleanup returns.
type Cleanup uint8

// The cleanups.
const (
	// Periodic returns the empty pages that went unused since the last periodic cleanup.
	Periodic Cleanup = iota
	// Explicit returns every empty page.
	Explicit
)

// Reason says why allocations leave a page.
type Reason uint8

// The reasons.
const (
	ArenaFull    Reason = iota
	MemoryWanted        // by the budget, the driver or a cleanup, so no page may be added that does not save memory
	CapturePrepared
)

// Env is what all pools of a stream share. It never changes.
type Env struct {
	Supply Supply
	// MaxPage is a multiple of Align.
	Align, MaxPage int64
	Relocate       bool
	Persistence    Persistence
	// Lanes is how many streams' work the device can run side by side.
	Lanes int
	// PageGranule is the multiple to which the device rounds all but small pages, or 0.
	PageGranule int64
}
