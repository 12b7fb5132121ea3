package core

import "sync/atomic"

// GraphHandle is what tarn.Graph is made of. It shows programs none of the fields of its Recording.
type GraphHandle struct {
	r Recording
	// maker is nil unless this is a placeholder.
	maker *int
}

// Recording is a recorded sequence of launches, copies and fills.
type Recording struct {
	Shared *Shared
	// Free drops the caller's reference.
	Free     func()
	released atomic.Bool
	Group    *GraphGroup

	// The timeline's lock guards these, once it has the recording.
	Ops []Op
	// Held lists each allocation that Ops name, with one hold on it.
	Held []*Allocation
	// Temporaries are those of them that nobody owns, and that carry nothing from one replay to the next.
	Temporaries []*Allocation
	// Refs counts the caller, and each replay that is waiting or being logged.
	Refs int
}

// GraphGroup is the graphs that one stream has captured, which share their temporaries. The timeline's lock guards it.
type GraphGroup struct {
	Recordings []*Recording
	// PartlyLogged is set while a replay has logged some of its operations and waits to log the rest.
	PartlyLogged bool
	// Shares is set once any temporary has been shared, and Last is then the recording that was last replayed.
	Shares bool
	Last   *Recording
}

// RecordingOf returns the inside of g.
func RecordingOf(g *GraphHandle) *Recording { return &g.r }

// Release drops the owner's reference, unless it has done so already.
func (g *GraphHandle) Release() error {
	if g == nil || g.r.Shared == nil {
		return errNoGraph
	}
	if g.r.Shared.closed.Load() {
		return ErrServiceClosed
	}
	g.r.Release()
	return nil
}

// Release drops the owner's reference, unless that has been done.
func (r *Recording) Release() {
	if !r.released.Swap(true) {
		r.Free()
	}
}

var errNoGraph = Errorf(ErrInvalid, "the graph is not one that EndCapture returned")

// CheckGraph refuses a graph that this service cannot replay.
func (s *Shared) CheckGraph(g *GraphHandle) error {
	switch {
	case g == nil || g.r.Shared == nil:
		return errNoGraph
	case g.r.Shared != s:
		return Errorf(ErrForeign, "the graph was captured by another service")
	case g.r.released.Load():
		return Errorf(ErrReleased, "the graph has been released")
	}
	return nil
}
