package bench

import (
	"bytes"
	"cmp"
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/tarn/tarn"
)

// These do the work of the BenchmarkRaw functions in device/wgpu, through the public API.

const (
	smallSize = 4 << 10
	largeSize = 256 << 20
)

var increment = tarn.Source{Name: "increment", WGSL: `
	@group(0) @binding(0) var<storage, read> src: array<f32>;
	@group(0) @binding(1) var<storage, read_write> dst: array<f32>;
	@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3<u32>) { dst[id.x] = src[id.x] + 1.0; }`}

var add = tarn.Source{Name: "add", WGSL: `
	@group(0) @binding(0) var<storage, read> src: array<f32>;
	@group(0) @binding(1) var<storage, read_write> dst: array<f32>;
	@group(0) @binding(2) var<uniform> amount: f32;
	@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3<u32>) { dst[id.x] = src[id.x] + amount; }`}

// slow is increment with a detour of some microseconds, which the compiler cannot know to be needless.
var slow = tarn.Source{Name: "slow", WGSL: `
	@group(0) @binding(0) var<storage, read> src: array<f32>;
	@group(0) @binding(1) var<storage, read_write> dst: array<f32>;
	@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3<u32>) {
		var x = src[id.x];
		for (var i = 0u; i < arrayLength(&src); i++) { x = min(x * 1.5, src[id.x]); }
		dst[id.x] = x + 1.0;
	}`}

// slower is slow with a detour of about a millisecond.
var slower = tarn.Source{Name: "slower", WGSL: strings.Replace(slow.WGSL, "i < arrayLength", "i < 26u * arrayLength", 1)}

// warmLoop times all runs of work but a first one.
func warmLoop(b *testing.B, work func()) {
	work()
	for b.Loop() {
		work()
	}
}

// onThreads runs a benchmark as it is, and then with Go kept to one thread, as the raw peers use.
func onThreads(b *testing.B, run func(*testing.B)) {
	b.Run("by=tarn", run)
	b.Run("by=tarn-one-thread", func(b *testing.B) {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
		run(b)
	})
}

// launches is a way to allocate an output, launch on it and release it, again and again.
type launches struct {
	source   tarn.Source
	uniforms []tarn.Arg
	// kept is how many outputs stay live, and chained makes each launch read the output of the one before.
	kept    int
	chained bool
	// count is how many make one iteration, or 0 for 16,384.
	count int
}

// BenchmarkLaunch times small launches, up to the moment when the GPU has finished them.
func BenchmarkLaunch(b *testing.B) {
	service := open(b, tarn.Config{Backend: gpu(b)})
	onThreads(b, launches{source: increment}.on(service))
	b.Run("by=tarn-kept", launches{source: increment, kept: 256}.on(service))
	b.Run("by=tarn-uniform", launches{source: add, uniforms: []tarn.Arg{tarn.Uniform(float32(1))}}.on(service))
	b.Run("by=tarn-chained", launches{source: increment, kept: 1, chained: true}.on(service))
	b.Run("by=tarn-slow-kept", launches{source: slow, kept: 256}.on(service))
	b.Run("by=tarn-slow-chained", launches{source: slow, kept: 1, chained: true}.on(service))
	b.Run("by=tarn-slower-kept", launches{source: slower, kept: 256, count: 1 << 11}.on(service))
	b.Run("by=tarn-slower-chained", launches{source: slower, kept: 1, chained: true, count: 1 << 7}.on(service))
}

func (l launches) on(service *tarn.Service) func(*testing.B) {
	return func(b *testing.B) {
		n := cmp.Or(l.count, 1<<14)
		s := newStream(b, service)
		k, err := service.Compile(l.source)
		check(b, err)
		in, args, outs := alloc(b, s, smallSize), append([]tarn.Arg{{}, {}}, l.uniforms...), make([]tarn.Buffer, l.kept+1)
		for i := range outs {
			outs[i] = alloc(b, s, smallSize)
		}
		input, last := make([]float32, 64), 0
		b.ReportAllocs() // for all n launches
		warmLoop(b, func() {
			for i := range input {
				input[i]++ // so that no earlier result passes for this one
			}
			check(b, s.Write(in, tarn.AsBytes(input)))
			args[0] = tarn.In(in)
			for range n {
				last++
				if last == len(outs) {
					last = 0
				}
				check(b, outs[last].Release())
				outs[last] = alloc(b, s, smallSize)
				args[1] = tarn.Out(outs[last])
				check(b, s.Launch(k, tarn.Grid{X: 1}, args...))
				if l.chained {
					args[0] = tarn.In(outs[last])
				}
			}
			check(b, s.Sync(b.Context()))
		})
		per(b, n)
		want := input[0] + 1
		if l.chained {
			want, outs = input[0]+float32(n), outs[last:last+1]
		}
		for _, out := range outs {
			got, err := tarn.Download[float32](b.Context(), s, out)
			if err != nil || slices.ContainsFunc(got[:len(input)], func(x float32) bool { return x != want }) {
				b.Fatal("wrong result", err)
			}
		}
	}
}

// BenchmarkGraph times tarn's own code for each of 100 launches, issued or replayed.
func BenchmarkGraph(b *testing.B) {
	const launches = 100
	service := open(b, tarn.Config{})
	s := newStream(b, service)
	k, err := service.Compile(increment)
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
	s := newStream(b, open(b, tarn.Config{Backend: gpu(b)}))
	dst, data := alloc(b, s, largeSize), bytes.Repeat([]byte("tarn"), largeSize/4)
	onThreads(b, func(b *testing.B) {
		check(b, s.Fill(dst, 0))
		warmLoop(b, func() { check(b, errors.Join(s.Write(dst, data), s.Sync(b.Context()))) })
		if got, err := s.Read(b.Context(), dst); !bytes.Equal(got, data) {
			b.Fatal("wrong data", err)
		}
	})
}

func BenchmarkDownload(b *testing.B) { onThreads(b, reader(b, largeSize)) }
func BenchmarkRead4(b *testing.B)    { b.Run("by=tarn", reader(b, 4)) }

func reader(b *testing.B, size int64) func(*testing.B) {
	s := newStream(b, open(b, tarn.Config{Backend: gpu(b)}))
	src, data := alloc(b, s, size), make([]byte, size)
	check(b, s.Fill(src, 7))
	return func(b *testing.B) {
		clear(data)
		warmLoop(b, func() { check(b, s.ReadInto(b.Context(), data, src)) })
		if bytes.Count(data, []byte{7}) != len(data) {
			b.Fatal("wrong data")
		}
	}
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
