//go:build linux

package bench

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/internal/cudadriver"
	"github.com/tarn/tarn/internal/testing/cudatest"
	"github.com/tarn/tarn/internal/testing/must"
)

// spinner is one stream, of tarn's or of the bare driver. Its methods panic on an error, since goroutines call them.
type spinner interface {
	// use runs work, inside which alone the other methods may be called.
	use(work func())
	// launch queues a kernel that takes so long, and reads what the one before it wrote.
	launch(time.Duration)
	// read waits for the last kernel's result.
	read()
	// capture records so many launches, and returns a function that replays them.
	capture(launches int) (replay func())
}

// tarnSpinner allocates a temporary for each launch, and releases the one before.
type tarnSpinner struct {
	b      *testing.B
	stream *tarn.Stream
	kernel *tarn.Kernel
	last   tarn.Buffer
}

func (s *tarnSpinner) use(work func()) { work() }

func (s *tarnSpinner) launch(d time.Duration) {
	next := must.Get(s.stream.Alloc(4))
	must.Succeed(s.stream.Launch(s.kernel, tarn.Grid{X: 1}, tarn.In(s.last), tarn.Out(next), tarn.Uniform(uint64(d))))
	must.Succeed(s.last.Release())
	s.last = next
}

func (s *tarnSpinner) read() { must.Succeed(s.stream.ReadInto(s.b.Context(), make([]byte, 4), s.last)) }

func (s *tarnSpinner) capture(launches int) func() {
	run := func() {
		chain := *s
		chain.last = must.Get(s.stream.Alloc(4))
		for range launches {
			chain.launch(0)
		}
		must.Succeed(chain.last.Release())
	}
	must.Succeed(s.stream.PrepareCapture())
	run()
	must.Succeed(s.stream.BeginCapture())
	run()
	graph := must.Get(s.stream.EndCapture())
	return func() { must.Succeed(s.stream.Replay(graph)) }
}

// rawSpinner allocates nothing.
type rawSpinner struct {
	*rawDriver
	stream       cudadriver.Stream
	queue        cudadriver.Queue
	cell, result cudadriver.Address
	duration     time.Duration
	params       [3]unsafe.Pointer
}

func (s *rawSpinner) launch(d time.Duration) {
	s.duration, s.params = d, [3]unsafe.Pointer{unsafe.Pointer(&s.cell), unsafe.Pointer(&s.cell), unsafe.Pointer(&s.duration)}
	must.Succeed(s.queue.Launch(s.spin, [3]uint32{1, 1, 1}, [3]uint32{1, 1, 1}, 0, s.params[:]))
}

func (s *rawSpinner) read() {
	must.Succeed(cmp.Or(s.queue.Copy(s.result, s.cell, 4), s.Synchronize(s.stream)))
}

func (s *rawSpinner) capture(launches int) func() {
	graph := must.Get(s.BuildGraph(s.context, func(q cudadriver.Queue) error {
		chain := *s
		chain.queue = q
		for range launches {
			chain.launch(0)
		}
		return nil
	}))
	return func() { must.Succeed(s.LaunchGraph(s.stream, graph)) }
}

type rawDriver struct {
	*cudadriver.Driver
	gpu     cudadriver.Device
	context cudadriver.Context
	spin    cudadriver.Function
}

func (d *rawDriver) use(work func()) {
	must.Succeed(d.Enter(d.context))
	defer d.Leave()
	work()
}

func (d *rawDriver) newSpinner(cell cudadriver.Address) *rawSpinner {
	stream := must.Get(d.NewStream(0))
	return &rawSpinner{rawDriver: d, stream: stream, queue: d.On(stream), cell: cell, result: must.Get(d.AllocPinned(4))}
}

// alloc returns device memory until the benchmark ends.
func (d *rawDriver) alloc(b *testing.B, size int64) cudadriver.Address {
	at := must.Get(d.ReserveAddresses(size))
	must.Succeed(d.Map(d.gpu, at, size))
	b.Cleanup(func() { d.use(func() { check(b, cmp.Or(d.Unmap(at, size), d.FreeAddresses(at, size))) }) })
	return at
}

// openRaw leaves it to the context's release to free what is made in it.
func openRaw(b *testing.B) *rawDriver {
	if !cudatest.Real() {
		b.Skip("it needs a real GPU: set TARN_TEST_CUDA=1")
	}
	d := &rawDriver{Driver: must.Get(cudadriver.Load(cudatest.Library(b)))}
	d.gpu = must.Get(d.Devices())[0].Device
	d.context = must.Get(d.Retain(d.gpu))
	b.Cleanup(func() { check(b, d.Release(d.gpu)) })
	d.use(func() { d.spin = must.Get(d.Function(must.Get(d.LoadModule(cudatest.PTX)), "spin")) })
	return d
}

