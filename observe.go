package tarn

import (
	"io"
	"sync"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/formats/trace"
	"github.com/tarn/tarn/internal/tools/view"
)

// Event is one change in main memory. Kind says which fields count.
type Event struct {
	Kind EventKind
	// Buffer numbers an allocation, and Page a page, from 1. Neither is ever reused. A buffer of 0 bytes has Page 0, as
	// has one that was spilled before the observer began.
	Buffer, Page uint64
	Offset, Size int64
	// Stream is the name of the stream that allocated the buffer.
	Stream, Label string
	// Mode is the memory that serves the buffer.
	Mode Mode
}

// EventKind says what happened. Later releases may add kinds.
type EventKind uint8

const (
	// PageReserved adds a lazy Page of Size bytes, which counts as reserved and has no device buffer.
	PageReserved EventKind = EventKind(core.PageReserved)
	// PageCreated gives a Page of Size bytes its device buffer. The page is new, or was lazy.
	PageCreated EventKind = EventKind(core.PageCreated)
	// PageDestroyed ends a Page of Size bytes that had a device buffer.
	PageDestroyed EventKind = EventKind(core.PageDestroyed)
	// PageDropped ends a Page of Size bytes that was still lazy.
	PageDropped EventKind = EventKind(core.PageDropped)
	// BufferAllocated places a Buffer of Size bytes at Offset in Page, and gives its Stream, Label and Mode.
	BufferAllocated EventKind = EventKind(core.BufferAllocated)
	// BufferMoved sends a Buffer of Size bytes to Offset in Page.
	BufferMoved EventKind = EventKind(core.BufferMoved)
	// BufferReleased ends a Buffer of Size bytes: its last owner has gone, and nothing else needs it.
	BufferReleased EventKind = EventKind(core.BufferReleased)
	// StepBegan comes from [Service.Step].
	StepBegan EventKind = EventKind(core.StepBegan)
	// BufferSpilled takes a Buffer of Size bytes off its page, to host memory. It is still live. Any buffer that can move
	// may go there for a moment, when the budget has no room for two copies of it.
	BufferSpilled EventKind = EventKind(core.BufferSpilled)
	// BufferRestored brings a spilled Buffer of Size bytes back, to Offset in Page.
	BufferRestored EventKind = EventKind(core.BufferRestored)
)

// Observe calls receive for the pages and buffers that exist, and then for every change, until stop is called.
// Calls come one at a time, in order, while the service waits: receive must be quick, and must not use the service
// or call stop.
func (s *Service) Observe(receive func(Event)) (stop func(), err error) {
	if receive == nil {
		return nil, core.Errorf(ErrInvalid, "Observe needs a function")
	}
	return s.engine.Observe(func(e core.Event) {
		receive(Event{EventKind(e.Kind), e.Buffer, e.Page, e.Offset, e.Size, e.Stream, e.Label, Mode(e.Mode)})
	})
}

// Step marks the start of a training step or a request, for traces and views.
func (s *Service) Step() { s.engine.Shared.Emit(core.Event{Kind: core.StepBegan}) }

// RecordTrace writes the live buffers to w as a trace, and then every allocation and release, until stop is called.
// It uses bounded memory, so a slow w slows the service. stop returns the first error of w.
func (s *Service) RecordTrace(w io.Writer) (stop func() error, err error) {
	if w == nil {
		return nil, core.Errorf(ErrInvalid, "RecordTrace needs a writer")
	}
	out := trace.NewWriter(w)
	return s.record(out.Flush, func(e core.Event) {
		switch e.Kind {
		case core.BufferAllocated:
			out.Alloc(e.Buffer, e.Size, e.Stream, e.Label)
		case core.BufferReleased:
			out.Free(e.Buffer)
		case core.StepBegan:
			out.Step()
		}
	})
}

// RecordView keeps the history of the service's memory until stop is called, which writes it to w as a
// self-contained HTML page. It keeps the first 5 million events, and their call stacks if [Config.CallSites] is set.
func (s *Service) RecordView(w io.Writer) (stop func() error, err error) {
	if w == nil {
		return nil, core.Errorf(ErrInvalid, "RecordView needs a writer")
	}
	follower := view.NewFollower(&view.Timeline{Title: s.info.Name, Budget: s.engine.Device.Ledger.Budget()})
	return s.record(func() error { return follower.WriteHTML(w) }, follower.Follow)
}

func (s *Service) record(finish func() error, receive func(core.Event)) (stop func() error, err error) {
	unwatch, err := s.engine.Observe(receive)
	if err != nil {
		return nil, err
	}
	return sync.OnceValue(func() error {
		unwatch()
		return finish()
	}), nil
}
