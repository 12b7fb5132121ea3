package actors

import (
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/queue"
)

func (s *stream) PrepareCapture() error { return s.call(background, s.state.PrepareCapture) }
func (s *stream) BeginCapture() error   { return s.call(background, s.state.BeginCapture) }

func (s *stream) AbandonCapture() error {
	return s.call(background, func() error { s.abandon(); return nil })
}

func (s *stream) abandon() {
	ops, held, _ := s.state.EndCapture() // whatever was wrong with it no longer matters
	s.discard(ops, held)
}

func (s *stream) discard(ops []core.Op, held []*core.Allocation) {
	if len(ops) > 0 {
		s.service.device.do(func(q *queue.Queue) { q.Discard(ops) })
	}
	for _, a := range held {
		a.Drop()
	}
}

func (s *stream) record(op *core.Op) error {
	if op.Kind == core.Write {
		return s.immediate(op)
	}
	d := s.service.device
	if op.Program != nil && op.Err == nil {
		op.Err = d.call(func(q *queue.Queue) error { return q.Use(op.Program) })
	}
	err := s.state.Record(op, func(inputs *core.Op) error {
		return d.call(func(q *queue.Queue) error { return q.Tainted(inputs) })
	})
	if err != nil && op.Err == nil { // the recording is full
		s.discard([]core.Op{*op}, nil)
	}
	return err
}

func (s *stream) EndCapture() (g *core.Graph, err error) {
	err = s.call(background, func() error {
		ops, held, err := s.state.EndCapture()
		if err != nil {
			defer s.discard(ops, held)
			return s.doom(ops, err)
		}
		d, graph := s.service.device, new(core.Graph)
		r := core.RecordingOf(graph)
		r.Service, r.Ops, r.Held = s.service.shared, ops, held
		r.Free = func() { d.do(func(q *queue.Queue) { q.Leave(r) }) }
		return d.call(func(q *queue.Queue) error {
			q.Keep(r)
			g = graph
			return nil
		})
	})
	return g, err
}

// doom taints the outputs of a recording that will never run, and returns the cause.
func (s *stream) doom(ops []core.Op, cause error) error {
	failed := &core.Op{Kind: core.Captured, Stream: s.home, Err: cause}
	for _, op := range ops {
		for _, access := range op.Accesses {
			if access.Direction&core.Writes != 0 {
				failed.Accesses = append(failed.Accesses, access)
			}
		}
	}
	if len(failed.Accesses) == 0 {
		return cause
	}
	return s.log(background, &work{op: failed})
}
