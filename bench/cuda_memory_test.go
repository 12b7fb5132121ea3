//go:build linux

package bench

import (
	"fmt"
	"testing"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/internal/cudadriver"
	"github.com/tarn/tarn/internal/formats/trace"
	"github.com/tarn/tarn/internal/testing/cudatest"
	"github.com/tarn/tarn/internal/testing/must"
)

// It reports the device memory that the driver has handed out since the backend was opened, over what tarn reports, at
// the moment, of those sampled in a trace, at which tarn reports most.
func BenchmarkCUDAHeld(b *testing.B) {
	d := openRaw(b)
	free := func() (n int64) {
		d.use(func() { n = must.Get(d.FreeMemory()) })
		return n
	}
	for _, name := range headline {
		b.Run("trace="+name, func(b *testing.B) {
			service := open(b, tarn.Config{Backend: cudatest.Open(b), CleanupInterval: -1})
			before, player := free(), newPlayer(b, service, name)
			var reported, held int64
			player.Progress = func(int) {
				if now := must.Get(service.Report()).Usage.Reserved; now > reported {
					reported, held = now, before-free()
				}
			}
			for b.Loop() {
				check(b, pass(b, player))
			}
			b.ReportMetric(float64(held)/float64(reported), "held/reported")
		})
	}
}

// laneWork is how long a kernel runs on each new buffer. It is longer than a launch takes, so the GPU falls behind, and
// most buffers are released while their stream has yet to use them.
const laneWork = 50 * time.Microsecond

// play calls alloc, which returns how to free, for each allocation of a trace. It returns the peak of the live bytes.
func play(t *trace.Trace, alloc func(stream int, bytes int64) (free func())) (peak int64) {
	frees := map[int32]func(){}
	var live int64
	for _, e := range t.Events {
		switch e.Kind {
		case trace.KindAlloc:
			a := &t.Allocs[e.Index]
			frees[e.Index] = alloc(int(a.Stream), max(a.Bytes, 4))
			live += a.Bytes
			peak = max(peak, live)
		case trace.KindFree:
			frees[e.Index]()
			delete(frees, e.Index)
			live -= t.Allocs[e.Index].Bytes
		}
	}
	for _, free := range frees {
		free()
	}
	return peak
}

// It reports peak reserved over peak live bytes for the traces that have several streams, each of which runs kernels on
// a CUDA stream of its own. An operation is a cold pass.
func BenchmarkCUDALanes(b *testing.B) {
	d := openRaw(b)
	for _, name := range allTraces(b) {
		t := load(b, name)
		if len(t.Streams) < 2 {
			continue
		}
		measure := func(by string, pass func(*testing.B, *trace.Trace) (reserved, live int64)) {
			b.Run(fmt.Sprintf("trace=%s/by=%s", name, by), func(b *testing.B) {
				for b.Loop() {
					reserved, live := pass(b, t)
					b.ReportMetric(float64(reserved)/float64(live), "reserved/live")
				}
			})
		}
		measure("cudaMallocAsync", d.playOnPool)
		measure("tarn", playOnLanes)
	}
}

func playOnLanes(b *testing.B, t *trace.Trace) (reserved, live int64) {
	service := must.Get(tarn.Open(tarn.Config{Backend: cudatest.Open(b), CleanupInterval: -1}))
	defer func() { check(b, service.Close()) }()
	kernel := must.Get(service.Compile(cudatest.Kernel("spin")))
	var streams []*tarn.Stream
	for range t.Streams {
		streams = append(streams, newStream(b, service))
	}
	live = play(t, func(stream int, bytes int64) func() {
		buffer := must.Get(streams[stream].Alloc(bytes))
		must.Succeed(streams[stream].Launch(kernel, tarn.Grid{X: 1}, tarn.In(buffer), tarn.Out(buffer), tarn.Uniform(uint64(laneWork))))
		return func() { must.Succeed(buffer.Release()) }
	})
	return totals(b, service).PeakReserved, live
}

// playOnPool uses the calls behind cudaMallocAsync on the device's own pool, with its default settings.
func (d *rawDriver) playOnPool(b *testing.B, t *trace.Trace) (reserved, live int64) {
	const reservedHigh = 6 // CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH
	library := must.Get(purego.Dlopen(cudatest.Library(b), purego.RTLD_NOW))
	var (
		defaultPool func(pool *uintptr, gpu cudadriver.Device) int32
		get, set    func(pool uintptr, attribute int32, value unsafe.Pointer) int32
		alloc       func(at *cudadriver.Address, size int64, s cudadriver.Stream) int32
		free        func(at cudadriver.Address, s cudadriver.Stream) int32
	)
	for name, function := range map[string]any{
		"cuDeviceGetDefaultMemPool": &defaultPool, "cuMemPoolGetAttribute": &get, "cuMemPoolSetAttribute": &set,
		"cuMemAllocAsync": &alloc, "cuMemFreeAsync": &free,
	} {
		purego.RegisterLibFunc(function, library, name)
	}
	ok := func(code int32) {
		if code != 0 {
			b.Fatal("the driver's pool gave error ", code)
		}
	}
	d.use(func() {
		var pool uintptr
		ok(defaultPool(&pool, d.gpu))
		ok(set(pool, reservedHigh, unsafe.Pointer(&reserved)))
		var streams []*rawSpinner
		for range t.Streams {
			streams = append(streams, d.newSpinner(0))
		}
		live = play(t, func(stream int, bytes int64) func() {
			s := streams[stream]
			ok(alloc(&s.cell, bytes, s.stream))
			s.launch(laneWork)
			at := s.cell
			return func() { ok(free(at, s.stream)) }
		})
		// Synchronizing also has the pool give its memory back, so the next pass is cold.
		for _, s := range streams {
			must.Succeed(d.Synchronize(s.stream))
			must.Succeed(d.DestroyStream(s.stream))
		}
		ok(get(pool, reservedHigh, unsafe.Pointer(&reserved)))
	})
	return reserved, live
}
