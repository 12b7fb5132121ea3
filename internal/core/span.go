package core

import (
	"slices"
	"sync/atomic"
	"time"
)

// Span is something that took time for a stream.
type Span struct {
	Kind    SpanKind
	Outcome Outcome
	// Name is the kernel's, or says what else was done.
	Name string
	// Stream is the stream's name. StreamNumber tells streams of one name apart, and is filled in by [Table.EmitSpan].
	Stream       string
	StreamNumber uint64
	Start, End   time.Time
	// Unmeasured is set for device work that has no time of its own. It starts and ends when its batch was submitted.
	Unmeasured bool
	// Label and Bytes describe the memory that it was about, if any.
	Label string
	Bytes int64
}

// SpanKind says what took the time.
type SpanKind uint8

// The kinds of span.
const (
	KernelSpan   SpanKind = iota // a launch, on the device
	TransferSpan                 // a copy, fill, write or read, on the device
	MemorySpan                   // a move, resize, spill or restore of a buffer in the stream's pools
	WaitSpan                     // a caller's wait
)

// Outcome says what came of a span's work.
type Outcome uint8

// The outcomes.
const (
	Succeeded Outcome = iota
	Failed            // it failed, or ran on bytes that a failure had left unwritten
	Skipped           // it never reached the device
)

// spanWatchers are the receivers of spans. The lock of [watchers] guards them, so that one receiver can take both
// events and spans.
type spanWatchers struct {
	timed      atomic.Bool
	receivers  []*func(Span)
	lastNumber uint64
}

// Timed reports whether spans are worth measuring.
func (s *spanWatchers) Timed() bool { return s.timed.Load() }

// WatchSpans passes on the spans that start from now on. Once stop has returned, receive gets no more.
func (s *Shared) WatchSpans(receive func(Span)) (stop func()) {
	since := time.Now()
	receiver := new(func(span Span) {
		if !span.Start.Before(since) {
			receive(span)
		}
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.receivers = append(s.receivers, receiver)
	s.timed.Store(true)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.receivers = slices.DeleteFunc(s.receivers, func(other *func(Span)) bool { return other == receiver })
		s.timed.Store(len(s.receivers) > 0)
	}
}

// EmitSpan tells every receiver of a span of the table's stream. It may be called with any lock.
func (t *Table) EmitSpan(span Span) {
	s := t.Shared
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.survive()
	if t.number == 0 {
		s.lastNumber++
		t.number = s.lastNumber
	}
	span.Stream, span.StreamNumber = t.Stream, t.number
	for _, receive := range s.receivers {
		(*receive)(span)
	}
}

// OpenSpan is a span on the host's clock that has yet to end. In the zero OpenSpan, End does nothing.
type OpenSpan struct {
	table       *Table
	kind        SpanKind
	name, label string
	bytes       int64
	start       time.Time
}

// BeginSpan starts a span of the table's stream, which any goroutine may end. While nobody is timing it costs one atomic
// load. The label and the bytes may be zero.
func (t *Table) BeginSpan(kind SpanKind, name, label string, bytes int64) OpenSpan {
	if !t.Shared.Timed() {
		return OpenSpan{}
	}
	return OpenSpan{t, kind, name, label, bytes, time.Now()}
}

// End emits the span, as failed unless err is nil.
func (o *OpenSpan) End(err error) {
	if o.table == nil {
		return
	}
	span := Span{Kind: o.kind, Name: o.name, Label: o.label, Bytes: o.bytes, Start: o.start, End: time.Now()}
	if err != nil {
		span.Outcome = Failed
	}
	o.table.EmitSpan(span)
}
