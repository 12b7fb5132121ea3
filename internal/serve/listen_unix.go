//go:build unix

package serve

import (
	"net"
	"sync"
	"syscall"
)

// masking guards the process's umask.
var masking sync.Mutex

// listenPrivately uses the umask, since another user could connect before a change of the socket's mode.
func listenPrivately(path string) (net.Listener, error) {
	masking.Lock()
	defer masking.Unlock()
	defer syscall.Umask(syscall.Umask(0o077))
	return net.Listen("unix", path)
}
