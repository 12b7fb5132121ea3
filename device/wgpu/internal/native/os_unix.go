//go:build unix

package native

import (
	"sync"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/tarn/tarn/internal/clib"
)

var pthreadSelf = sync.OnceValues(func() (uintptr, error) { return purego.Dlsym(purego.RTLD_DEFAULT, "pthread_self") })

func currentThread() threadID {
	self, _ := pthreadSelf() // openLibrary has reported any error
	thread, _, _ := purego.SyscallN(self)
	return threadID(thread)
}

func openLibrary(path string) (uintptr, error) {
	if _, err := pthreadSelf(); err != nil {
		return 0, err
	}
	return clib.Open(path)
}

// loadedPath names the file that holds symbol, which the system may have found by its own search.
func loadedPath(_, symbol uintptr, asked string) string {
	dladdr, err := purego.Dlsym(purego.RTLD_DEFAULT, "dladdr")
	if err != nil {
		return asked
	}
	var c caller
	info := reserve[uintptr](&c, 4) // a Dl_info, which begins with the file's name
	if uint32(c.call(dladdr, symbol, address(info))) == 0 {
		return asked
	}
	return unix.BytePtrToString(foreign[byte](info[0]))
}

// These systems pass a WGPUStringView in two registers.

func newCallback1(f func(a uintptr, message stringView, id, token uintptr)) uintptr {
	return purego.NewCallback(func(a, data, length, id, token uintptr) {
		f(a, stringView{data: data, length: length}, id, token)
	})
}

func newCallback2(f func(a, b uintptr, message stringView, id uintptr)) uintptr {
	return purego.NewCallback(func(a, b, data, length, id uintptr) {
		f(a, b, stringView{data: data, length: length}, id)
	})
}

func newPlainCallback(f func(status, id, token uintptr)) uintptr { return purego.NewCallback(f) }
