package streamactor

import (
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// Pin holds an allocation that a framework is using. It outlives its stream if need be, and is ended once.
type Pin struct {
	timeline.Pin
	peers *Peers
}

// Pin gives the address of a buffer, once the work before it has been submitted.
func (s *Actor) Pin(op *core.Op) (*Pin, error) {
	c, p := s.untilClosed(), &Pin{peers: s.peers}
	return p, s.call(c, func() error {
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
		}
		return err
	})
}

// End ends the pin. If cause is not nil, it taints what the framework should have written.
func (p *Pin) End(cause error) error {
	defer p.peers.Device.Attend(core.Cancel{})
	return p.peers.Device.Timeline.Unpin(&p.Pin, cause)
}

// EndAfter ends the pin when a channel is closed. It does not wait.
func (p *Pin) EndAfter(fence <-chan struct{}) error {
	shared := p.peers.Shared
	shared.Go(func() {
		select {
		case <-fence:
			_ = p.End(nil) // it fails only if the service has, and then nothing is pinned
		case <-shared.Stopped():
		}
	})
	return shared.Err()
}
