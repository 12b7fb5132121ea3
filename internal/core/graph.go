package core

import "sync/atomic"

// Graph is a recorded sequence of launches, copies and fills. It keeps their buffers, uniforms and kernels alive and
// in place until it is released.
type Graph struct {
	r Recording
}

// Recording is the inside of a [Graph].
type Recording struct {
	Service *Service
	Ops     []Op
	// Held lists each allocation that Ops name, with one hold on it.
	Held []*Allocation
	// Free drops the caller's claim on the device.
	Free     func()
	released atomic.Bool

	// Under the device's turn.
	Users     int   // the caller, and each replay that is waiting or running
	Replaying *Home // the stream whose replay is partly logged
}

// RecordingOf returns the inside of g.
func RecordingOf(g *Graph) *Recording { return &g.r }

// Release lets go of what the graph keeps. Replays already made are unaffected, and a second Release does nothing.
func (g *Graph) Release() error {
	if g == nil || g.r.Service == nil {
		return errNoGraph
	}
	if g.r.Service.closed.Load() {
		return ErrServiceClosed
	}
	if !g.r.released.Swap(true) {
		g.r.Free()
	}
	return nil
}

var errNoGraph = Errorf(ErrInvalid, "the graph is not one that EndCapture returned")

// CheckGraph refuses a graph that this service cannot replay.
func (s *Service) CheckGraph(g *Graph) error {
	switch {
	case g == nil || g.r.Service == nil:
		return errNoGraph
	case g.r.Service != s:
		return Errorf(ErrForeign, "the graph was captured by another service")
	case g.r.released.Load():
		return Errorf(ErrReleased, "the graph has been released")
	}
	return nil
}
