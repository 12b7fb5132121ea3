package bench

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/tarn/tarn"
)

// These do the work of the BenchmarkRaw functions in device/wgpu, through the public API.

const (
	smallSize = 4 << 10
	largeSize = 256 << 20
)

var double = tarn.Source{Name: "double", WGSL: `
	@group(0) @binding(0) var<storage, read> src: array<f32>;
	@group(0) @binding(1) var<storage, read_write> dst: array<f32>;
	@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3<u32>) { dst[id.x] = src[id.x] * 2.0; }`}

// launcher allocates an output, launches on it and releases it.
func launcher(b *testing.B, service *tarn.Service) (s *tarn.Stream, launch func(), verify func()) {
	s = newStream(b, service)
	k, err := service.Compile(double)
	check(b, err)
	in, err := tarn.Upload(s, slices.Repeat([]float32{1.5}, smallSize/4))
	check(b, err)
	run := func() tarn.Buffer {
		out := alloc(b, s, smallSize)
		check(b, s.Launch(k, tarn.Grid{X: 1}, tarn.In(in), tarn.Out(out)))
		return out
	}
	return s, func() { check(b, run().Release()) }, func() {
		if got, err := tarn.Download[float32](b.Context(), s, run()); err != nil || got[0] != 3 {
			b.Fatal("wrong result", err)
		}
	}
}

func BenchmarkLaunch(b *testing.B) {
	b.Run("by=tarn", func(b *testing.B) {
		s, launch, verify := launcher(b, open(b, tarn.Config{Backend: gpu(b)}))
		verify()
		b.ReportAllocs()
		b.ResetTimer()
		for range b.N {
			launch()
		}
		check(b, s.Sync(b.Context()))
		b.StopTimer()
		verify()
	})
}

// BenchmarkGraph times tarn's own code for each of 100 launches, issued or replayed.
func BenchmarkGraph(b *testing.B) {
	const launches = 100
	service := open(b, tarn.Config{})
	s := newStream(b, service)
	k, err := service.Compile(double)
	check(b, err)
	x, y := alloc(b, s, smallSize), alloc(b, s, smallSize)
	issue := func() (err error) {
		for i := 0; i < launches && err == nil; i++ {
			err = s.Launch(k, tarn.Grid{X: 1}, tarn.In(x), tarn.Out(y))
			x, y = y, x
		}
		return err
	}
	check(b, errors.Join(s.PrepareCapture(), issue(), s.BeginCapture(), issue()))
	graph, err := s.EndCapture()
	check(b, err)
	for _, way := range []struct {
		name string
		run  func() error
	}{{"issue", issue}, {"replay", func() error { return s.Replay(graph) }}} {
		b.Run("way="+way.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				check(b, way.run())
			}
			per(b, launches)
		})
	}
}

func BenchmarkUpload(b *testing.B) {
	b.Run("by=tarn", func(b *testing.B) {
		s := newStream(b, open(b, tarn.Config{Backend: gpu(b)}))
		dst, data := alloc(b, s, largeSize), bytes.Repeat([]byte("tarn"), largeSize/4)
		for b.Loop() {
			check(b, errors.Join(s.Write(dst, data), s.Sync(b.Context())))
		}
		if got, err := s.Read(b.Context(), dst); !bytes.Equal(got, data) {
			b.Fatal("wrong data", err)
		}
	})
}

func BenchmarkDownload(b *testing.B) { benchmarkRead(b, largeSize) }
func BenchmarkRead4(b *testing.B)    { benchmarkRead(b, 4) }

func benchmarkRead(b *testing.B, size int64) {
	b.Run("by=tarn", func(b *testing.B) {
		s := newStream(b, open(b, tarn.Config{Backend: gpu(b)}))
		src, data := alloc(b, s, size), make([]byte, size)
		check(b, errors.Join(s.Fill(src, 7), s.ReadInto(b.Context(), data, src)))
		clear(data)
		for b.Loop() {
			check(b, s.ReadInto(b.Context(), data, src))
		}
		if data[size-1] != 7 {
			b.Fatal("wrong data")
		}
	})
}

// BenchmarkCold times a new service's first pass over each trace on a real GPU, and the backend's share of it.
func BenchmarkCold(b *testing.B) {
	for _, name := range headline {
		b.Run("trace="+name, func(b *testing.B) {
			var done tarn.Totals
			for range b.N {
				b.StopTimer()
				service, err := tarn.Open(tarn.Config{Backend: gpu(b)})
				check(b, err)
				p := newPlayer(b, service, name)
				b.StartTimer()
				check(b, pass(b, p))
				b.StopTimer()
				done = totals(b, service)
				check(b, service.Close())
			}
			b.ReportMetric(float64(done.CreateNanos), "create-ns")
			b.ReportMetric(float64(done.MoveNanos), "move-ns")
		})
	}
}
