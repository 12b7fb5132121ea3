package native

import (
	"runtime"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/windows"

	"github.com/tarn/tarn/internal/clib"
)

func currentThread() threadID { return threadID(windows.GetCurrentThreadId()) }

func openLibrary(path string) (uintptr, error) { return clib.Open(path) }

// loadedPath names the library's file, which the system may have found by its own search.
func loadedPath(library, _ uintptr, asked string) string {
	name := make([]uint16, windows.MAX_LONG_PATH)
	n, err := windows.GetModuleFileName(windows.Handle(library), &name[0], uint32(len(name)))
	if err != nil {
		return asked
	}
	return windows.UTF16ToString(name[:n])
}

// Windows callbacks must return a word, which the library ignores.

func newPlainCallback(f func(status, id, token uintptr)) uintptr {
	return purego.NewCallback(func(status, id, token uintptr) uintptr {
		f(status, id, token)
		return 0
	})
}

// On amd64 a WGPUStringView arrives by reference, and on arm64 in two registers.

func newCallback1(f func(a uintptr, message stringView, id, token uintptr)) uintptr {
	return purego.NewCallback(func(a, w, x, y, z uintptr) uintptr {
		message, id, token := splitView(w, x, y, z)
		f(a, message, id, token)
		return 0
	})
}

func newCallback2(f func(a, b uintptr, message stringView, id uintptr)) uintptr {
	return purego.NewCallback(func(a, b, x, y, z uintptr) uintptr {
		message, id, _ := splitView(x, y, z, 0)
		f(a, b, message, id)
		return 0
	})
}

// splitView takes a WGPUStringView and the two words after it from four words of arguments.
func splitView(w, x, y, z uintptr) (_ stringView, first, second uintptr) {
	if runtime.GOARCH == "amd64" {
		return *foreign[stringView](w), x, y
	}
	return stringView{data: w, length: x}, y, z
}
