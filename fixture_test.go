package tarn_test

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/device/wgpu"
	"github.com/tarn/tarn/internal/testing/cudatest"
	"github.com/tarn/tarn/internal/testing/gputest"
)

const (
	KiB = 1 << 10
	MiB = 1 << 20
	GiB = 1 << 30
)

// platform names a real backend.
type platform string

const (
	onHost  platform = "host"
	onWGPU  platform = "wgpu"
	onLanes platform = "lanes"
	onCUDA  platform = "cuda"
)

// onBoth runs a test on the host and on wgpu.
func onBoth(t *testing.T, test func(*testing.T, platform)) {
	for _, p := range []platform{onHost, onWGPU} {
		t.Run(string(p), func(t *testing.T) { test(t, p) })
	}
}

type computeStorage interface {
	device.Storage
	device.Compute
}

func (p platform) backend(t *testing.T) computeStorage {
	t.Helper()
	switch p {
	case onHost:
		return host.New(host.Options{})
	case onLanes:
		return host.New(host.Options{Lanes: 4})
	case onCUDA:
		return cudatest.Open(t)
	}
	return gputest.Open(t)
}

// hardware shrinks a device. Every one has an alignment of 256, so that figures agree across platforms.
type hardware struct {
	maxBuffer, maxBinding, capacity int64
}

// shrunk is a backend that refuses, as a driver does, what its hardware cannot hold.
type shrunk struct {
	computeStorage
	info     device.Info
	capacity int64
	held     int64
	sizes    map[device.Buffer]int64
}

func (h hardware) around(inner computeStorage) device.Storage {
	info := inner.Info()
	info.Limits.Alignment, info.Limits.MaxBuffer = 256, cmp.Or(h.maxBuffer, GiB)
	info.Limits.MaxBinding = min(info.Limits.MaxBinding, cmp.Or(h.maxBinding, GiB))
	s := &shrunk{computeStorage: inner, info: info, capacity: h.capacity, sizes: map[device.Buffer]int64{}}
	if signaler, ok := inner.(device.Signaler); ok {
		return struct {
			*shrunk
			device.Signaler
		}{s, signaler}
	}
	return s
}

func (s *shrunk) Info() device.Info { return s.info }

func (s *shrunk) Create(kind device.Kind, size int64) (device.Buffer, error) {
	switch {
	case kind != device.Main:
		return s.computeStorage.Create(kind, size)
	case size > s.info.Limits.MaxBuffer:
		return 0, fmt.Errorf("%w: a buffer of %d bytes", device.ErrUnsupported, size)
	case s.capacity > 0 && s.held+size > s.capacity:
		return 0, fmt.Errorf("%w: the driver is full", device.ErrOutOfMemory)
	}
	id, err := s.computeStorage.Create(kind, size)
	if err == nil {
		s.held, s.sizes[id] = s.held+size, size
	}
	return id, err
}

func (s *shrunk) Destroy(id device.Buffer) {
	s.held -= s.sizes[id]
	delete(s.sizes, id)
	s.computeStorage.Destroy(id)
}

// fixture is a service with one stream. When the test ends it releases what came through keep, closes the service,
// and checks that the backend was used by its rules and holds nothing.
type fixture struct {
	t       *testing.T
	svc     *tarn.Service
	s       *tarn.Stream
	inner   computeStorage
	faults  devicetest.Faulty
	kernels map[string]*tarn.Kernel
	kept    []interface{ Release() error }
}

