// Package servetest runs a server in the test's own process, on a real socket.
package servetest

import (
	"cmp"
	"context"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/device/remote"
	"github.com/tarn/tarn/internal/serve"
)

// Server is one that stops with its test. That fails if it has leaked a buffer.
type Server struct {
	Address string
	Service *tarn.Service
	// Stop returns what serving did. It may be called more than once.
	Stop func() error
}

// Socket returns the address of a socket in a new folder. That of the test has too long a name.
func Socket(tb testing.TB) string {
	tb.Helper()
	folder, err := os.MkdirTemp("", "tarn") //nolint:usetesting // see above
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = os.RemoveAll(folder) })
	return "unix://" + filepath.Join(folder, "s")
}

// Start serves a backend on a new socket.
func Start(tb testing.TB, backend device.Storage, config serve.Config) *Server {
	tb.Helper()
	listener, err := serve.Listen(Socket(tb))
	if err != nil {
		tb.Fatal(err)
	}
	return StartOn(tb, listener, backend, config)
}

// StartOn serves a backend on a listener.
func StartOn(tb testing.TB, listener net.Listener, backend device.Storage, config serve.Config) *Server {
	tb.Helper()
	service, err := tarn.Open(tarn.Config{Backend: backend, Budget: config.Budget, CleanupInterval: -1})
	if err != nil {
		tb.Fatal(err)
	}
	config.Service, config.Lease, config.Drain = service, cmp.Or(config.Lease, 5*time.Minute), cmp.Or(config.Drain, time.Minute)
	ctx, stop := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- serve.Run(ctx, listener, config) }()
	s := &Server{serve.Address(listener), service, sync.OnceValue(func() error {
		stop()
		return <-served
	})}
	tb.Cleanup(func() {
		_ = s.Stop() // a test that cares has asked already
		if err := service.Close(); err != nil {
			tb.Errorf("closing the server's service: %v", err)
		}
	})
	return s
}

// Dial connects a backend, which the caller must close.
func (s *Server) Dial(tb testing.TB) *remote.Backend {
	tb.Helper()
	far, err := remote.Dial(tb.Context(), s.Address, remote.Options{})
	if err != nil {
		tb.Fatal(err)
	}
	return far
}

// Only the host has kernels that a test can hold or fail at will, and those are Go functions. With both ends in one process, a
// client can send a function's number as the entry point, and the server can look it up.
var (
	functions    sync.Map
	lastFunction atomic.Int64
)

// Entry returns the entry point that stands for a function on a [Host].
func Entry(function device.HostFunc) string {
	entry := "go " + strconv.FormatInt(lastFunction.Add(1), 10) + " "
	functions.Store(entry, function)
	return entry
}

// Host is the server's half of that.
type Host struct{ *host.Backend }

// NewHost has so many lanes.
func NewHost(lanes int) Host { return Host{host.New(host.Options{Lanes: lanes})} }

// Compile takes an entry point from [Entry], which the real one may follow.
func (h Host) Compile(source device.Source) (device.Kernel, []device.Param, error) {
	end := strings.LastIndexByte(source.Entry, ' ') + 1
	if function, ok := functions.Load(source.Entry[:end]); ok {
		source.Host, _ = function.(device.HostFunc)
		source.Entry = source.Entry[end:]
	}
	return h.Backend.Compile(source)
}

// Abilities are the host's.
func (h Host) Abilities() device.Abilities { return declaredBy(h, h.Backend.Abilities()) }

// Client is the client's half.
type Client struct{ *remote.Backend }

// Compile sends a Go function's number.
func (c Client) Compile(source device.Source) (device.Kernel, []device.Param, error) {
	if source.Host != nil {
		source.Entry = Entry(source.Host) + source.Entry
	}
	return c.Backend.Compile(source)
}

// Abilities are the server's.
func (c Client) Abilities() device.Abilities { return declaredBy(c, c.Backend.Abilities()) }

func declaredBy(wrapper device.Storage, abilities device.Abilities) device.Abilities {
	abilities.Backend = wrapper
	return abilities
}
