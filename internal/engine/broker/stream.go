package broker

import (
	"sync/atomic"
	"time"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/policy"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// Stream is what the broker may ask of a stream. Each method takes the stream's turn between its messages, and gives
// an empty answer if it is told to skip a stream that is running.
type Stream interface {
	Activity() *Activity
	Work() *timeline.Stream

	// Pages lists those that may be compacted or passed on, and EmptyPages the empty ones among them of some sizes.
	Pages(Patience) Pages
	EmptyPages(how Patience, minSize, maxSize int64) Pages
	// Measure is Pages with the stream's demand since it was last measured.
	Measure(Patience) (Measurement, bool)
	// Empty gives a page up, or returns nil. It also returns the bytes that it moved to do so.
	Empty(Emptying) (page *core.Page, moved int64)
	// Serve places a request in the room that the stream has, even if that makes it wait for other streams' work. If
	// holeSize is not 0, any hole of that size will do, and the request may be another stream's.
	Serve(r *core.Request, holeSize int64, own bool) (core.Buffer, bool)
	// Cleanup retires empty pages. An explicit one first empties those that are outdated.
	Cleanup(core.Cancel, core.Cleanup)
	// CatchUp waits for a move now under way and, if told to, for the messages and calls. They may hold buffers that
	// were released.
	CatchUp(c core.Cancel, calls bool)
}

// Patience says whether a stream that is running is waited for.
type Patience uint8

// The patiences.
const (
	SkipIfRunning Patience = iota
	WaitForTurn
)

// Pages are some of a stream's pages.
type Pages struct {
	Pages []core.PageInfo
	// Placed is the bytes that the stream had ever placed, by which it can tell whether it has allocated since.
	Placed int64
}

// Measurement is a stream's pages and its demand.
type Measurement struct {
	Pages
	// Peak is the most live bytes since it was last measured, and Allocated the bytes placed since.
	Live, Peak, Allocated int64
}

// Emptying asks a stream for a page.
type Emptying struct {
	Cancel   core.Cancel
	Page     *core.Page
	Patience Patience
	// Move lets the stream move the page's allocations, for a Reason. For and Required are those of a [timeline.Move].
	Move, Required bool
	Reason         core.Reason
	For            *timeline.Stream
	// OnlyIfIdle leaves the page with a stream that has allocated since it reported Placed. Such a stream is running
	// right now, and would at once need it back.
	OnlyIfIdle bool
	Placed     int64
	// OnlyIf, unless nil, is asked whether the page, as it is now, is still worth emptying.
	OnlyIf func(core.PageInfo) bool
}

// Activity is what may be known of a stream without its turn.
type Activity struct {
	// Table never changes.
	Table *core.Table
	// HasLazyPages is set while a dry run that has added pages is in progress.
	HasLazyPages atomic.Bool

	// large is set while the stream has enough memory to be worth asking, and lastLive is its live bytes when it was
	// last asked. Hundreds of nearly empty streams so cost a search next to nothing.
	large    atomic.Bool
	lastLive atomic.Int64
	// runningUntil is set when a search runs into the stream's own launcher.
	runningUntil atomic.Int64
	// waitingForOthers is set while the stream waits for other streams' requests to let go of memory.
	waitingForOthers atomic.Bool
}

// Large reports whether the stream has enough memory to be worth asking.
func (a *Activity) Large() bool { return a.large.Load() }

// NoteUsage hears what the stream has.
func (a *Activity) NoteUsage(usage core.Usage) {
	a.large.Store(max(usage.Reserved, usage.Live) > policy.Negligible)
}

// NoteLive hears the stream's live bytes at a periodic cleanup.
func (a *Activity) NoteLive(live int64) { a.lastLive.Store(live) }

func (a *Activity) mayHaveRoom() bool {
	return a.large.Load() && (a.Table.HasEnded() || !a.Table.Packed.Load())
}

// skipFor is how long searches leave a running stream alone. It has nothing to spare, and each visit would hold up an
// allocation. Only calls that really overlap start this, so a replay still does not depend on the clock.
const skipFor = 2 * time.Millisecond

// SeenRunning hears that a search has run into the stream's own launcher.
func (a *Activity) SeenRunning() { a.runningUntil.Store(int64(core.Now()) + int64(skipFor)) }

// Running reports whether that was only a moment ago.
func (a *Activity) Running() bool {
	until := a.runningUntil.Load()
	return until != 0 && int64(core.Now()) < until
}
