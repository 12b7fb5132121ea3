//go:build !amd64

package prefetch

import "unsafe"

func forWriting(unsafe.Pointer, uintptr) {}
