package host

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// mapMemory counts against the system's commit limit at once, but takes physical memory only when touched.
func mapMemory(size int) ([]byte, error) {
	address, err := windows.VirtualAlloc(0, uintptr(size), windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	if err != nil {
		return nil, err
	}
	// The collector never moves or frees this memory, so the address is as good as a pointer.
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), size), nil
}

func unmapMemory(bytes []byte) error {
	return windows.VirtualFree(uintptr(unsafe.Pointer(unsafe.SliceData(bytes))), 0, windows.MEM_RELEASE)
}
