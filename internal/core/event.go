package core

import (
	"runtime/debug"
	"slices"
	"sync/atomic"

	"github.com/tarn/tarn/internal/lockrank"
)

// Event is what tarn.Event is made from, which documents it.
type Event struct {
	Kind          EventKind
	Mode          Mode
	Buffer, Page  uint64
	Offset, Size  int64
	Stream, Label string
	Site          *Site
	// Unplanned is set for an allocation that no plan would serve, because it is spillable or replaces another.
	Unplanned bool
}

// EventKind says what happened.
type EventKind uint8

// The kinds of event. Package tarn documents them.
const (
	PageReserved EventKind = iota + 1
	PageCreated
	PageDestroyed
	PageDropped
	BufferAllocated
	BufferMoved
	BufferReleased
	StepBegan
	BufferSpilled
	BufferRestored
)

// Allocated returns the event that announces a.
func (a *Allocation) Allocated() Event {
	e := Event{Kind: BufferAllocated, Buffer: a.ID, Size: a.Size, Stream: a.Asker().Stream, Label: a.Label, Site: a.Site, Mode: a.Mode}
	e.Unplanned = a.Traits&Spillable != 0
	if a.Page != nil {
		e.Page, e.Offset = a.Page.ID, a.Offset
	}
	return e
}

// Watcher receives a service's events. It joins a running service, so it may be told of a buffer twice, once by
// Catch and once by Emit, or of one that it never saw begin. It passes on a consistent story.
type Watcher struct {
	receive func(Event)
	// spilled has each buffer that it has been told of, and whether that is in host memory.
	spilled map[uint64]bool
}

func (w *Watcher) tell(e Event) {
	spilled, known := w.spilled[e.Buffer]
	switch e.Kind {
	case BufferAllocated:
		if known {
			return
		}
		w.spilled[e.Buffer] = false
	case BufferSpilled, BufferRestored:
		if !known || spilled == (e.Kind == BufferSpilled) {
			return
		}
		w.spilled[e.Buffer] = !spilled
	case BufferMoved, BufferReleased:
		if !known {
			return
		}
		if e.Kind == BufferReleased {
			delete(w.spilled, e.Buffer)
		}
	}
	w.receive(e)
}

// watchers serializes events.
type watchers struct {
	watched atomic.Bool
	mu      lockrank.Mutex // guards list, and is held while a watcher is told
	list    []*Watcher
}

// Watched reports whether events are worth building.
func (s *watchers) Watched() bool { return s.watched.Load() }

// Emit tells every watcher.
func (s *Shared) Emit(e Event) {
	if !s.Watched() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.survive()
	for _, w := range s.list {
		w.tell(e)
	}
}

// survive is deferred while a watcher is told. Events come from any goroutine, in the middle of anything, so a
// watcher's panic must go no further.
func (s *Shared) survive() {
	if cause := recover(); cause != nil {
		s.Fail(Errorf(ErrInternal, "the service has stopped after a panic in an observer: %v\n%s", cause, debug.Stack()))
	}
}

// Watch starts to pass events to receive.
func (s *watchers) Watch(receive func(Event)) *Watcher {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := &Watcher{receive: receive, spilled: map[uint64]bool{}}
	s.list = append(s.list, w)
	s.watched.Store(true)
	return w
}

// Catch tells one watcher of something that happened before it began.
func (s *Shared) Catch(w *Watcher, e Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.survive()
	w.tell(e)
}

// Unwatch stops a watcher. It receives nothing once Unwatch has returned.
func (s *watchers) Unwatch(w *Watcher) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.list = slices.DeleteFunc(s.list, func(other *Watcher) bool { return other == w })
	s.watched.Store(len(s.list) > 0)
}
