package timeline

import (
	"slices"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
)

// Whether anybody is timing is looked at once for each batch, so logging an entry costs the same either way. A timed
// batch asks the backend for its commands' times, and its entries become spans as they leave the log. That is before
// their waiters wake, so whoever has waited for some work has been told of it.

// timing is the part of a batch that says how it is timed.
type timing struct {
	// timedAt is when it was taken, or zero if nobody was timing then.
	timedAt time.Time
	// measured is set if it is timed and the backend can fill in times, which has an interval for each command.
	measured bool
	times    []device.Interval
}

func (t *Timeline) beginTiming(b *Batch) {
	if t.shared.Timed() {
		b.timedAt, b.measured = time.Now(), t.measures
		// Launches that are timed run one by one, so the batch must not count as a burst that was tried in vain.
		b.burst = b.burst && !b.measured
	}
}

// timesToFill returns the [device.Batch.Times] of a batch that has been encoded.
func (b *Batch) timesToFill() []device.Interval {
	if !b.measured {
		return nil
	}
	b.times = make([]device.Interval, len(b.commands))
	return b.times
}

// emitSpans takes a finished batch whose failures have been taken in.
func (b *Batch) emitSpans() {
	for i := 0; b.measured && i < len(b.entries); i++ {
		if e := b.entries[i]; e.timed {
			e.relay.Ran(e.tag, b.intervalOf(i))
		}
	}
	if b.timedAt.IsZero() {
		return
	}
	for i, e := range b.entries {
		// A helper's reads and writes belong to a spill or a restore, and the zeroing of a lazy page is no stream's.
		if e.stream.helper && e.kind != core.Copy || e.vital || !e.runs && e.kind != core.Launch {
			continue
		}
		span := e.span()
		if at := b.intervalOf(i); at.Start.IsZero() {
			span.Start, span.End, span.Unmeasured = b.timedAt, b.timedAt, true
		} else {
			span.Start, span.End = at.Start, at.End
		}
		e.stream.table.EmitSpan(span)
	}
}

// intervalOf returns when an entry ran. For a launch that leaves out the copies which bring its arguments and take
// them back.
func (b *Batch) intervalOf(entry int) device.Interval {
	if e := b.entries[entry]; b.measured && e.runs {
		for i, c := range slices.Backward(b.commands[:b.ends[entry]]) {
			if e.kind != core.Launch || c.Op == device.Launch {
				return b.times[i]
			}
		}
	}
	return device.Interval{}
}

// span describes all of a finished entry but its time.
func (e *entry) span() core.Span {
	span := core.Span{Name: e.kind.String()}
	switch {
	case e.kind == core.Moved:
		span.Kind, span.Label, span.Bytes = core.MemorySpan, e.uses[0].label, e.uses[0].size
	case e.stream.helper:
		span.Kind, span.Name, span.Label, span.Bytes = core.MemorySpan, core.Resize.String(), e.uses[1].label, e.uses[1].size
	case e.kind != core.Launch:
		span.Kind, span.Label, span.Bytes = core.TransferSpan, e.uses[0].label, e.uses[0].size
	case e.kernel != nil: // A launch that was rejected has none.
		span.Name = e.kernel.Name
	}
	switch {
	case !e.runs:
		span.Outcome = core.Skipped
	case e.void || e.read != nil && e.read.err != nil || e.move != nil && e.move.err != nil || e.stream.failure != nil:
		span.Outcome = core.Failed
	}
	return span
}

// BeginWait starts the span of a wait for so many bytes. It shows nothing if s is nil.
func (s *Stream) BeginWait(name string, bytes int64) core.OpenSpan {
	if s == nil {
		return core.OpenSpan{}
	}
	return s.table.BeginSpan(core.WaitSpan, name, "", bytes)
}
