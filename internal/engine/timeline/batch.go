package timeline

import (
	"slices"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/staging"
)

// Batch is entries that go to the backend together. From [Timeline.Take] to [Timeline.Started] the device actor may
// use it without the timeline's lock. Batches are reused.
type Batch struct {
	lane    *lane
	fence   device.Fence
	needs   []device.LaneFence
	entries []*entry
	staging staging.Need
	// atOnce is set if it skipped the turns, and the backend may then not put it off. unlimited lets it take any time.
	// burst is set if it begins with one.
	atOnce, unlimited, burst bool
	// graph is set if it is a segment of a replay.
	graph       device.Graph
	endedGraphs []device.Graph

	cost    time.Duration
	samples []sample
	untimed int // launches

	// failures are taken in when the batch leaves the log.
	failures []failure

	submitted   bool
	submittedAt core.Instant
	encoding
	timing
}

func (t *Timeline) newBatch(l *lane) (b *Batch) {
	if n := len(t.spareBatches); n > 0 {
		b, t.spareBatches = t.spareBatches[n-1], t.spareBatches[:n-1]
	} else {
		b = new(Batch)
	}
	l.taken++
	b.lane, b.fence = l, l.taken
	b.endedGraphs, t.endedGraphs = t.endedGraphs, nil
	return b
}

func (t *Timeline) recycle(b *Batch) {
	b.binding.Release()
	clear(b.samples)
	*b = Batch{
		needs: b.needs[:0], entries: b.entries[:0], samples: b.samples[:0],
		encoding: encoding{commands: b.commands[:0], ranges: b.ranges[:0], ends: b.ends[:0]},
	}
	t.spareBatches = append(t.spareBatches, b)
}

// include adds an entry to the end of the batch.
func (b *Batch) include(e *entry) {
	e.batch, b.entries = b, append(b.entries, e)
	for _, need := range e.needs {
		if b.lacks(need) {
			other := need.entry.batch
			b.needs = slices.DeleteFunc(b.needs, func(n device.LaneFence) bool { return n.Lane == other.lane.index })
			b.needs = append(b.needs, device.LaneFence{Lane: other.lane.index, Fence: other.fence})
		}
	}
	// A failure may have reached it while it was held, or its reader may have given up.
	e.runs = e.runs && !e.void && (e.read == nil || !e.read.abandoned)
	if !e.runs {
		return
	}
	if e.read != nil {
		e.read.staged++
	}
	if e.staging.Inline|e.staging.Scratch|e.staging.Download != 0 {
		b.staging = b.staging.Add(e.staging)
	}
	cost := e.predictedCost()
	b.cost += cost
	if e.estimate == nil {
		return
	}
	b.measured = b.measured || e.timed
	if e.untimed() {
		b.untimed++
	}
	if n := len(b.samples); n == 0 || b.samples[n-1].estimate != e.estimate {
		b.samples = append(b.samples, sample{e.estimate, cost, e.stream.table})
	}
}

// Need returns the staging that the batch takes.
func (b *Batch) Need() staging.Need { return b.staging }

// Download returns the slot that the batch's reads go to, or nil. It must be mapped before [Timeline.Finish] is told
// that the batch has finished.
func (b *Batch) Download() *staging.Slot { return b.binding.Download }

// FailDownload notes that the slot could not be mapped.
func (b *Batch) FailDownload(err error) { b.downloadErr = err }

// Fence returns the batch's number in its lane.
func (b *Batch) Fence() device.Fence { return b.fence }

// FailUnbound fails the entries of a batch that need more staging than could be had for it.
func (t *Timeline) FailUnbound(b *Batch, binding *staging.Binding, cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	has := binding.Has()
	b.staging = staging.Need{}
	for _, e := range b.entries {
		if e.runs && has.Covers(e.staging) {
			b.staging = b.staging.Add(e.staging)
		} else if e.runs {
			e.runs = false
			if e.read != nil {
				e.read.staged--
			}
			t.fail(e, cause)
		}
	}
}

// Started takes in that the backend has got a batch, and the failures that it then knew of, which may be those of
// earlier batches.
func (t *Timeline) Started(b *Batch, failures []device.Failure, at core.Instant) {
	t.mu.Lock()
	defer t.mu.Unlock()
	b.submitted, b.submittedAt = true, at
	if l := b.lane; l.reported+1 == b.fence {
		l.started, l.loose = at, false
	}
	t.unsubmitted -= len(b.entries)
	t.totals.submits++
	t.failCommands(failures)
	t.waiters.wake(submitted)
}
