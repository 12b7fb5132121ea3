package tarn

import (
	"github.com/tarn/tarn/actors/streamactor"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
)

// Pin is a buffer's address, for a framework that records its own commands. The backend turns Range.Buffer into a
// native handle. Other allocations share that device buffer, so touch nothing outside Range.
type Pin struct {
	// Range is the zero Range for an allocation of 0 bytes.
	Range device.Range
	// Lane is the queue to which the framework submits its work. It is 0 unless the backend has several.
	Lane int

	pin *streamactor.Pin
}

// Pin keeps the buffer of an [In], [Out] or [InOut] argument alive and in place, and submits the stream's work and all
// that the argument must follow, so that what the framework then submits to the device's queue runs after it. In and
// InOut fail with a [TaintError] if the buffer is known to be tainted; Out clears its taints. Code that does not use
// that queue, such as Go code on the host backend, must call [Stream.Sync] on the buffer first.
func (s *Stream) Pin(arg Arg) (*Pin, error) {
	op := s.newOp()
	defer recycle(op)
	op.SetPin(s.shared, core.Arg(arg))
	pin, err := s.actor.Pin(op)
	if err != nil {
		return nil, err
	}
	return publicPin(pin), nil
}

func publicPin(pin *streamactor.Pin) *Pin { return &Pin{Range: pin.Range, Lane: pin.Lane, pin: pin} }

// Unpin ends the pin, once the framework's work has finished or has been submitted to the device's queue. tarn puts
// a fence behind that work, and keeps the memory until it has passed.
func (p *Pin) Unpin() error { return p.UnpinAfter(nil) }

// UnpinAfter ends the pin when fence is closed, for work that runs elsewhere than on the device's queue. It does not
// wait. A nil fence has already passed.
func (p *Pin) UnpinAfter(fence <-chan struct{}) error {
	if err := p.pin.GiveUp(); err != nil {
		return err
	}
	if fence == nil {
		return p.pin.End(nil)
	}
	return p.pin.EndAfter(fence)
}

// Fail is Unpin for work that failed. If the argument was Out or InOut, it taints the buffer with cause.
// Operations queued before that have read the old bytes, so end a pin before queuing any that depend on its work.
func (p *Pin) Fail(cause error) error {
	if cause == nil {
		return core.Errorf(ErrInvalid, "Fail needs a cause")
	}
	if err := p.pin.GiveUp(); err != nil {
		return err
	}
	return p.pin.End(cause)
}
