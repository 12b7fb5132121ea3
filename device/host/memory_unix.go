//go:build linux || darwin

package host

import "golang.org/x/sys/unix"

// mapMemory reserves no swap, since most of a large page may never be touched.
func mapMemory(size int) ([]byte, error) {
	return unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
}

func unmapMemory(bytes []byte) error { return unix.Munmap(bytes) }
