package broker

import (
	"sync/atomic"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/timeline"
	"github.com/tarn/tarn/internal/lockrank"
)

// Stream is what the broker may ask of a stream. Each method takes the stream's turn between its messages.
type Stream interface {
	Activity() *Activity
	// Turn is for a caller that must stop all streams at once.
	Turn() *lockrank.Mutex

	// Pages lists those that may be compacted or passed on.
	Pages() []core.PageInfo
	// Measure is Pages with the stream's demand since it was last measured.
	Measure() Measurement
	// Room appends the empty pages and the hole that would serve a pool. If thorough is set, it includes those that
	// other streams still have work on, and those that are for requests of another size.
	Room(holes []core.Hole, want core.Want, thorough bool) []core.Hole
	// Holdings also describes replaced, if that is the stream's. For an exact answer the caller must have the turn.
	Holdings(exact bool, replaced *core.Allocation) Holdings
	// Serve places a request in the room that it was granted. Without a grant, it uses any that its own pools have,
	// even if that makes it wait for other streams' work.
	Serve(*core.Request, *core.Grant) (core.Buffer, bool)

	// Empty gives a page up, or returns nil. It also returns the bytes that it moved, or why a move was called off.
	Empty(Emptying) (page *core.Page, moved int64, failure error)
	// Shrink replaces a page by one of just its live size, by way of host memory, and reports whether the first went.
	Shrink(Emptying) (shrunk bool, failure error)
	// Evict spills an allocation, unless it has ended.
	Evict(Eviction) error
	// Cleanup retires empty pages. An explicit one first empties those that are outdated.
	Cleanup(core.Cancel, core.Cleanup)
	// CatchUp waits for a move now under way and, if told to, for the messages and calls. They may hold buffers that
	// were released.
	CatchUp(c core.Cancel, calls bool)
}

// Measurement is a stream's pages and its demand.
type Measurement struct {
	Pages []core.PageInfo
	// Peak is the most live bytes since it was last measured, and Allocated the bytes placed since.
	Live, Peak, Allocated int64
	// LastLive is what [Broker.NoteLive] returned, when the stream told it of Live.
	LastLive int64
	// Allocations is the number that it has ever made.
	Allocations int64
	// Postponing is set if it has released slices that are still in use, and that Pages so counts as used.
	Postponing bool
}

// Holdings is what a stream has of the budget.
type Holdings struct {
	core.Holdings
	Replaced core.Victim
	// Leaving is the bytes of the released allocations that calls still hold, in an exact answer.
	Leaving int64
}

// Emptying asks a stream for a page.
type Emptying struct {
	Cancel core.Cancel
	Page   *core.Page
	// Move lets the stream move the page's allocations, for a Reason. For and Required are those of a [timeline.Move].
	// Wait has it wait for a move that it is already making, instead of giving up.
	Move, Required, Wait bool
	Reason               core.Reason
	For                  *timeline.Stream
	// OnlyIf, unless nil, is asked whether the page, as it is now, is still worth emptying.
	OnlyIf func(core.PageInfo) bool
}

// Eviction asks a stream to spill an allocation.
type Eviction struct {
	Cancel core.Cancel
	Victim core.Victim
	For    *timeline.Stream
	// Passing is set if the bytes are on their way to another buffer, and Asked if the program wants them spilled.
	Passing, Asked bool
}

// Activity is what may be known of a stream without its turn.
type Activity struct {
	// Table never changes.
	Table *core.Table
	// HasLazyPages is set while a dry run that has added pages is in progress.
	HasLazyPages atomic.Bool

	// large is set while the stream has enough memory to be worth asking, and lastLive is its live bytes when it was
	// last asked.
	large    atomic.Bool
	lastLive atomic.Int64
	// lastAllocations is the number that it had made when it was last measured.
	lastAllocations atomic.Int64
	// number gives the order in which the streams were opened. It never changes.
	number uint64
	// standing is guarded by the shortlist's lock.
	standing standing
	// waitingForOthers is set while the stream waits for other streams' requests to let go of memory.
	waitingForOthers atomic.Bool
	// beginsWaiting, unless nil, is closed when that is next set.
	beginsWaiting atomic.Pointer[chan struct{}]
}

// Large reports whether the stream has enough memory to be worth asking.
func (a *Activity) Large() bool { return a.large.Load() }

func (a *Activity) mayHaveRoom() bool {
	return a.large.Load() && (a.Table.HasEnded() || !a.Table.Packed.Load())
}
