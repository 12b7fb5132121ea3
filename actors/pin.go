package actors

import (
	"errors"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine"
	"github.com/tarn/tarn/internal/queue"
)

// pin holds an allocation that a framework is using. It outlives its stream if need be.
type pin struct {
	service *service
	stream  *core.Home
	access  core.Access
}

func (s *stream) Pin(op *core.Op) (where device.Range, _ engine.Pin, err error) {
	err = s.call(background, func() error {
		if err := s.immediate(op); err != nil {
			return err
		}
		return s.log(background, stepFunc(func(q *queue.Queue) (err error) {
			where, err = q.Export(op)
			return err
		}))
	})
	if err != nil {
		return where, nil, err
	}
	access := op.Accesses[0]
	access.Allocation.Hold(access.Allocation.Gen)
	return where, &pin{s.service, s.home, access}, nil
}

func (p *pin) Unpin(after <-chan struct{}) error {
	if after == nil {
		defer p.access.Allocation.Drop()
		return p.service.device.call(func(q *queue.Queue) error { q.Import(p.access.Allocation); return nil })
	}
	go func() {
		select {
		case <-after:
			_ = p.Unpin(nil) // it fails only if the service has, and then nothing is pinned
		case <-p.service.done:
		}
	}()
	return p.service.shared.Err()
}

func (p *pin) Fail(cause error) error {
	op := &core.Op{Kind: core.Pin, Stream: p.stream, Accesses: []core.Access{p.access}, Err: cause}
	err := p.service.device.await(background, stepFunc(func(q *queue.Queue) error { return q.Reject(op) }))
	return errors.Join(err, p.Unpin(nil))
}
