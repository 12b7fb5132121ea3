package tarn

import "github.com/tarn/tarn/internal/core"

// Graph is a recorded sequence of launches, copies and fills. It keeps their buffers, uniforms and kernels alive and
// in place until it is released, even if their owners release them.
type Graph core.GraphHandle

// Release lets go of what the graph keeps. Replays already made are unaffected, and a second Release does nothing.
func (g *Graph) Release() error { return (*core.GraphHandle)(g).Release() }

// PrepareCapture starts the warm-up for a graph. Run the work once and release what it allocates: the stream sets
// that memory aside for the recording. A capture covers all that is sent to the stream, so give it a stream that no
// other launcher is using.
func (s *Stream) PrepareCapture() error { return s.actor.PrepareCapture() }

// BeginCapture starts recording, after PrepareCapture. Launches, copies and fills are now stored instead of run.
// Writes, reads, syncs, pins, replays and allocations that would need a new page fail with [ErrCapture].
//
// Allocate the graph's inputs beforehand. A buffer allocated while recording may share memory with one released
// earlier in the recording, so it keeps no bytes from before a replay.
func (s *Stream) BeginCapture() error { return s.actor.BeginCapture() }

// EndCapture ends the capture and returns its graph. If a recorded operation was rejected or read a taint, it fails
// with [ErrCapture] and that cause, and taints the recorded outputs. Either way the stream is back to normal.
func (s *Stream) EndCapture() (*Graph, error) {
	g := new(core.GraphHandle)
	if err := s.actor.EndCapture(g); err != nil {
		return nil, err
	}
	return (*Graph)(g), nil
}

// AbandonCapture ends a capture, if there is one, and discards what it recorded.
func (s *Stream) AbandonCapture() error { return s.actor.AbandonCapture() }

// Replay queues a graph's operations, on any stream, just as if they were issued again with the same buffers: they
// follow all earlier work, and pass taints on. Write new inputs into the recorded buffers first.
func (s *Stream) Replay(g *Graph) error { return s.actor.Replay((*core.GraphHandle)(g), s.scope) }
