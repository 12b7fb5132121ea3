// Package pickle reads the plain data of Python's pickle protocols 2 to 5: numbers, text, lists, tuples and dicts.
// It knows no opcode that names or calls anything.
//
// The Go libraries for pickles have no limits, and build a map for each dict and 16 bytes for each item of a list. A
// PyTorch snapshot has millions of dicts, each with its own list of the same frames, and takes them many times its
// size. Here a value is four bytes, and equal lists share their items.
package pickle

import (
	"iter"

	"github.com/tarn/tarn/internal/formats/chunks"
)

// ref is a value. Its low bits are its kind, and the rest are a small number or an index into a list of objects.
type ref uint32

type kind uint8

const (
	none    kind = iota
	opaque       // a float, bytes or an integer of more than 64 bits, whose value is not kept
	small        // an integer that fits in the ref itself
	integer      // in objects.integers
	text         // in objects.texts
	list         // in objects.containers
	tuple        // likewise
	dict         // likewise
)

const (
	kindBits  = 3
	smallsEnd = 1 << (32 - kindBits)
)

func newRef(k kind, index int) ref { return ref(index)<<kindBits | ref(k) }
func (r ref) kind() kind           { return kind(r & (1<<kindBits - 1)) }
func (r ref) index() int           { return int(r >> kindBits) }

// objects holds what the refs of one pickle point to.
type objects struct {
	integers   chunks.List[int64]
	texts      chunks.List[string]
	containers chunks.List[container]
	// indexes has the values of each large dict that has been searched, by key.
	indexes map[ref]map[string]ref
}

type container struct {
	items  []ref // for a dict, each key and then its value
	depth  uint8 // of nesting, from 1
	shares bool  // whether other lists may have the same slice of items
}

// Value is a Python object. Asking it for what it lacks gives the zero result. The values of one pickle are not safe
// for concurrent use.
type Value struct {
	objects *objects
	ref     ref
}

// IsNone reports whether v is None, or is absent.
func (v Value) IsNone() bool { return v.ref.kind() == none }

// Int returns an integer. One that needs all 64 bits, as addresses and handles can, comes back negative.
func (v Value) Int() (int64, bool) {
	switch v.ref.kind() {
	case small:
		return int64(v.ref.index()), true
	case integer:
		return *v.objects.integers.At(v.ref.index()), true
	}
	return 0, false
}

// Text returns a string.
func (v Value) Text() string {
	if v.ref.kind() != text {
		return ""
	}
	return *v.objects.texts.At(v.ref.index())
}

// Get returns a dict's value for a key that is not empty.
func (v Value) Get(key string) Value {
	if v.ref.kind() != dict {
		return Value{}
	}
	const mostToScan = 64
	items := v.objects.containers.At(v.ref.index()).items
	if len(items) > mostToScan {
		return Value{v.objects, v.index(items)[key]}
	}
	for i := len(items) - 2; i >= 0; i -= 2 { // the last of equal keys counts
		if (Value{v.objects, items[i]}).Text() == key {
			return Value{v.objects, items[i+1]}
		}
	}
	return Value{}
}

// index keeps a large dict that is referred to many times from being scanned each time.
func (v Value) index(items []ref) map[string]ref {
	index := v.objects.indexes[v.ref]
	if index == nil {
		index = map[string]ref{}
		for i := 0; i < len(items); i += 2 {
			index[Value{v.objects, items[i]}.Text()] = items[i+1]
		}
		v.objects.indexes[v.ref] = index
	}
	return index
}

// List is the items of a list or a tuple.
type List struct {
	objects *objects
	items   []ref
}

// List returns the items of a list or a tuple.
func (v Value) List() List {
	if k := v.ref.kind(); k != list && k != tuple {
		return List{}
	}
	return List{v.objects, v.objects.containers.At(v.ref.index()).items}
}

// Len returns the number of items.
func (l List) Len() int { return len(l.items) }

// At returns an item, counted from 0.
func (l List) At(i int) Value {
	if i >= len(l.items) {
		return Value{}
	}
	return Value{l.objects, l.items[i]}
}

// All yields the items in order.
func (l List) All() iter.Seq2[int, Value] {
	return func(yield func(int, Value) bool) {
		for i, item := range l.items {
			if !yield(i, Value{l.objects, item}) {
				return
			}
		}
	}
}

// ListID is a key under which to remember what was made of a list.
type ListID struct{ first *ref }

// ID is the same only for lists that have the same items, and for most such lists it is.
func (l List) ID() ListID {
	if len(l.items) == 0 {
		return ListID{}
	}
	return ListID{&l.items[0]}
}
