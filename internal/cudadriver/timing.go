package cudadriver

import (
	"time"
	"unsafe"
)

// NewTimedEvent returns an event that notes when its stream reaches it, or 0 with an error.
func (d *Driver) NewTimedEvent() (Event, error) {
	var e Event
	if err := d.check("cuEventCreate", call(d.fn.EventCreate, uintptr(unsafe.Pointer(&e)), 0)); err != nil {
		return 0, err
	}
	return e, nil
}

// Between returns the time from one timed event to another, which is negative if the second came first. Both have
// finished, and they may be of different streams.
func (d *Driver) Between(from, to Event) (time.Duration, error) {
	forward, err := d.elapsed(from, to)
	if err == nil && forward > 0 || Fatal(err) {
		return forward, err
	}
	// The driver's documentation does not say what it makes of events in the wrong order.
	backward, err := d.elapsed(to, from)
	return -backward, err
}

func (d *Driver) elapsed(from, to Event) (time.Duration, error) {
	var milliseconds float32
	code := call(d.fn.EventElapsedTime, uintptr(unsafe.Pointer(&milliseconds)), uintptr(from), uintptr(to))
	return time.Duration(float64(milliseconds) * float64(time.Millisecond)), d.check("cuEventElapsedTime", code)
}
