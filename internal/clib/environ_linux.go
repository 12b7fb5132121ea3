package clib

import (
	"sync/atomic"
	"unsafe"

	"github.com/ebitengine/purego"
)

// AddToEnvironment puts an entry, as NAME=value, first in the environment that C code sees, if it can.
//
// setenv may free the list while another thread's getenv reads it, as the resolver's or a driver's does. So this swaps
// in a longer copy and leaves the old list as it is. The copy is never freed.
func AddToEnvironment(entry string) {
	environ, err := purego.Dlsym(purego.RTLD_DEFAULT, "environ")
	if err != nil {
		return
	}
	calloc, err := purego.Dlsym(purego.RTLD_DEFAULT, "calloc")
	if err != nil {
		return
	}
	const pointer = unsafe.Sizeof(environ)
	old := atomic.LoadUintptr(foreign[uintptr](environ))
	entries := []uintptr{0}
	for at := old; at != 0 && *foreign[uintptr](at) != 0; at += pointer {
		entries = append(entries, *foreign[uintptr](at))
	}
	// The block holds the list, its final null, and the entry's text.
	textAt := uintptr(len(entries)+1) * pointer
	block, _, _ := purego.SyscallN(calloc, 1, textAt+uintptr(len(entry))+1)
	if block == 0 {
		return
	}
	entries[0] = block + textAt
	copy(unsafe.Slice(foreign[byte](entries[0]), len(entry)), entry)
	copy(unsafe.Slice(foreign[uintptr](block), len(entries)), entries)
	atomic.CompareAndSwapUintptr(foreign[uintptr](environ), old, block)
}

// foreign turns an address in C's memory into a pointer.
func foreign[T any](address uintptr) *T { return *(**T)(unsafe.Pointer(&address)) }
