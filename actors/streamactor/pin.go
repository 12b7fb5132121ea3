package streamactor

import (
	"sync/atomic"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// Pin holds an allocation that a framework is using. It outlives its stream if need be.
type Pin struct {
	timeline.Pin
	stream *Actor
	// given is set once the program has given the pin up, and ended once it has ended.
	given, ended atomic.Bool
}

// errPinEnded answers the end of a pin that has ended.
var errPinEnded = core.Errorf(core.ErrReleased, "the pin has ended")

// Pin gives the address of a buffer, once the work before it has been submitted.
func (s *Actor) Pin(op *core.Op) (*Pin, error) {
	c, p := s.untilClosed(), &Pin{stream: s}
	return p, s.call(c, func() error { return s.pin(c, op, p) })
}

func (s *Actor) pin(c core.Cancel, op *core.Op, p *Pin) error {
	if err := s.checkUnrecorded(op); err != nil {
		return err
	}
	if err := s.log(c, func(w *timeline.Waiter) error { return s.timeline.BeginPin(s.work, op, &p.Pin, w) }); err != nil {
		return err
	}
	err := s.awaitSubmitted(c, p.Before)
	if err == nil {
		err = s.timeline.GrantPin(&p.Pin)
	}
	if err != nil {
		_ = s.timeline.Unpin(&p.Pin, nil) // the error that matters is the one in hand
	} else if s.Account() != nil {
		s.pins.Store(p, nil)
	}
	return err
}

// End ends the pin. If cause is not nil, it taints what the framework should have written.
func (p *Pin) End(cause error) error {
	if p.ended.Swap(true) {
		return errPinEnded
	}
	p.stream.pins.Delete(p)
	defer p.stream.peers.Device.Attend(core.Cancel{})
	return p.stream.timeline.Unpin(&p.Pin, cause)
}

// GiveUp precedes the program's one End or EndAfter.
func (p *Pin) GiveUp() error {
	if p == nil || p.given.Swap(true) || p.ended.Load() {
		return errPinEnded
	}
	return nil
}

// EndAfter ends the pin when a channel is closed. It does not wait.
func (p *Pin) EndAfter(fence <-chan struct{}) error {
	shared := p.stream.shared
	shared.Go(func() {
		select {
		case <-fence:
			_ = p.End(nil) // it fails only if the service or the account has ended, and then nothing is pinned
		case <-shared.Stopped():
		}
	})
	return shared.Err()
}
