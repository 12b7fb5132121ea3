package cudadriver

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// DriverName is the file that NVIDIA's driver installs.
const DriverName = "nvcuda.dll"

var compilerNames = func() []string {
	names := []string{"nvrtc64_130_0.dll", "nvrtc64_120_0.dll"}
	if toolkit := os.Getenv("CUDA_PATH"); toolkit != "" {
		names = append(names, filepath.Join(toolkit, "bin", "x64", names[0]), filepath.Join(toolkit, "bin", names[1]))
	}
	return names
}()

func openLibrary(path string) (uintptr, error) {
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

func findSymbol(library uintptr, name string) (uintptr, error) {
	return windows.GetProcAddress(windows.Handle(library), name)
}
