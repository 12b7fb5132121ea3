package serve

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/tarn/tarn/internal/wire"
)

// Listen listens on a socket that only its owner can use, or on TCP.
func Listen(address string) (net.Listener, error) {
	path, isSocket := wire.SocketPath(address)
	switch {
	case !isSocket:
		return net.Listen("tcp", address)
	case path == "" || strings.HasPrefix(path, "@"):
		return nil, fmt.Errorf("%s names no file, and a socket without one is open to every user", address)
	case len(path) >= len(syscall.RawSockaddrUnix{}.Path):
		return nil, fmt.Errorf("the path of a socket can have %d bytes, and %s has %d", len(syscall.RawSockaddrUnix{}.Path)-1, path, len(path))
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if err := removeStale(path); err != nil {
		return nil, err
	}
	return listenPrivately(path)
}

// removeStale removes the socket of a server that was killed.
func removeStale(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("%s exists, and is not a socket", path)
	}
	connection, err := net.Dial("unix", path)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return os.Remove(path)
	}
	if err != nil {
		return err
	}
	return errors.Join(fmt.Errorf("another server is listening on %s", path), connection.Close())
}

// Address returns what a client dials to reach a listener.
func Address(listener net.Listener) string {
	at := listener.Addr()
	if at.Network() != "unix" {
		return at.String()
	}
	if filepath.IsAbs(at.String()) {
		return "unix://" + filepath.ToSlash(at.String())
	}
	return "unix:" + at.String()
}