// start opens a fixture. Unless the configuration says otherwise nothing happens on a timer, so work stays queued
// until something waits for it.
func (p platform) start(t *testing.T, h hardware, config tarn.Config) *fixture {
	t.Helper()
	f, err := p.tryStart(t, h, config)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func (p platform) plain(t *testing.T) *fixture {
	t.Helper()
	return p.start(t, hardware{}, tarn.Config{})
}

func (p platform) tryStart(t *testing.T, h hardware, config tarn.Config) (*fixture, error) {
	t.Helper()
	inner := p.backend(t)
	return startOn(t, inner, h.around(inner), config)
}

// startOn opens a fixture on a backend that is inner, or wraps it.
func startOn(t *testing.T, inner computeStorage, backend device.Storage, config tarn.Config) (f *fixture, err error) {
	t.Helper()
	f = &fixture{t: t, inner: inner, kernels: map[string]*tarn.Kernel{}}
	f.faults = devicetest.NewFaulty(backend, devicetest.Options{})
	config.Backend = f.faults
	config.FlushDelay, config.CleanupInterval = cmp.Or(config.FlushDelay, -1), cmp.Or(config.CleanupInterval, -1)
	t.Cleanup(func() { f.finish(config.Budget) })
	f.svc, err = tarn.Open(config)
	if err != nil {
		return nil, err
	}
	f.s = f.stream("main")
	return f, nil
}

func (f *fixture) finish(budget int64) {
	if f == nil {
		return
	}
	f.faults.Release()
	for _, owner := range f.kept {
		_ = owner.Release() // the test may have done so
	}
	if err := f.svc.Close(); err != nil && !errors.Is(err, tarn.ErrClosed) && !f.t.Failed() {
		f.t.Errorf("Close: %v", err)
	}
	for _, violation := range f.faults.Violations() {
		f.t.Error(violation)
	}
	stats := f.faults.Stats()
	lost := f.faults.Injected(devicetest.DeviceLoss) > 0 // only Close frees what a lost device held
	if !stats.Closed || !lost && (stats.LiveBuffers != 0 || stats.LiveKernels != 0 || stats.LiveMainBytes != 0) {
		f.t.Errorf("after Close the backend has %+v", stats)
	}
	if budget > 0 && stats.PeakMainBytes > budget {
		f.t.Errorf("the backend held %d bytes under a budget of %d", stats.PeakMainBytes, budget)
	}
	if gpu, ok := f.inner.(*wgpu.Backend); ok && gpu.Live() != (wgpu.Objects{}) {
		f.t.Errorf("after Close wgpu has %+v", gpu.Live())
	}
}

func (f *fixture) ok(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) is(err, want error) {
	f.t.Helper()
	if !errors.Is(err, want) {
		f.t.Fatalf("got %v, want %q", err, want)
	}
}

func (f *fixture) equal(what string, got, want int64) {
	f.t.Helper()
	if got != want {
		f.t.Fatalf("%s: got %d, want %d", what, got, want)
	}
}

func (f *fixture) atMost(what string, got, limit int64) {
	f.t.Helper()
	if got > limit {
		f.t.Fatalf("%s: got %d, want at most %d", what, got, limit)
	}
}

// until waits for something that another goroutine brings about.
func until(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for start := time.Now(); !done(); time.Sleep(100 * time.Microsecond) {
		if time.Since(start) > concPatience {
			tb.Fatal("gave up waiting until " + what)
		}
	}
}

func (f *fixture) awaitNoKernels() {
	f.t.Helper()
	until(f.t, "the kernels are destroyed", func() bool { return f.faults.Stats().LiveKernels == 0 })
}

func errorOf[T any](_ T, err error) error { return err }

func (f *fixture) stream(name string) *tarn.Stream {
	f.t.Helper()
	s, err := f.svc.NewStream(name)
	f.ok(err)
	return s
}

func (f *fixture) keep(b tarn.Buffer, err error) tarn.Buffer {
	f.t.Helper()
	f.ok(err)
	f.kept = append(f.kept, b)
	return b
}

func (f *fixture) alloc(s *tarn.Stream, size int64, options ...tarn.AllocOption) tarn.Buffer {
	f.t.Helper()
	return f.keep(s.Alloc(size, options...))
}

func (f *fixture) filled(s *tarn.Stream, size int64, value byte, options ...tarn.AllocOption) tarn.Buffer {
	f.t.Helper()
	b := f.alloc(s, size, options...)
	f.ok(s.Fill(b, value))
	return b
}

func (f *fixture) view(b tarn.Buffer, offset, size int64) tarn.Buffer {
	f.t.Helper()
	v, err := b.Slice(offset, size)
	f.ok(err)
	return v
}

func (f *fixture) release(buffers ...tarn.Buffer) {
	f.t.Helper()
	for _, b := range buffers {
		f.ok(b.Release())
	}
}

func (f *fixture) read(b tarn.Buffer) []byte {
	f.t.Helper()
	data, err := f.s.Read(f.t.Context(), b)
	f.ok(err)
	return data
}

func (f *fixture) contains(b tarn.Buffer, want []byte) {
	f.t.Helper()
	if got := f.read(b); !bytes.Equal(got, want) {
		f.t.Fatalf("read %.300s, want %.300s", runLengths(got), runLengths(want))
	}
}

// holds checks that every byte of b is value.
func (f *fixture) holds(b tarn.Buffer, value byte) {
	f.t.Helper()
	f.contains(b, bytes.Repeat([]byte{value}, int(b.Size())))
}

func runLengths(data []byte) string {
	var out []byte
	for len(data) > 0 {
		n := len(data)
		if bytes.Count(data, data[:1]) != n {
			for n = 1; data[n] == data[0]; {
				n++
			}
		}
		out, data = fmt.Appendf(out, " %d×%s", data[0], shortSize(int64(n))), data[n:]
		if len(out) > KiB {
			break
		}
	}
	return cmp.Or(string(bytes.TrimSpace(out)), "nothing")
}

func shortSize(n int64) string {
	switch {
	case n > 0 && n%MiB == 0:
		return fmt.Sprint(n/MiB, "MiB")
	case n > 0 && n%KiB == 0:
		return fmt.Sprint(n/KiB, "KiB")
	}
	return fmt.Sprint(n)
}

func (f *fixture) report() tarn.Report {
	f.t.Helper()
	report, err := f.svc.Report()
	f.ok(err)
	return report
}

func (f *fixture) cleanup() {
	f.t.Helper()
	f.ok(f.svc.Cleanup(f.t.Context()))
}

// capture warms up with work, and then records it.
func (f *fixture) capture(s *tarn.Stream, work func()) *tarn.Graph {
	f.t.Helper()
	f.ok(s.PrepareCapture())
	work()
	f.ok(s.BeginCapture())
	work()
	g, err := s.EndCapture()
	f.ok(err)
	f.kept = append(f.kept, g)
	return g
}
