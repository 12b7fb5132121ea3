// Package prefetch asks the processor for memory that is about to be written. A core takes lines from another's cache
// one store at a time, and all at once if it asks for them first.
package prefetch

import "unsafe"

// One fetches a value.
func One[T any](value *T) { forWriting(unsafe.Pointer(value), unsafe.Sizeof(*value)) }

// All fetches the elements of a slice.
func All[T any](values []T) {
	if len(values) > 0 {
		forWriting(unsafe.Pointer(&values[0]), uintptr(len(values))*unsafe.Sizeof(values[0]))
	}
}
