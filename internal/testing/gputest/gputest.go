// Package gputest gives tests the wgpu backend. Without one they skip, or fail if TARN_REQUIRE_WGPU is 1, as it is in CI.
package gputest

import (
	"errors"
	"os"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/device/wgpu"
)

func excused(err error) bool {
	missing := errors.Is(err, wgpu.ErrNoLibrary) || errors.Is(err, wgpu.ErrVersion) || errors.Is(err, wgpu.ErrNoAdapter)
	return missing && os.Getenv("TARN_REQUIRE_WGPU") != "1"
}

func check(t *testing.T, err error) {
	t.Helper()
	if excused(err) {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// Wanted reports whether tests of wgpu should run.
func Wanted() bool {
	_, err := wgpu.Adapters(wgpu.Options{})
	return !excused(err)
}

// Need is for a test whose code opens the backend itself.
func Need(t *testing.T) {
	t.Helper()
	_, err := wgpu.Adapters(wgpu.Options{})
	check(t, err)
}

// Open opens the backend, which the caller must close.
func Open(t *testing.T) *wgpu.Backend {
	t.Helper()
	gpu, err := wgpu.Open(wgpu.Options{})
	check(t, err)
	return gpu
}

// OnEachBackend runs test on the host and on wgpu. Closing the service fails the test if a buffer leaked.
func OnEachBackend(t *testing.T, config tarn.Config, test func(*testing.T, *tarn.Service)) {
	on := func(t *testing.T, backend device.Storage) {
		config.Backend = backend
		svc, err := tarn.Open(config)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			if err := svc.Close(); err != nil {
				t.Error(err)
			}
		})
		test(t, svc)
	}
	t.Run("host", func(t *testing.T) { on(t, host.New(host.Options{})) })
	t.Run("wgpu", func(t *testing.T) { on(t, Open(t)) })
}
