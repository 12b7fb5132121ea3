// Package replay sends a trace through tarn's public API, one event at a time.
package replay

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/internal/formats/table"
	"github.com/tarn/tarn/internal/formats/trace"
)

// ErrWrongData means that a buffer did not hold what was written to it.
var ErrWrongData = errors.New("wrong data")

// EventError says at which event of a trace a replay failed.
type EventError struct {
	// Event counts from 1, and Alloc is an index into the trace's Allocs.
	Event, Alloc int
	ID           string
	Err          error
}

func (e *EventError) Error() string {
	return fmt.Sprintf("trace event %d, id %s: %v", e.Event, table.Excerpt(e.ID), e.Err)
}

// Unwrap returns Err.
func (e *EventError) Unwrap() error { return e.Err }

// Player replays one trace on one service, any number of times.
type Player struct {
	// Verify writes a pattern into both ends of each allocation, and checks it at release.
	Verify bool
	// Progress, if not nil, is told now and then how many events of the pass are done.
	Progress func(events int)

	service *tarn.Service
	trace   *trace.Trace
	streams []*tarn.Stream
	// ops is the trace compiled so that the player's own work is small beside tarn's. A slot holds a buffer, and is
	// reused, as a program's variables are.
	ops      []op
	slots    []*slot
	current  int32
	labelled bool // some allocation has a label
	pass     uint64
}

type op struct {
	bytes  int64
	stream *tarn.Stream
	slot   *slot
	alloc  int32
	kind   trace.Kind
}

type slot struct {
	buffer tarn.Buffer
	alloc  int32 // -1 while it is empty
}

// maxLabel is tarn's limit on labels and names. A trace's may be longer.
const maxLabel = 1024

func clip(text string) string {
	if len(text) <= maxLabel {
		return text
	}
	return strings.ToValidUTF8(text[:maxLabel], "")
}

// New opens the trace's streams on a service.
func New(service *tarn.Service, t *trace.Trace) (*Player, error) {
	p := &Player{service: service, trace: t, ops: make([]op, len(t.Events))}
	for _, name := range t.Streams {
		s, err := service.NewStream(clip(name))
		if err != nil {
			return nil, err
		}
		p.streams = append(p.streams, s)
	}
	slotOf := make([]*slot, len(t.Allocs))
	var vacant []*slot
	for i, e := range t.Events {
		o := op{kind: e.Kind, alloc: e.Index}
		switch e.Kind {
		case trace.KindAlloc:
			if len(vacant) == 0 {
				added := &slot{alloc: -1}
				vacant, p.slots = append(vacant, added), append(p.slots, added)
			}
			a := &t.Allocs[e.Index]
			o.bytes, o.stream, p.labelled = a.Bytes, p.streams[a.Stream], p.labelled || a.Label != ""
			o.slot, vacant = vacant[len(vacant)-1], vacant[:len(vacant)-1]
			slotOf[e.Index] = o.slot
		case trace.KindFree:
			o.slot, vacant = slotOf[e.Index], append(vacant, slotOf[e.Index])
		}
		p.ops[i] = o
	}
	return p, nil
}

const stride = 1024 // events between looks at the context

// Play replays the trace, and leaves live what the trace does.
func (p *Player) Play(ctx context.Context) error {
	p.pass++
	for done := 0; done < len(p.ops); {
		if err := ctx.Err(); err != nil {
			return err
		}
		ops := p.ops[done:min(done+stride, len(p.ops))]
		if i, err := p.run(ctx, ops); err != nil {
			return &EventError{Event: done + i + 1, Alloc: int(ops[i].alloc), ID: p.trace.Allocs[ops[i].alloc].ID, Err: err}
		}
		done += len(ops)
		if p.Progress != nil {
			p.Progress(done)
		}
	}
	return nil
}

// run plays some events. With an error it returns the index of the event.
func (p *Player) run(ctx context.Context, ops []op) (int, error) {
	if !p.Verify && !p.labelled {
		return p.runPlain(ops)
	}
	for i := range ops {
		if err := p.play(ctx, &ops[i]); err != nil {
			return i, err
		}
	}
	return 0, nil
}

// runPlain is what gets timed, so it calls tarn directly.
func (p *Player) runPlain(ops []op) (int, error) {
	for i := range ops {
		switch o := &ops[i]; o.kind {
		case trace.KindFree:
			o.slot.alloc = -1
			if err := o.slot.buffer.Release(); err != nil {
				return i, err
			}
		case trace.KindAlloc:
			p.current = o.alloc
			b, err := o.stream.Alloc(o.bytes)
			if err != nil {
				return i, err
			}
			o.slot.buffer, o.slot.alloc = b, o.alloc
		default:
			p.service.Step()
		}
	}
	return 0, nil
}

func (p *Player) play(ctx context.Context, o *op) error {
	switch o.kind {
	case trace.KindAlloc:
		return p.alloc(o)
	case trace.KindFree:
		return p.free(ctx, o.slot)
	}
	p.service.Step()
	return nil
}

// Current returns the allocation being made, for an observer of the service.
func (p *Player) Current() *trace.Alloc { return &p.trace.Allocs[p.current] }

func (p *Player) alloc(o *op) (err error) {
	p.current = o.alloc
	o.slot.buffer, err = o.stream.Alloc(o.bytes, tarn.Label(clip(p.Current().Label)))
	if err != nil {
		return err
	}
	o.slot.alloc = o.alloc
	if p.Verify {
		return p.eachEnd(o.slot, o.stream.Write)
	}
	return nil
}

func (p *Player) free(ctx context.Context, slot *slot) error {
	if p.Verify {
		if err := p.check(ctx, slot); err != nil {
			return err
		}
	}
	slot.alloc = -1
	return slot.buffer.Release()
}

// Finish releases what is live, checking it first if the player verifies.
func (p *Player) Finish(ctx context.Context) error {
	for _, slot := range p.slots {
		if slot.alloc >= 0 {
			id := p.trace.Allocs[slot.alloc].ID
			if err := p.free(ctx, slot); err != nil {
				return fmt.Errorf("at the end, id %s: %w", table.Excerpt(id), err)
			}
		}
	}
	return nil
}

// endSize is how much of each end is verified.
const endSize = 64

// eachEnd calls use with a view of each end of a buffer, and the pattern that belongs there.
func (p *Player) eachEnd(slot *slot, use func(tarn.Buffer, []byte) error) error {
	size := slot.buffer.Size()
	head := min(size, endSize)
	tail := max(size-endSize, head)
	for _, end := range [][2]int64{{0, head}, {tail, size - tail}} {
		if end[1] == 0 {
			continue
		}
		view, err := slot.buffer.Slice(end[0], end[1])
		if err != nil {
			return err
		}
		var pattern []byte
		for x := p.pass<<56 ^ uint64(slot.alloc)<<24 ^ uint64(end[0]); len(pattern) < endSize; {
			x = (x ^ x>>31 + 1) * 0x9e3779b97f4a7c15
			pattern = binary.BigEndian.AppendUint64(pattern, x)
		}
		if err := use(view, pattern[:end[1]]); err != nil {
			return err
		}
	}
	return nil
}

func (p *Player) check(ctx context.Context, slot *slot) error {
	s := p.streams[p.trace.Allocs[slot.alloc].Stream]
	return p.eachEnd(slot, func(view tarn.Buffer, want []byte) error {
		got, err := s.Read(ctx, view)
		if err == nil && !bytes.Equal(got, want) {
			return fmt.Errorf("%w: read %x where %x was written", ErrWrongData, got, want)
		}
		return err
	})
}
