package bulk

import "unsafe"

const cacheLine = 64

// move copies between slices of one length. It writes past the caches, which spares reading each line of dst first.
func move(dst, src []byte) {
	head := min(int(-uintptr(unsafe.Pointer(unsafe.SliceData(dst)))%cacheLine), len(dst))
	tail := head + (len(dst)-head)/cacheLine*cacheLine
	copy(dst[:head], src)
	if tail > head {
		streamLines(&dst[head], &src[head], tail-head)
	}
	copy(dst[tail:], src[tail:])
}

// streamLines needs dst to be aligned to a cache line, and size to be a positive multiple of one.
//
//go:noescape
func streamLines(dst, src *byte, size int)
