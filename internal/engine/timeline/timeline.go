// Package timeline is the log of a service's unfinished operations. It keeps them in one logical order, which gives
// them and their taints their meaning, and hands them to the device in any order that has the same result.
//
// An operation is logged as an entry (log.go) at the end of its stream. Its addresses are resolved then, and it learns
// which entries of other streams it needs, from the ranges of pages that it uses (dependencies.go). The entry is held
// until it is flushed, all that it needs has been submitted, and its stream's turn has come (schedule.go). It then goes
// into a batch (batch.go) on its stream's lane (lanes.go), and leaves the log when that batch has finished (finish.go).
//
// The timeline calls no backend and never waits. A step that cannot go on yet returns [ErrBlocked] (wait.go).
package timeline

import (
	"sync/atomic"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/lockrank"
)

// Timeline is the log and all that hangs on it.
type Timeline struct {
	shared *core.Shared
	limits *device.Limits
	taints Taints
	bursts bool
	// measures is set if the backend can time its commands.
	measures bool
	// startTimer has [Timeline.Tick] called after the flush delay. It is nil if there is none.
	startTimer func()

	// due is set when there is something for the device actor to do that it may not know of.
	due atomic.Bool

	// mu guards the rest, every Stream, entry and Batch that has not been taken, and the parts of allocations and
	// recordings that say so.
	mu lockrank.SpinMutex
	// oldest and newest are the ends of the logical order, and last is the number of the latest entry.
	oldest, newest *entry
	last           uint64
	// Entries up to flushed may be submitted, and unflushedLanes counts the lanes of the others.
	flushed, unflushedLanes uint64
	timerStarted            bool
	// unfinished counts the entries, unsubmitted those that the backend has not got, and places the room of all.
	unfinished, unsubmitted, places int

	lanes   []lane
	waiters waiters
	// writers has the stream of each large write that is partly logged.
	writers map[*core.Allocation]*Stream
	// queued counts the callers that have had to wait for such a write, and have not finished their step.
	queued map[*core.Allocation]int
	// seized has the ids of the allocations that a resize in place has ended, until it has passed their taints on.
	seized []uint64
	// lent counts the chunks that readers are copying out of staging.
	lent int
	objects
	graphs
	index useIndex

	spareEntries *entry
	spareBatches []*Batch
	spareReaders [][]Mark
	spareData    spareData
	learning     uint64 // counts the calls of learn
	totals       struct{ launches, submits, failed, skipped int64 }
}

// New returns an empty timeline for a backend with these abilities.
func New(shared *core.Shared, taints Taints, abilities device.Abilities, startTimer func()) *Timeline {
	t := &Timeline{
		shared: shared, limits: &shared.Limits, taints: taints, startTimer: startTimer,
		lanes: make([]lane, abilities.Lanes), bursts: abilities.Bursts, writers: map[*core.Allocation]*Stream{}, queued: map[*core.Allocation]int{},
		spareData: spareData{},
	}
	t.mu.Rank, t.measures = lockrank.Timeline, abilities.Timing
	if abilities.Graphs {
		t.segments = map[*core.Recording][]segment{}
	}
	for i := range t.lanes {
		t.lanes[i].index, t.lanes[i].priority = i, lanePriority(abilities, i)
	}
	return t
}

// Priority says whose work goes first.
type Priority uint8

// The priorities. Work at atOnce is not held back at all.
const (
	Low Priority = iota
	Normal
	High
	atOnce
	priorities
)

// Stream is a sequence of entries that run in order. The timeline's lock guards it.
type Stream struct {
	table    *core.Table
	priority Priority
	// movesFor is set if this stream only carries one move or spill, for a stream that is making room.
	movesFor *Stream
	// helper is set if its failures taint nothing. The first is kept in failure instead.
	helper  bool
	failure error

	// Its unfinished entries run from oldest to newest. Those from held on are in no batch yet.
	oldest, held, newest *entry
	places               int
	// uploads counts its entries that have an upload slot, and flushes those up to which it was submitted at once.
	uploads, flushes int
	// neededBy is the number of the latest entry to need this stream, and neededAt the index in that entry's needs.
	neededBy uint64
	neededAt int

	lane *lane
	// pins and unpinned keep the stream on its lane, on which a framework submits work of its own.
	pins     int
	unpinned Mark

	// raised has, for each priority, the last entry that more urgent work has lifted to it.
	raised [priorities]Mark
	// While it has held entries it is in a queue of its lane's.
	queue         *queue
	ahead, behind *Stream
	// turn is the work that it has been served since it came to the front.
	turn time.Duration
}

// NewStream returns the stream of the owner of a table. It needs no closing.
func (t *Timeline) NewStream(table *core.Table, priority Priority) *Stream {
	return &Stream{table: table, priority: priority, lane: &t.lanes[0]}
}

// Due reports, without the lock, whether the device actor should be told to advance.
func (t *Timeline) Due() bool { return t.due.Load() }

// Describe fills in the timeline's part of a report.
func (t *Timeline) Describe(r *core.Report) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r.Unfinished = t.unfinished
	r.Totals.Launches, r.Totals.Submits = t.totals.launches, t.totals.submits
	r.Totals.Failed, r.Totals.Skipped = t.totals.failed, t.totals.skipped
}

// Status says what there is to watch the device for.
type Status struct {
	// Unfinished counts the entries, and Lent the chunks that readers are copying.
	Unfinished, Lent int
	// Held is set if flushed work has not been submitted, and Unused if anything is ready to be destroyed.
	Held, Unused bool
	// Waiters counts those who wait. Impatient counts those of them whom any delay would cost something, and Arrivals
	// all such that there have been.
	Waiters, Impatient int
	Arrivals           uint64
}

// Status returns the state of the log.
func (t *Timeline) Status() Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	w := &t.waiters
	unused := len(t.unused.Pages)+len(t.unused.Kernels) > 0
	return Status{t.unfinished, t.lent, t.holdsFlushedWork(), unused, len(w.list), w.impatient, w.arrivals}
}

func (t *Timeline) holdsFlushedWork() bool { return t.unsubmitted > int(t.last-t.flushed) }

// flush lets all entries so far be submitted. What an entry needs is older, so it is flushed too.
func (t *Timeline) flush() {
	if t.flushed != t.last {
		t.flushed, t.unflushedLanes = t.last, 0
		t.due.Store(true)
	}
}

// needTick makes sure that work which nobody flushes still starts, and that a retired page goes though nobody waits
// for it.
func (t *Timeline) needTick() {
	if !t.timerStarted && t.startTimer != nil {
		t.timerStarted = true
		t.startTimer()
	}
}

// Tick flushes all entries, because the flush delay has passed or the service is closing.
func (t *Timeline) Tick() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.flush()
	t.timerStarted = false
	if t.ending > 0 && t.unfinished > 0 && t.shared.Err() == nil {
		t.needTick()
	}
}
