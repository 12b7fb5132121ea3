// Package wire is what the two ends of proto/tarn/v1/device.proto have in common: its generated code, its limits, and the
// translation of package device's types and errors.
package wire

//go:generate protoc -I ../../proto --go_out=../.. --go_opt=module=github.com/tarn/tarn --go-grpc_out=../.. --go-grpc_opt=module=github.com/tarn/tarn --go-vtproto_out=../.. --go-vtproto_opt=module=github.com/tarn/tarn,features=marshal+size+unmarshal_unsafe tarn/v1/device.proto

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/tarn/tarn/internal/core"
)

// The limits of the protocol. docs/serve.md states them, and they can only rise.
const (
	// MaxMessage bounds the bytes of a message, and MaxParts its commands, arguments, ranges and strings together.
	MaxMessage = 16 << 20
	MaxParts   = 1 << 16
	// MaxSource bounds all the forms of a kernel together.
	MaxSource    = 8 << 20
	maxOverrides = 4096
	// MaxRead bounds the reads of a batch together.
	MaxRead = 8 << 20
)

// Piece is the most that tarn's own client writes or reads with one command.
const Piece = 1 << 20

// StreamWindow is what gRPC holds for a session before its peer has to wait. Left to itself, gRPC would keep raising that.
const StreamWindow = 4 << 20

// SocketBuffer is how much gRPC reads and writes at a time.
const SocketBuffer = 32 << 10

// DefaultAddress returns that of a socket in a folder of the user's own.
func DefaultAddress() (string, error) {
	folder := os.Getenv("XDG_RUNTIME_DIR")
	if folder == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("there is no folder for the socket: %w", err)
		}
		folder = filepath.Join(cache, "tarn")
	}
	return "unix://" + filepath.ToSlash(filepath.Join(folder, "tarn.sock")), nil
}

// SocketPath returns the path in "unix:///absolute" or "unix:relative". Any other address is TCP's.
func SocketPath(address string) (path string, isSocket bool) {
	path, isSocket = strings.CutPrefix(address, "unix:")
	return strings.TrimPrefix(path, "//"), isSocket
}

// CheckAddress refuses a bare path and a URL, for which gRPC would give errors that blame something else.
func CheckAddress(address string) error {
	if _, isSocket := SocketPath(address); !isSocket && strings.Contains(address, "/") {
		return core.Errorf(core.ErrInvalid, "a server's address is %q, and must be unix:///path or host:port", address)
	}
	return nil
}
