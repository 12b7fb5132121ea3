// Package chunks has a list that grows without copying. On millions of items, append's copies and the collections
// that they cause would take most of a read's time and memory.
package chunks

import "slices"

const chunkLength = 1024

// List is a list of items, which never move. Its zero value is empty.
type List[T any] struct {
	parts  [][]T
	length int
}

// Add appends an item, and returns its index.
func (l *List[T]) Add(item T) int {
	if l.length%chunkLength == 0 {
		l.parts = append(l.parts, make([]T, 0, chunkLength))
	}
	last := &l.parts[len(l.parts)-1]
	*last = append(*last, item)
	l.length++
	return l.length - 1
}

// Len returns the number of items.
func (l *List[T]) Len() int { return l.length }

// At returns the item at an index.
func (l *List[T]) At(index int) *T { return &l.parts[index/chunkLength][index%chunkLength] }

// Slice returns a copy of the items.
func (l *List[T]) Slice() []T { return slices.Concat(l.parts...) }
