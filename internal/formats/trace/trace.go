// Package trace reads allocation traces, as CSV or as PyTorch memory snapshots, and records them
// as CSV. docs/formats.md describes both.
package trace

import (
	"io"

	"github.com/tarn/tarn/internal/formats/chunks"
	"github.com/tarn/tarn/internal/formats/pickle"
	"github.com/tarn/tarn/internal/formats/stack"
	"github.com/tarn/tarn/internal/formats/table"
)

// Limits on a trace, besides those of package table.
const (
	MaxStreams = 1 << 16
	// MaxLive bounds the bytes live at once. Below it, sizes can be aligned and summed freely, and
	// are exact in a browser.
	MaxLive = 1 << 50
)

// Trace is a valid sequence of events: each allocation is made once, in the order of Allocs, and
// freed at most once, afterwards.
type Trace struct {
	Events   []Event
	Allocs   []Alloc
	Streams  []string // in order of first use
	PeakLive int64
	// Stacks is nil for CSV. For a snapshot it has the stack of each of Allocs, which is nil where none was recorded.
	Stacks []*stack.Stack
	// PeerReserved is the peak of the bytes that PyTorch reserved, or 0 if it is unknown.
	PeerReserved int64
	// PeerSeries holds each change of those bytes.
	PeerSeries []Sample
	// Notes are sentences that the user should see beside any figures.
	Notes []string
	// Warnings are those of the Notes that doubt whether the file means what it was read as.
	Warnings []string
}

// Kind tells what an event does.
type Kind uint8

// The kinds of event.
const (
	KindAlloc Kind = iota
	KindFree
	KindStep
)

// Event is one row of a trace.
type Event struct {
	Kind  Kind
	Index int32 // into Allocs; -1 for a step
}

// Alloc is one allocation.
type Alloc struct {
	// ID is unique among live allocations. A file may use it again after its free.
	ID     string
	Bytes  int64
	Stream int32 // into Streams
	Label  string
}

// Sample is a number of bytes that holds from the moment when Event events have happened.
type Sample struct {
	Event int
	Bytes int64
}

// BusiestDevice selects the GPU on which a snapshot has the most events.
const BusiestDevice = -1

// Options adjusts Read.
type Options struct {
	// Device is the number of the GPU to take from a snapshot, or BusiestDevice. CSV ignores it.
	Device int
	// MaxAllocs, unless it is 0, is the most allocations that the caller can use. No snapshot holds more than
	// pickle.MaxContainers, so only CSV is checked.
	MaxAllocs int
}

// Read parses CSV or a PyTorch snapshot, plain or gzipped, and tells them apart by content. Every
// error is a *table.Error.
func Read(r io.Reader, options Options) (*Trace, error) {
	source, err := table.Open(r, table.MaxBytes)
	if err != nil {
		return nil, err
	}
	// A failed read fails again below, where the line is known.
	if head, _ := source.Peek(2); pickle.Begins(head) {
		return readSnapshot(source, options.Device)
	}
	return readCSV(source, options.MaxAllocs)
}

// builder keeps a Trace's totals and limits while either reader adds events.
type builder struct {
	Trace   // without its events and allocations, until finish
	events  chunks.List[Event]
	allocs  chunks.List[Alloc]
	live    int64
	streams map[string]int32
}

func (b *builder) stream(line int, name string) (int32, error) {
	index, ok := b.streams[name]
	if ok {
		return index, nil
	}
	if len(b.Streams) == MaxStreams {
		return 0, table.Errorf(line, table.ErrLimit, "more than %d streams", MaxStreams)
	}
	if b.streams == nil {
		b.streams = map[string]int32{}
	}
	index = int32(len(b.Streams))
	b.streams[name] = index
	b.Streams = append(b.Streams, name)
	return index, nil
}

func (b *builder) alloc(line int, a Alloc) (int32, error) {
	if a.Bytes > MaxLive-b.live {
		return 0, table.Errorf(line, table.ErrLimit, "with these %d bytes, more than 1 PiB is live", a.Bytes)
	}
	b.live += a.Bytes
	b.PeakLive = max(b.PeakLive, b.live)
	index := int32(b.allocs.Add(a))
	b.events.Add(Event{KindAlloc, index})
	return index, nil
}

func (b *builder) free(index int32) {
	b.live -= b.allocs.At(int(index)).Bytes
	b.events.Add(Event{KindFree, index})
}

func (b *builder) step() { b.events.Add(Event{KindStep, -1}) }

// finish returns a copy, which lets the builder's memory go.
func (b *builder) finish() *Trace {
	result := b.Trace
	result.Events, result.Allocs = b.events.Slice(), b.allocs.Slice()
	return &result
}
