package prefetch

import "unsafe"

//go:noescape
func forWriting(at unsafe.Pointer, size uintptr)
