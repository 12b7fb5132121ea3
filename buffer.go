package tarn

import "github.com/tarn/tarn/internal/core"

// Buffer is a handle to device memory: a small value, safe to copy and to use from any goroutine on any stream.
// Copies of a handle are the same owner. The zero Buffer is invalid.
//
// The memory is reused once every owner has released it and no queued operation, pin or graph needs it.
type Buffer core.Buffer

// Size returns the number of bytes.
func (b Buffer) Size() int64 { return core.Buffer(b).Size() }

// Label returns the name that the buffer was given with [Label]. It is empty if the handle is no longer valid.
func (b Buffer) Label() string { return core.Buffer(b).Label() }

// String describes any handle, as in: buffer "logits" of 12 bytes.
func (b Buffer) String() string { return core.Buffer(b).String() }

// Release gives up this owner's claim. It never waits, and is safe straight after queuing work on the buffer.
func (b Buffer) Release() error { return core.Buffer(b).Release() }

// Retain returns a new owner of the same bytes, to be released on its own. The owner of a view keeps the whole
// allocation alive.
func (b Buffer) Retain() (Buffer, error) { return buffer(core.Buffer(b).Retain()) }

// Slice returns a view of size bytes from offset. A view is no owner: it is valid until the owner that it was cut
// from is released, and is not itself released.
func (b Buffer) Slice(offset, size int64) (Buffer, error) {
	return buffer(core.Buffer(b).Slice(offset, size))
}

// SoleOwner reports whether no other owner of the allocation exists, so that writing in place can surprise no one.
// Views, queued work, pins and graphs are not owners.
func (b Buffer) SoleOwner() (bool, error) { return core.Buffer(b).SoleOwner() }

func buffer(b core.Buffer, err error) (Buffer, error) { return Buffer(b), err }

// AllocOption adjusts an allocation.
type AllocOption struct {
	label             string
	zeroed, spillable bool
}

// Label names a buffer in errors, traces and profiles. It may have up to 1,024 bytes.
func Label(label string) AllocOption { return AllocOption{label: label} }

// Zeroed makes a buffer start as zeros.
func Zeroed() AllocOption { return AllocOption{zeroed: true} }

// Spillable lets a buffer go to host memory when the device has no room, within Config.SpillBudget. The buffers that
// were used longest ago go first, and each comes back by itself when it is next used. It is [Auto] in any window.
func Spillable() AllocOption { return AllocOption{spillable: true} }

// Alloc returns a buffer of size bytes, which may be 0. Its contents are unspecified unless it is [Zeroed]. Alloc
// waits only if the device has to make room. It fails with [ErrTooBig] or an [OutOfMemoryError].
func (s *Stream) Alloc(size int64, options ...AllocOption) (Buffer, error) {
	if len(options) == 0 && !s.derived && s.sites == nil {
		return buffer(s.actor.AllocPlain(size))
	}
	label, flags := s.merge(options)
	return buffer(s.actor.Alloc(size, label, s.sites.Here(), flags))
}

// TryAlloc is Alloc from the room that the stream already has. It never creates a page, spills or waits for the
// device: it fails with [ErrNoRoom] or [ErrBusy] instead.
func (s *Stream) TryAlloc(size int64, options ...AllocOption) (Buffer, error) {
	label, flags := s.merge(options)
	flags.Try = true
	return buffer(s.actor.Alloc(size, label, s.sites.Here(), flags))
}

func (s *Stream) merge(options []AllocOption) (label string, flags core.AllocFlags) {
	flags = core.AllocFlags{Mode: s.mode, Scope: s.scope}
	for _, option := range options {
		if option.label != "" {
			label = option.label
		}
		flags.Zeroed = flags.Zeroed || option.zeroed
		flags = flags.WithSpillable(option.spillable)
	}
	return label, flags
}

// Resize returns a buffer of size bytes in place of b, which it ends with all its views. The new one has b's contents and
// taints as far as both reach, and its label and options. Any bytes beyond those are unspecified. After an error, b is
// still good. It fails with [ErrInvalid] unless b is the only owner of a whole buffer.
//
// The buffer stays where it is if there is room behind it, or if it has a page to itself that the backend can enlarge, as
// CUDA can. Otherwise Resize copies it to a place with room to grow by up to a quarter, and waits for that copy. The
// budget needs room only for the new size.
func (s *Stream) Resize(b Buffer, size int64) (Buffer, error) {
	op := s.bufferOp(core.Resize, b)
	defer recycle(op)
	return buffer(s.actor.Resize(op, core.Buffer(b), size))
}

func (s *Stream) bufferOp(kind core.OpKind, b Buffer) *core.Op {
	op := s.newOp()
	op.SetBuffer(kind, s.shared, core.Buffer(b))
	return op
}