// besideRaw runs a benchmark on so many streams of the driver's, and then of tarn's.
func besideRaw(b *testing.B, streams int, body func(*testing.B, []spinner)) {
	d := openRaw(b)
	var raw, own []spinner
	service := open(b, tarn.Config{Backend: cudatest.Open(b)})
	kernel := must.Get(service.Compile(cudatest.Kernel("spin")))
	d.use(func() {
		const granule = 2 << 20
		cells := d.alloc(b, granule)
		for i := range int64(streams) {
			raw = append(raw, d.newSpinner(cells.Add(256*i)))
			s := newStream(b, service)
			own = append(own, &tarnSpinner{b, s, kernel, must.Get(s.Alloc(4, tarn.Zeroed()))})
		}
	})
	b.Run(fmt.Sprintf("streams=%d/by=raw", streams), func(b *testing.B) { body(b, raw) })
	b.Run(fmt.Sprintf("streams=%d/by=tarn", streams), func(b *testing.B) { body(b, own) })
}

// chains has each stream run so many kernels, on a goroutine of its own.
func chains(streams []spinner, launches int, each time.Duration) {
	var all sync.WaitGroup
	for _, s := range streams {
		all.Go(func() {
			s.use(func() {
				for range launches {
					s.launch(each)
				}
				s.read()
			})
		})
	}
	all.Wait()
}

// An operation is 20 chained kernels of 1 ms on every stream.
func BenchmarkCUDAOverlap(b *testing.B) {
	for _, n := range []int{1, 16} {
		besideRaw(b, n, func(b *testing.B, streams []spinner) {
			chains(streams, 20, time.Millisecond)
			for b.Loop() {
				chains(streams, 20, time.Millisecond)
			}
		})
	}
}

// An operation is a launch and a read, while another stream runs kernels of 1 ms.
func BenchmarkCUDABesideAFlood(b *testing.B) {
	besideRaw(b, 2, func(b *testing.B, streams []spinner) {
		var stop atomic.Bool
		var flood sync.WaitGroup
		flood.Go(func() {
			for !stop.Load() {
				chains(streams[:1], 200, time.Millisecond)
			}
		})
		s := streams[1]
		s.use(func() {
			for b.Loop() {
				s.launch(0)
				s.read()
			}
		})
		stop.Store(true)
		flood.Wait()
	})
}

// An operation is a launch on any stream. tarn also allocates and releases a buffer for it.
func BenchmarkCUDALaunch(b *testing.B) {
	for _, n := range []int{1, 8} {
		besideRaw(b, n, func(b *testing.B, streams []spinner) { chains(streams, b.N/n+1, 0) })
	}
}

// An operation is one kernel of a graph of 200.
func BenchmarkCUDAReplay(b *testing.B) {
	const launches = 200
	besideRaw(b, 1, func(b *testing.B, streams []spinner) {
		s := streams[0]
		s.use(func() {
			replay := s.capture(launches)
			run := func(replays int) {
				for range replays {
					replay()
				}
				s.read()
			}
			run(4)
			b.ResetTimer()
			run(b.N)
			per(b, launches)
		})
	})
}

func BenchmarkCUDATransfer(b *testing.B) {
	const size = 256 << 20
	d, data := openRaw(b), make([]byte, size)
	for i := range data {
		data[i] = byte(i)
	}
	measure := func(name string, transfer func() error) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(size)
			check(b, transfer())
			for b.Loop() {
				check(b, transfer())
			}
		})
	}
	var stream cudadriver.Stream
	var onDevice, pinned cudadriver.Address
	d.use(func() {
		stream, onDevice, pinned = must.Get(d.NewStream(0)), d.alloc(b, size), must.Get(d.AllocPinned(size))
	})
	raw := func(dst, src cudadriver.Address) func() error {
		return func() (err error) {
			d.use(func() { err = cmp.Or(d.On(stream).Copy(dst, src, size), d.Synchronize(stream)) })
			return err
		}
	}
	pageable := cudadriver.Address(uintptr(unsafe.Pointer(&data[0])))
	s := newStream(b, open(b, tarn.Config{Backend: cudatest.Open(b), SpillBudget: size}))
	buffer := must.Get(tarn.Upload(s, data, tarn.Spillable())) // One that was never written would be spilled without a copy.
	measure("way=up/by=pinned", raw(onDevice, pinned))
	measure("way=up/by=pageable", raw(onDevice, pageable))
	measure("way=up/by=tarn", func() error { return cmp.Or(s.Write(buffer, data), s.Sync(b.Context())) })
	measure("way=down/by=pinned", raw(pinned, onDevice))
	measure("way=down/by=pageable", raw(pageable, onDevice))
	measure("way=down/by=tarn", func() error { return s.ReadInto(b.Context(), data, buffer) })
	// Each of these times one way, after an untimed step that goes the other.
	alternate := func(name string, untimed, timed func(tarn.Buffer) error) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(size)
			check(b, cmp.Or(untimed(buffer), timed(buffer)))
			for b.Loop() {
				b.StopTimer()
				check(b, untimed(buffer))
				b.StartTimer()
				check(b, cmp.Or(timed(buffer), s.Sync(b.Context())))
			}
		})
	}
	alternate("way=down/by=spill", s.Prefetch, s.Spill)
	alternate("way=up/by=restore", s.Spill, s.Prefetch)
}
