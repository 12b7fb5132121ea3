package streamactor

import (
	"github.com/tarn/tarn/internal/core"
)

// PrepareCapture starts a warm-up. A graph will keep its pages in place, so outdated ones are emptied first.
func (s *Actor) PrepareCapture() error {
	c := s.untilClosed()
	return s.call(c, func() error {
		if !s.state.Capturing() && len(s.state.Dynamic().OutdatedPages()) > 0 {
			s.box.Park(func() { s.emptyOutdated(c, core.CapturePrepared) })
		}
		return s.state.PrepareCapture()
	})
}

// BeginCapture starts the recording.
func (s *Actor) BeginCapture() error { return s.call(s.untilClosed(), s.state.BeginCapture) }

// AbandonCapture ends a capture, if there is one, and discards what it recorded.
func (s *Actor) AbandonCapture() error {
	return s.call(s.untilClosed(), func() error { s.abandonCapture(); return nil })
}

func (s *Actor) abandonCapture() {
	ops, held, _ := s.state.EndCapture() // whatever was wrong with it no longer matters
	s.discard(ops, held)
}

func (s *Actor) discard(ops []core.Op, held []*core.Allocation) {
	s.timeline.UnrefKernels(ops)
	for _, a := range held {
		a.Drop()
	}
}

func (s *Actor) record(op *core.Op) error {
	if op.Kind == core.Write {
		return s.checkUnrecorded(op)
	}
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
	return s.call(s.untilClosed(), func() error {
		ops, held, err := s.state.EndCapture()
		if err != nil {
			if failed := core.Outputs(core.Captured, ops, err); len(failed.Accesses) > 0 {
				s.timeline.Reject(s.work, failed)
			}
			s.discard(ops, held)
			return err
		}
		d, r := s.peers.Device, core.RecordingOf(g)
		r.Shared, r.Ops, r.Held = s.shared, ops, held
		r.Free = func() {
			d.Timeline.UnrefRecording(r)
			d.DestroyUnused()
		}
		s.timeline.AddRecording(r)
		return nil
	})
}
