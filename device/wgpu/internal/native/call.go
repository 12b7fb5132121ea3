package native

import (
	"runtime"
	"unsafe"

	"github.com/ebitengine/purego"
)

// caller makes C calls without allocating. One goroutine uses it at a time.
//
// Whatever a call gets by pointer is first copied into the arena, which is always pinned, or else into memory that is
// pinned until that call returns.
type caller struct {
	// args outlives each call because purego moves a fresh argument list to the heap.
	args   [20]uintptr
	arena  []uint64
	used   int
	pinner runtime.Pinner
}

const arenaWords = 512

func (c *caller) call(fn uintptr, args ...uintptr) uintptr {
	n := copy(c.args[:], args)
	result, _, _ := purego.SyscallN(fn, c.args[:n]...)
	if c.used > arenaWords {
		c.pinner.Unpin()
	}
	c.used = 0
	return result
}

// callWithStruct calls a function whose last parameter is a struct of more than 16 bytes, passed by value, and whose
// others are at most six words.
func callWithStruct[T any](c *caller, fn uintptr, last T, args ...uintptr) {
	var all [len(c.args)]uintptr
	n := copy(all[:], args)
	if runtime.GOARCH == "amd64" && runtime.GOOS != "windows" {
		// System V puts the struct on the stack, which is where words go once the six registers are full.
		const registers = 6
		words := unsafe.Slice((*uintptr)(unsafe.Pointer(&last)), unsafe.Sizeof(last)/8)
		n = registers + copy(all[registers:], words)
	} else {
		all[n] = put(c, last)
		n++
	}
	c.call(fn, all[:n]...)
}

// reserve returns n zero values for the next call, which can be read until the arena is next used.
// T must hold no Go pointer.
func reserve[T any](c *caller, n int) []T {
	var zero T
	words := max(1, (n*int(unsafe.Sizeof(zero))+7)/8)
	if c.arena == nil {
		c.arena = make([]uint64, arenaWords)
		pinner := new(runtime.Pinner)
		pinner.Pin(&c.arena[0])
		runtime.AddCleanup(c, (*runtime.Pinner).Unpin, pinner)
	}
	var room []uint64
	if c.used+words <= arenaWords {
		room = c.arena[c.used:][:words]
		clear(room)
	} else {
		room = make([]uint64, words)
		c.pinner.Pin(&room[0])
	}
	c.used += words
	return unsafe.Slice((*T)(unsafe.Pointer(&room[0])), n)
}

func address[T any](pinned []T) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(pinned))) }

func put[T any](c *caller, value T) uintptr {
	room := reserve[T](c, 1)
	room[0] = value
	return address(room)
}

func putSlice[T any](c *caller, values []T) uintptr {
	if len(values) == 0 {
		return 0
	}
	room := reserve[T](c, len(values))
	copy(room, values)
	return address(room)
}

func putString(c *caller, s string) stringView {
	return stringView{data: putSlice(c, unsafe.Slice(unsafe.StringData(s), len(s))), length: uintptr(len(s))}
}

// foreign turns an address in the library's memory into a pointer.
func foreign[T any](address uintptr) *T { return *(**T)(unsafe.Pointer(&address)) }

// String copies the text. The library always gives explicit lengths.
func (v stringView) String() string {
	if v.data == 0 {
		return ""
	}
	return string(unsafe.Slice(foreign[byte](v.data), v.length))
}

func cBool(b bool) uint32 {
	if b {
		return 1
	}
	return 0
}
