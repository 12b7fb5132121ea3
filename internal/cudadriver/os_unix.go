//go:build unix

package cudadriver

import "github.com/ebitengine/purego"

// DriverName is the file that NVIDIA's driver installs.
const DriverName = "libcuda.so.1"

var compilerNames = []string{
	"libnvrtc.so.13", "libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so.13", "/usr/local/cuda/lib64/libnvrtc.so.12",
}

func openLibrary(path string) (uintptr, error) {
	return purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
}

func findSymbol(library uintptr, name string) (uintptr, error) { return purego.Dlsym(library, name) }
