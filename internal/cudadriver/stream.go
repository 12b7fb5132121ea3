package cudadriver

import "unsafe"

type (
	// Stream is a CUstream.
	Stream uintptr
	// Event is a CUevent.
	Event uintptr
)

const (
	streamNonBlocking  = 1
	eventBlockingSync  = 1
	eventDisableTiming = 2
)

// Priorities returns the bounds of streams' priorities. The greatest is the lowest number.
func (d *Driver) Priorities() (least, greatest int32, err error) {
	code := call(d.fn.CtxGetStreamPriorityRange, uintptr(unsafe.Pointer(&least)), uintptr(unsafe.Pointer(&greatest)))
	return least, greatest, d.check("cuCtxGetStreamPriorityRange", code)
}

// NewStream returns a stream that is not ordered against the default stream.
func (d *Driver) NewStream(priority int32) (s Stream, err error) {
	code := call(d.fn.StreamCreateWithPriority, uintptr(unsafe.Pointer(&s)), streamNonBlocking, uintptr(priority))
	return s, d.check("cuStreamCreateWithPriority", code)
}

// DestroyStream frees a stream.
func (d *Driver) DestroyStream(s Stream) error {
	return d.check("cuStreamDestroy", call(d.fn.StreamDestroy, uintptr(s)))
}

// Synchronize waits for a stream, and may keep a core busy meanwhile.
func (d *Driver) Synchronize(s Stream) error {
	return d.check("cuStreamSynchronize", call(d.fn.StreamSynchronize, uintptr(s)))
}

// NewEvent returns an event that keeps no time. If it is sleepy, [Driver.AwaitEvent] sleeps instead of spinning.
func (d *Driver) NewEvent(sleepy bool) (e Event, err error) {
	flags := uintptr(eventDisableTiming)
	if sleepy {
		flags |= eventBlockingSync
	}
	code := call(d.fn.EventCreate, uintptr(unsafe.Pointer(&e)), flags)
	return e, d.check("cuEventCreate", code)
}

// DestroyEvent frees an event.
func (d *Driver) DestroyEvent(e Event) error {
	return d.check("cuEventDestroy", call(d.fn.EventDestroy, uintptr(e)))
}

// Record makes an event stand for all that the stream has been given.
func (d *Driver) Record(s Stream, e Event) error {
	return d.check("cuEventRecord", call(d.fn.EventRecord, uintptr(e), uintptr(s)))
}

// Follow orders a stream's later work after what the event stands for now.
func (d *Driver) Follow(s Stream, e Event) error {
	return d.check("cuStreamWaitEvent", call(d.fn.StreamWaitEvent, uintptr(s), uintptr(e), 0))
}

// Finished reports whether the work that an event stands for has finished. It needs no context.
func (d *Driver) Finished(e Event) (bool, error) {
	code := call(d.fn.EventQuery, uintptr(e))
	if code == NotReady {
		return false, nil
	}
	return code == 0, d.check("cuEventQuery", code)
}

// AwaitEvent waits for the work that an event stands for.
func (d *Driver) AwaitEvent(e Event) error {
	return d.check("cuEventSynchronize", call(d.fn.EventSynchronize, uintptr(e)))
}
