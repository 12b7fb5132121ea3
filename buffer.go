package tarn

import "github.com/tarn/tarn/internal/core"

// Buffer is a handle to device memory: a small value, safe to copy and to use from any goroutine on any stream.
// Copies of a handle are the same owner. The zero Buffer is invalid. Its methods are:
//
//	Size() int64
//	Release() error                           // gives up this owner's claim; never waits
//	Retain() (Buffer, error)                  // makes another owner, to be released on its own
//	Slice(offset, size int64) (Buffer, error) // a view: no owner, and valid while the one it was cut from is
//	SoleOwner() (bool, error)                 // whether no other owner exists
//
// The memory is reused once every owner has released it and no queued operation, pin or graph needs it.
type Buffer = core.Buffer

// AllocOption adjusts an allocation.
type AllocOption struct {
	label  string
	zeroed bool
}

// Label names a buffer in errors, traces and profiles. It may have up to 1,024 bytes.
func Label(label string) AllocOption { return AllocOption{label: label} }

// Zeroed makes a buffer start as zeros.
func Zeroed() AllocOption { return AllocOption{zeroed: true} }

// Alloc returns a buffer of size bytes, which may be 0. Its contents are unspecified unless it is [Zeroed]. Alloc
// waits only if the device has to make room. It fails with [ErrTooBig] or an [OutOfMemoryError].
func (s *Stream) Alloc(size int64, options ...AllocOption) (Buffer, error) {
	if len(options) == 0 && !s.derived && s.sites == nil {
		return s.actor.AllocPlain(size)
	}
	label, zeroed := merge(options)
	return s.actor.Alloc(size, label, s.sites.Here(), core.Manner{Mode: s.mode, Scope: s.scope, Zeroed: zeroed})
}

// TryAlloc is Alloc from the room that the stream already has. It never creates a page and never waits for the
// device: it fails with [ErrNoRoom] or [ErrBusy] instead.
func (s *Stream) TryAlloc(size int64, options ...AllocOption) (Buffer, error) {
	label, zeroed := merge(options)
	return s.actor.Alloc(size, label, s.sites.Here(), core.Manner{Mode: s.mode, Scope: s.scope, Zeroed: zeroed, Try: true})
}

func merge(options []AllocOption) (label string, zeroed bool) {
	for _, option := range options {
		if option.label != "" {
			label = option.label
		}
		zeroed = zeroed || option.zeroed
	}
	return label, zeroed
}
