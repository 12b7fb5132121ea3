// Package timing lays a service's spans and events out as a Chrome trace.
package timing

import (
	"io"
	"slices"
	"time"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/formats/chrometrace"
)

// Recorder writes what it is told at once. The lock of the service's watchers guards it.
type Recorder struct {
	out    *chrometrace.Writer
	origin time.Time
	rows   map[group][]row
	memory memory
}

// group is a stream's spans of one sort. Those that overlap go in different rows.
type group struct {
	stream uint64
	sort   sort
}

type sort uint8

const (
	deviceWork sort = iota
	memoryWork
	waits
	sorts
)

var (
	sortOf     = [...]sort{core.KernelSpan: deviceWork, core.TransferSpan: deviceWork, core.MemorySpan: memoryWork, core.WaitSpan: waits}
	suffixes   = [...]string{deviceWork: "", memoryWork: " (memory)", waits: " (waits)"}
	categories = [...]string{core.KernelSpan: "kernel", core.TransferSpan: "transfer", core.MemorySpan: "memory", core.WaitSpan: "wait"}
	outcomes   = [...]string{core.Failed: "failed", core.Skipped: "skipped"}
)

// row is a track, with the end of its last slice.
type row struct {
	track chrometrace.Track
	end   time.Duration
}

// maxGroups bounds what is remembered of streams, which may come and go for ever. Past it, all get new tracks.
const maxGroups = 1 << 18

// NewRecorder starts a trace whose time counts from now.
func NewRecorder(w io.Writer, title string) *Recorder {
	return &Recorder{out: chrometrace.NewWriter(w, title), origin: time.Now(), rows: map[group][]row{}, memory: newMemory()}
}

// Span adds a span that began after the recorder did.
func (r *Recorder) Span(s core.Span) {
	args := chrometrace.Args{}
	if s.Label != "" {
		args["label"] = s.Label
	}
	if s.Bytes > 0 {
		args["bytes"] = s.Bytes
	}
	if s.Outcome != core.Succeeded {
		args["outcome"] = outcomes[s.Outcome]
	}
	start, end := s.Start.Sub(r.origin), s.End.Sub(r.origin)
	row := r.rowFor(&s, start)
	if s.Unmeasured {
		r.out.Mark(row.track, categories[s.Kind], s.Name, start, args)
		return
	}
	start = max(start, row.end)
	row.end = max(start, end)
	r.out.Slice(row.track, categories[s.Kind], s.Name, start, row.end, args)
}

// rowFor returns the first row that is free at start. A stream's work on the device runs in order, and so has one row. It
// can seem to overlap a little, when the estimate of the device's clock is corrected.
func (r *Recorder) rowFor(s *core.Span, start time.Duration) *row {
	g := group{s.StreamNumber, sortOf[s.Kind]}
	rows := r.rows[g]
	if i := slices.IndexFunc(rows, func(row row) bool { return g.sort == deviceWork || row.end <= start }); i >= 0 {
		return &rows[i]
	}
	if len(r.rows) >= maxGroups {
		clear(r.rows)
	}
	rows = append(rows, row{track: r.out.NewTrack(s.Stream+suffixes[g.sort], int64(g.stream)*int64(sorts)+int64(g.sort))})
	r.rows[g] = rows
	return &rows[len(rows)-1]
}

// Event adds a step, or a change in the counter of memory.
func (r *Recorder) Event(e core.Event) {
	before := r.memory.bytes
	r.memory.follow(e)
	switch now := r.memory.bytes; {
	case e.Kind == core.StepBegan:
		r.out.MarkAll("step", time.Since(r.origin))
	case now != before:
		r.out.Count("memory", time.Since(r.origin), chrometrace.Args{"live": now.live, "reserved": now.reserved, "spilled": now.spilled})
	}
}

// Close ends the trace, and returns the first error of its writer.
func (r *Recorder) Close() error { return r.out.Close() }
