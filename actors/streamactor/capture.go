package streamactor

import (
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// PrepareCapture starts a warm-up. A graph will keep its pages in place, so outdated ones are emptied first.
func (s *Actor) PrepareCapture() error {
	c := s.untilClosed()
	return s.call(c, func() error { return s.prepareCapture(c) })
}

func (s *Actor) prepareCapture(c core.Cancel) error {
	if !s.state.Capturing() && len(s.state.Dynamic().OutdatedPages()) > 0 {
		s.box.Park(func() { s.emptyOutdated(c, core.CapturePrepared, true) })
	}
	return s.state.PrepareCapture()
}

// BeginCapture starts the recording.
func (s *Actor) BeginCapture() error { return s.call(s.untilClosed(), s.state.BeginCapture) }

// AbandonCapture ends a capture, if there is one, and discards what it recorded.
func (s *Actor) AbandonCapture() error {
	return s.call(s.untilClosed(), func() error { s.abandonCapture(); return nil })
}

func (s *Actor) abandonCapture() {
	var r core.Recording
	_ = s.state.EndCapture(&r) // whatever was wrong with it no longer matters
	s.discard(r.Ops, r.Held)
}

func (s *Actor) discard(ops []core.Op, held []*core.Allocation) {
	s.timeline.UnrefKernels(ops)
	for _, a := range held {
		a.Captures.Add(-1)
		a.Drop()
	}
}

func (s *Actor) record(op *core.Op) error {
	if op.Kind == core.Write {
		return s.checkUnrecorded(op)
	}
	defer s.timeline.BeginRecording(op)()
	if op.Program != nil && op.Err == nil {
		op.Err = s.timeline.RefKernel(op.Program)
	}
	err := s.state.Record(op, func(inputs *core.Op) error { return s.timeline.Tainted(s.work, inputs) })
	if err != nil && op.Err == nil { // the recording is full
		s.discard([]core.Op{*op}, nil)
	}
	return err
}

// EndCapture ends the capture, and fills in its graph. If the recording has failed, it taints the recorded outputs.
func (s *Actor) EndCapture(g *core.GraphHandle) error {
	c := s.untilClosed()
	return s.call(c, func() error { return s.endCapture(c, g) })
}

func (s *Actor) endCapture(c core.Cancel, g *core.GraphHandle) error {
	d, r := s.peers.Device, core.RecordingOf(g)
	err, shared := s.state.EndCapture(r), false
	r.Shared, r.Group, r.Free = s.shared, &s.graphs, func() {
		d.Timeline.UnrefRecording(r)
		d.DestroyUnused()
	}
	if err == nil {
		err = s.log(c, func(w *timeline.Waiter) (err error) {
			shared, err = s.timeline.AddRecording(s.work, r, w)
			return err
		})
	}
	if err != nil {
		if failed := core.Outputs(core.Captured, r.Ops, err); len(failed.Accesses) > 0 {
			s.timeline.Reject(s.work, failed)
		}
		s.discard(r.Ops, r.Held)
	}
	if shared {
		// The next graph's inputs would otherwise land in the pages that were saved, and pin them.
		s.state.Collect()
		s.state.FreeAll()
		s.state.Dynamic().Cleanup(core.Explicit)
	}
	return err
}
