package cuda

import (
	"fmt"

	"github.com/tarn/tarn/device"
)

// Pointer returns the CUdeviceptr of a tarn.Pin's Range, which holds until the pin ends. It is 0 for the zero Range.
// Any goroutine may call it.
func (b *Backend) Pointer(r device.Range) (uintptr, error) {
	if r == (device.Range{}) {
		return 0, nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	found, err := b.locateIn(device.Main, r)
	if err != nil {
		return 0, err
	}
	return uintptr(found.address), nil
}

// OnStream calls work with the CUstream of a tarn.Pin's Lane, and returns its error. What work queues there runs after
// all that the pins made so far must follow, and before whatever follows their Unpin. Meanwhile the goroutine is locked
// to a thread on which the backend's context is current.
//
// Queue work only inside OnStream, and do not keep the stream: at other times tarn's own work may not have reached it.
// Any goroutine may call it, but not beside Close.
func (b *Backend) OnStream(lane int, work func(stream uintptr) error) error {
	if work == nil {
		return fmt.Errorf("%w: OnStream needs a function", device.ErrUnsupported)
	}
	l, err := b.lane(lane)
	if err != nil {
		return err
	}
	submitted, _ := l.fences()
	l.awaitIssued(submitted)
	if err := b.lostError(); err != nil {
		return err
	}
	return b.inContext(func() error { return work(uintptr(l.stream)) })
}
