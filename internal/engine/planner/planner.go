// Package planner gives addresses to allocations whose lifetimes are known in
// advance, so that two allocations that are live together never share a byte.
//
// [Fit] plans one address space and [Pack] plans a set of device buffers.
// [Verify] checks a packing from any source.
package planner

import (
	"errors"
	"fmt"
)

const (
	// MaxItems is the most items that one problem may hold.
	MaxItems = 1 << 23
	// MaxBytes bounds the sum of a problem's aligned sizes, so that no address
	// can overflow.
	MaxBytes = 1 << 61
)

// Item is an allocation of Size bytes that is live during [Lower, Upper). An
// item whose lifetime is empty conflicts with nothing, but still lies wholly
// inside the plan.
type Item struct{ Lower, Upper, Size int64 }

// The causes of a refusal, for errors.Is. An [*ItemError] carries those that
// concern one item.
var (
	ErrInvalidItem    = errors.New("invalid item")
	ErrItemTooLarge   = errors.New("item is larger than the largest buffer")
	ErrOverflow       = errors.New("sizes add up to more than 2^61 bytes")
	ErrTooManyItems   = errors.New("too many items")
	ErrInvalidOptions = errors.New("invalid planning options")
	ErrInvalidPacking = errors.New("invalid packing")
)

// ItemError names the item at fault.
type ItemError struct {
	Index int
	Item  Item
	Err   error
}

func (e *ItemError) Error() string {
	return fmt.Sprintf("item %d (%d bytes during [%d, %d)): %v", e.Index, e.Item.Size, e.Item.Lower, e.Item.Upper, e.Err)
}

func (e *ItemError) Unwrap() error { return e.Err }

// checkItems refuses what cannot be planned in buffers of at most maxSize
// bytes, which must be a multiple of alignment and at most MaxBytes.
func checkItems(items []Item, alignment, maxSize int64) error {
	if len(items) > MaxItems {
		return fmt.Errorf("%w: %d, and the limit is %d", ErrTooManyItems, len(items), MaxItems)
	}
	var sum int64
	for i, it := range items {
		var err error
		switch {
		case it.Size < 0:
			err = fmt.Errorf("%w: its size is negative", ErrInvalidItem)
		case it.Upper < it.Lower:
			err = fmt.Errorf("%w: its lifetime ends before it begins", ErrInvalidItem)
		case it.Size > MaxBytes:
			err = ErrOverflow
		case it.Size > maxSize:
			err = fmt.Errorf("%w, of %d bytes", ErrItemTooLarge, maxSize)
		default:
			sum += roundUp(it.Size, alignment)
			if sum > MaxBytes {
				err = ErrOverflow
			}
		}
		if err != nil {
			return &ItemError{Index: i, Item: it, Err: err}
		}
	}
	return nil
}

func roundUp(n, multiple int64) int64 { return (n + multiple - 1) / multiple * multiple }
