package tarn

import (
	"io"
	"sync"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/formats/trace"
	"github.com/tarn/tarn/internal/tools/view"
)

// Event is one change in main memory. Its Kind says which of Buffer, Page, Offset, Size, Stream, Label and Mode
// count. Buffers and pages have numbers that are never reused. A buffer of 0 bytes is in Page 0.
type Event = core.Event

// EventKind says what happened. Later releases may add kinds.
type EventKind = core.EventKind

const (
	// PageReserved adds a lazy Page of Size bytes, which counts as reserved and has no device buffer.
	PageReserved EventKind = core.PageReserved
	// PageCreated gives a Page of Size bytes its device buffer. The page is new, or was lazy.
	PageCreated EventKind = core.PageCreated
	// PageDestroyed ends a Page of Size bytes that had a device buffer.
	PageDestroyed EventKind = core.PageDestroyed
	// PageDropped ends a Page of Size bytes that was still lazy.
	PageDropped EventKind = core.PageDropped
	// BufferAllocated places a Buffer of Size bytes at Offset in Page, and gives its Stream, Label and Mode.
	BufferAllocated EventKind = core.BufferAllocated
	// BufferMoved sends a Buffer of Size bytes to Offset in Page.
	BufferMoved EventKind = core.BufferMoved
	// BufferReleased ends a Buffer of Size bytes: its last owner has gone, and nothing else needs it.
	BufferReleased EventKind = core.BufferReleased
	// StepBegan comes from [Service.Step].
	StepBegan EventKind = core.StepBegan
)

// Observe calls receive for the pages and buffers that exist, and then for every change, until stop is called.
// Calls come one at a time, in order, while the service waits: receive must be quick, and must not use the service
// or call stop.
func (s *Service) Observe(receive func(Event)) (stop func(), err error) {
	if receive == nil {
		return nil, core.Errorf(ErrInvalid, "Observe needs a function")
	}
	return s.engine.Observe(receive)
}

// Step marks the start of a training step or a request, for traces and views.
func (s *Service) Step() { s.engine.Shared().Emit(Event{Kind: StepBegan}) }

// RecordTrace writes the live buffers to w as a trace, and then every allocation and release, until stop is called.
// It uses bounded memory, so a slow w slows the service. stop returns the first error of w.
func (s *Service) RecordTrace(w io.Writer) (stop func() error, err error) {
	if w == nil {
		return nil, core.Errorf(ErrInvalid, "RecordTrace needs a writer")
	}
	out := trace.NewWriter(w)
	return s.record(out.Flush, func(e Event) {
		switch e.Kind {
		case BufferAllocated:
			out.Alloc(e.Buffer, e.Size, e.Stream, e.Label)
		case BufferReleased:
			out.Free(e.Buffer)
		case StepBegan:
			out.Step()
		}
	})
}

// RecordView keeps the history of the service's memory until stop is called, which writes it to w as a
// self-contained HTML page. It keeps the first 5 million events.
func (s *Service) RecordView(w io.Writer) (stop func() error, err error) {
	if w == nil {
		return nil, core.Errorf(ErrInvalid, "RecordView needs a writer")
	}
	follower := view.NewFollower(&view.Timeline{Title: s.info.Name})
	return s.record(func() error { return follower.WriteHTML(w) }, func(e Event) { follower.Follow(e, "") })
}

func (s *Service) record(finish func() error, receive func(Event)) (stop func() error, err error) {
	unwatch, err := s.Observe(receive)
	if err != nil {
		return nil, err
	}
	return sync.OnceValue(func() error {
		unwatch()
		return finish()
	}), nil
}
