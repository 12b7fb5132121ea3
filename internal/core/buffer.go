package core

import (
	"errors"
	"math"
)

// Buffer is what tarn.Buffer is made of, which documents its methods.
type Buffer struct {
	owner        *owner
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

// Slice returns a view.
func (b Buffer) Slice(offset, size int64) (Buffer, error) {
	if err := b.check(); err != nil && !IsPlaceholder(b) {
		return Buffer{}, err
	}
	if IsPlaceholder(b) && b.gen&isView == 0 {
		b.size = math.MaxInt64 // the view is checked against the buffer once that exists
	}
	if offset < 0 || size < 0 || offset > b.size || size > b.size-offset {
		return Buffer{}, Errorf(ErrRange, "a view of %d bytes at offset %d does not fit in %d bytes", size, offset, b.size)
	}
	return Buffer{owner: b.owner, gen: b.gen | isView, offset: b.offset + offset, size: size}, nil
}

// Retain returns a new owner.
func (b Buffer) Retain() (Buffer, error) {
	a, err := b.hold()
	if err != nil {
		return Buffer{}, err
	}
	if a.others.Load() >= maxOwners {
		a.Drop()
		return Buffer{}, Errorf(ErrLimit, "a buffer can be retained %d times at once", maxOwners)
	}
	if !a.countOwner(+1) {
		a.Drop()
		return Buffer{}, errReleased
	}
	return a.own(b.offset, b.size), nil
}

// own turns a hold into an owner that has been counted.
func (a *Allocation) own(offset, size int64) Buffer {
	return Buffer{owner: &owner{of: a}, gen: a.Gen, offset: offset, size: size}
}

// NewOwner returns a handle to the whole of an allocation that the caller holds.
func (a *Allocation) NewOwner() Buffer {
	a.Hold(a.Gen)
	a.others.Add(1)
	return a.own(0, a.Size)
}

// Release ends this owner.
func (b Buffer) Release() error {
	// The common case: the first owner, with nothing else holding the allocation.
	if t := b.owner; t != nil && b.gen&isView == 0 && t == &t.of.owner && !t.of.Table.Shared.closed.Load() &&
		t.state.CompareAndSwap(b.gen, b.gen+genOne) {
		t.of.End()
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
	case b.owner != &a.owner:
		if !b.owner.endIf(func() bool { return a.countOwner(-1) }) {
			return errReleased
		}
		a.Drop()
	case !a.orphan(b.gen):
		return errReleased
	}
	return nil
}

// Discard releases a first owner that the program was never given. It does so even once the service has closed, which
// would otherwise report it as the program's leak.
func Discard(b Buffer) error {
	err := b.Release()
	if !errors.Is(err, ErrServiceClosed) || b.gen&isView != 0 {
		return err
	}
	a := b.owner.of
	if !a.Hold(b.gen) {
		return errReleased
	}
	defer a.Drop()
	if !a.orphan(b.gen) {
		return errReleased
	}
	return nil
}

// SoleOwner reports whether no other owner exists.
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

// CheckWholeOwner returns an error unless b is the only owner of an allocation that the caller holds, and of all of it.
func CheckWholeOwner(b Buffer) error {
	switch sole, err := b.SoleOwner(); {
	case err != nil:
		return err
	case b.gen&isView != 0 || b.size != b.owner.of.Size:
		return Errorf(ErrInvalid, "a view cannot be resized: resize the buffer that it was cut from")
	case !sole:
		return Errorf(ErrInvalid, "a buffer that has other owners cannot be resized")
	}
	return nil
}

// Seize ends b and the caller's hold in one step, if nothing else has the allocation. Nobody can then come to have it,
// and the caller must End it.
func Seize(b Buffer) bool {
	a := b.owner.of
	if b.owner == &a.owner {
		return a.state.CompareAndSwap(b.gen|1, b.gen+genOne)
	}
	return b.owner.endIf(func() bool {
		return a.others.Load() == 1 && a.state.CompareAndSwap(b.gen+genOne|orphaned|2, b.gen+genOne) && a.countOwner(-1)
	})
}

// ReleaseForGood releases b and revokes its allocation in one step, if that has no other owner. The caller holds it.
func ReleaseForGood(b Buffer) bool {
	a := b.owner.of
	if b.owner == &a.owner {
		return a.others.CompareAndSwap(0, revoked) && a.orphan(b.gen)
	}
	if a.state.Load()&orphaned == 0 || !b.owner.endIf(func() bool { return a.others.CompareAndSwap(1, revoked) }) {
		return false
	}
	a.Drop()
	return true
}

// AllocationOf returns the record of a handle that the caller owns.
func AllocationOf(b Buffer) *Allocation { return b.owner.of }

func (b Buffer) check() error {
	t := b.owner
	switch {
	case t == nil && b.gen != 0:
		return ErrPlaceholder
	case t == nil:
		return errZeroBuffer
	case t.of.Table.Shared.closed.Load():
		return ErrServiceClosed
	case t == &t.of.owner && t.state.Load()&genMask != b.gen&^isView:
		return errReleased
	case t != &t.of.owner && (t.state.Load() == ownerEnded || t.of.others.Load() == revoked || !t.of.Alive(b.gen&^isView)):
		return errReleased
	}
	return nil
}

func (b Buffer) hold() (*Allocation, error) {
	if err := b.check(); err != nil {
		return nil, err
	}
	if !b.owner.of.Hold(b.gen &^ isView) {
		return nil, errReleased
	}
	return b.owner.of, nil
}

// CheckBuffer returns why a handle is not valid, or nil.
func CheckBuffer(b Buffer) error { return b.check() }

// IsZero reports whether b is the zero Buffer.
func IsZero(b Buffer) bool { return b.owner == nil }

// Hold checks a handle, and holds its allocation until that is dropped.
func (s *Shared) Hold(b Buffer) (*Allocation, error) {
	if b.owner != nil && b.owner.of.Table.Shared != s {
		return nil, errForeign
	}
	return b.hold()
}
