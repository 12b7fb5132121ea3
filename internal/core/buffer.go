package core

// Buffer is a handle to device memory: a small value, safe to copy and to use from any goroutine on any stream.
// Copies of a handle are the same owner. The zero Buffer is invalid.
type Buffer struct {
	ticket       *ticket
	gen          uint64 // the allocation's generation, plus isView
	offset, size int64
}

const (
	isView = 1
	// maxOwners leaves most of an allocation's holds to operations, whose number is bounded far lower.
	maxOwners = 1 << 20
)

var (
	errZeroBuffer  = Errorf(ErrInvalid, "the zero Buffer is not a handle")
	errReleased    = Errorf(ErrReleased, "the buffer's owner has released it")
	errForeign     = Errorf(ErrForeign, "the buffer was allocated by another service")
	errReleaseView = Errorf(ErrInvalid, "a view owns nothing: release the buffer that it was cut from")
)

// Size returns the number of bytes.
func (b Buffer) Size() int64 { return b.size }

// Slice returns a view of size bytes from offset. A view is no owner: it is valid until the owner that it was cut
// from is released, and is not itself released.
func (b Buffer) Slice(offset, size int64) (Buffer, error) {
	if err := b.check(); err != nil {
		return Buffer{}, err
	}
	if offset < 0 || size < 0 || offset > b.size || size > b.size-offset {
		return Buffer{}, Errorf(ErrRange, "a view of %d bytes at offset %d does not fit in %d bytes", size, offset, b.size)
	}
	return Buffer{ticket: b.ticket, gen: b.gen | isView, offset: b.offset + offset, size: size}, nil
}

// Retain returns a new owner of the same bytes, to be released on its own. The owner of a view keeps the whole
// allocation alive.
func (b Buffer) Retain() (Buffer, error) {
	a, err := b.hold()
	if err != nil {
		return Buffer{}, err
	}
	if a.others.Load() >= maxOwners {
		a.Drop()
		return Buffer{}, Errorf(ErrLimit, "a buffer can be retained %d times at once", maxOwners)
	}
	return a.own(b.offset, b.size), nil
}

// own turns a hold into an owner.
func (a *Allocation) own(offset, size int64) Buffer {
	a.others.Add(1)
	return Buffer{ticket: &ticket{of: a}, gen: a.Gen, offset: offset, size: size}
}

// NewOwner returns a handle to the whole of an allocation that the caller holds.
func (a *Allocation) NewOwner() Buffer {
	a.Hold(a.Gen)
	return a.own(0, a.Size)
}

// Release gives up this owner's claim. It never waits, and is safe straight after queuing work on the buffer.
func (b Buffer) Release() error {
	// The common case: the first owner, with nothing else holding the allocation.
	if t := b.ticket; t != nil && b.gen&isView == 0 && t == &t.of.ticket && !t.of.Home.Service.closed.Load() &&
		t.state.CompareAndSwap(b.gen, b.gen+genOne) {
		t.of.end()
		return nil
	}
	return b.releaseShared()
}

func (b Buffer) releaseShared() error {
	a, err := b.hold()
	if err != nil {
		return err
	}
	defer a.Drop()
	switch {
	case b.gen&isView != 0:
		return errReleaseView
	case b.ticket != &a.ticket:
		if b.ticket.state.Swap(1) != 0 {
			return errReleased
		}
		a.others.Add(-1)
		a.Drop()
		return nil
	}
	for {
		state := a.state.Load()
		if state&genMask != b.gen {
			return errReleased
		}
		if a.state.CompareAndSwap(state, state+genOne|orphaned) {
			return nil
		}
	}
}

// SoleOwner reports whether no other owner of the allocation exists, so that writing in place can surprise no one.
// Views, queued work, pins and graphs are not owners.
func (b Buffer) SoleOwner() (bool, error) {
	a, err := b.hold()
	if err != nil {
		return false, err
	}
	defer a.Drop()
	// The first owner is read first: it can make others, but once gone it never comes back.
	first := a.state.Load()&orphaned == 0
	others := a.others.Load()
	return first && others == 0 || !first && others == 1, nil
}

func (b Buffer) check() error {
	t := b.ticket
	switch {
	case t == nil:
		return errZeroBuffer
	case t.of.Home.Service.closed.Load():
		return ErrServiceClosed
	case t == &t.of.ticket && t.state.Load()&genMask != b.gen&^isView, t != &t.of.ticket && t.state.Load() != 0:
		return errReleased
	}
	return nil
}

func (b Buffer) hold() (*Allocation, error) {
	if err := b.check(); err != nil {
		return nil, err
	}
	if !b.ticket.of.Hold(b.gen &^ isView) {
		return nil, errReleased
	}
	return b.ticket.of, nil
}

// Acquire checks a handle and holds its allocation until the access is dropped.
func (s *Service) Acquire(b Buffer, dir Direction) (Access, error) {
	if b.ticket != nil && b.ticket.of.Home.Service != s {
		return Access{}, errForeign
	}
	a, err := b.hold()
	return Access{Allocation: a, Offset: b.offset, Size: b.size, Direction: dir}, err
}

// CheckBuffer returns why a handle is not valid, or nil.
func CheckBuffer(b Buffer) error { return b.check() }

// NumberOf returns the number by which events know the allocation of a valid handle.
func NumberOf(b Buffer) uint64 { return b.ticket.of.ID }

// IsZero reports whether b is the zero Buffer.
func IsZero(b Buffer) bool { return b.ticket == nil }
