package clib

import (
	"path/filepath"

	"golang.org/x/sys/windows"
)

// Open loads the library at path, or by the system's search if path is a bare name.
func Open(path string) (uintptr, error) {
	// The default search would include the current folder, where anyone may have left a file of this name.
	flags := uintptr(windows.LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
	if filepath.Base(path) != path {
		var err error
		path, err = filepath.Abs(path)
		if err != nil {
			return 0, err
		}
		flags |= windows.LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR
	}
	handle, err := windows.LoadLibraryEx(path, 0, flags)
	return uintptr(handle), err
}

// Symbol returns the address of a function.
func Symbol(library uintptr, name string) (uintptr, error) {
	return windows.GetProcAddress(windows.Handle(library), name)
}
