package tarn_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/google/pprof/profile"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/device/wgpu"
	"github.com/tarn/tarn/dynamic"
)

// The README's program. It runs on a GPU if there is one, and otherwise on the host.
//
//nolint:errcheck // it defers Close and Release as programs do
func Example() {
	svc, err := tarn.Open(tarn.Config{Budget: 2 << 30})
	check(err)
	defer svc.Close()
	double, err := svc.Compile(tarn.Source{
		Name: "double",
		WGSL: `@group(0) @binding(0) var<storage, read_write> x: array<f32>;
			@compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) { x[id.x] *= 2; }`,
		Host: func(_ tarn.Grid, args [][]byte) error { // the same, for a machine without a GPU
			for i, v := range tarn.As[float32](args[0]) {
				tarn.As[float32](args[0])[i] = v * 2
			}
			return nil
		},
	})
	check(err)
	s, err := svc.NewStream("decode")
	check(err)
	x, err := tarn.Upload(s, []float32{1, 2, 3})
	check(err)
	defer x.Release()
	check(s.Launch(double, tarn.Grid{X: 3}, tarn.InOut(x)))
	fmt.Println(tarn.Download[float32](context.Background(), s, x)) // [2 4 6] <nil>
	// Output: [2 4 6] <nil>
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// start opens a service with one stream. Its stop fails if a buffer has leaked.
func start(config tarn.Config) (svc *tarn.Service, s *tarn.Stream, stop func()) {
	svc, err := tarn.Open(config)
	check(err)
	s, err = svc.NewStream("decode")
	check(err)
	return svc, s, func() { check(svc.Close()) }
}

func releaseAll(buffers ...tarn.Buffer) {
	for _, b := range buffers {
		check(b.Release())
	}
}

var scaleSource = tarn.Source{
	Name: "scale",
	WGSL: `
		@group(0) @binding(0) var<storage, read> x: array<f32>;
		@group(0) @binding(1) var<storage, read_write> y: array<f32>;
		@group(0) @binding(2) var<uniform> factor: f32;
		@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3<u32>) {
			if id.x < arrayLength(&x) { y[id.x] = x[id.x] * factor; }
		}`,
	Host: func(_ tarn.Grid, args [][]byte) error { // one call does the whole launch
		y, factor := tarn.As[float32](args[1]), tarn.As[float32](args[2])[0]
		for i, v := range tarn.As[float32](args[0]) {
			y[i] = v * factor
		}
		return nil
	},
}

func ExampleOpen() {
	config := tarn.Config{Budget: 2 << 30}
	if gpu, err := wgpu.Open(wgpu.Options{Adapter: "nvidia", Features: []string{"shader-f16"}}); err == nil {
		config.Backend = gpu
	} else {
		config.Backend = host.New(host.Options{})
	}
	svc, err := tarn.Open(config)
	check(err)
	s, err := svc.NewStream("decode")
	check(err)
	_, err = s.Alloc(1000, tarn.Label("forgotten"))
	check(err)

	var leak *tarn.LeakError
	if errors.As(svc.Close(), &leak) { // this closes the backend too
		fmt.Println(leak.Bytes, "bytes leaked:", leak.Labels[0].Name)
	}
	// Output: 1000 bytes leaked: forgotten
}

func ExampleUpload() {
	_, s, stop := start(tarn.Config{})
	defer stop()

	x, err := tarn.Upload(s, []float32{1, 2, 3}, tarn.Label("logits"))
	check(err)
	y, err := s.Alloc(x.Size()+4, tarn.Zeroed())
	check(err)
	check(s.Copy(y, x))
	check(x.Release()) // safe at once: queued work keeps what it needs
	fmt.Println(tarn.Download[float32](context.Background(), s, y))
	check(y.Release())
	// Output: [1 2 3 0] <nil>
}

func ExampleStream_Alloc() {
	_, s, stop := start(tarn.Config{})
	defer stop()
	ctx := context.Background()

	b, err := s.Alloc(6, tarn.Zeroed())
	check(err)
	view, err := b.Slice(1, 3) // a view is not released
	check(err)
	check(s.Fill(view, 7))

	shared, err := b.Retain()
	check(err)
	fmt.Println(shared.SoleOwner())
	check(b.Release())
	fmt.Println(shared.SoleOwner())
	fmt.Println(s.Read(ctx, shared))

	_, err = s.Read(ctx, view) // it ended with b
	fmt.Println(errors.Is(err, tarn.ErrReleased))
	check(shared.Release())
	// Output:
	// false <nil>
	// true <nil>
	// [0 7 7 7 0 0] <nil>
	// true
}

func ExampleStream_Launch() {
	svc, s, stop := start(tarn.Config{})
	defer stop()
	scale, err := svc.Compile(scaleSource)
	check(err)

	values := []float32{1, 2, 3}
	x, err := tarn.Upload(s, values)
	check(err)
	y, err := s.Alloc(x.Size())
	check(err)
	defer releaseAll(x, y)

	grid := tarn.Grid{X: uint32(len(values)+63) / 64}
	check(s.Launch(scale, grid, tarn.In(x), tarn.Out(y), tarn.Uniform(float32(10))))
	fmt.Println(tarn.Download[float32](context.Background(), s, y))
	// Output: [10 20 30] <nil>
}

// A read reports the failure that its bytes depend on, and the path by which it spread.
func ExampleTaintError() {
	svc, s, stop := start(tarn.Config{Backend: host.New(host.Options{})})
	defer stop()
	ctx := context.Background()
	scale, err := svc.Compile(scaleSource)
	check(err)
	embed, err := svc.Compile(tarn.Source{
		Name: "embed",
		Host: func(tarn.Grid, [][]byte) error { return errors.New("no such token") },
	})
	check(err)
	x, err := s.Alloc(4, tarn.Label("hidden"))
	check(err)
	y, err := s.Alloc(4, tarn.Label("logits"))
	check(err)
	defer releaseAll(x, y)

	check(s.Launch(embed, tarn.Grid{X: 1}, tarn.Out(x)))
	check(s.Launch(scale, tarn.Grid{X: 1}, tarn.In(x), tarn.Out(y), tarn.Uniform(float32(2))))
	_, err = s.Read(ctx, y)
	var taint *tarn.TaintError
	if errors.As(err, &taint) {
		failure := taint.Failures[0]
		fmt.Println(failure.Op, "failed:", failure.Cause)
		for _, step := range failure.Chain {
			fmt.Println(step.Op, "passed it from", step.Input, "to", step.Output)
		}
	}

	check(s.Write(y, tarn.AsBytes([]float32{5}))) // overwriting makes it readable again
	fmt.Println(tarn.Download[float32](ctx, s, y))
	// Output:
	// kernel "embed" failed: no such token
	// kernel "scale" passed it from "hidden" to "logits"
	// [5] <nil>
}

func ExampleStream_Window() {
	svc, s, stop := start(tarn.Config{})
	defer stop()

	weights := s.Window(tarn.Persistent) // a view of s; s itself is unaffected
	w, err := tarn.Upload(weights, []float32{1, 2, 3}, tarn.Label("layer 1"))
	check(err)
	x, err := s.Alloc(64, tarn.Label("activations"))
	check(err)
	defer releaseAll(w, x)

	persistent := map[string]bool{}
	stopObserving, err := svc.Observe(func(e tarn.Event) { // it begins with what is live
		if e.Kind == tarn.BufferAllocated {
			persistent[e.Label] = e.Mode == tarn.Persistent
		}
	})
	check(err)
	stopObserving()
	fmt.Println(persistent)
	// Output: map[activations:false layer 1:true]
}

func ExampleOutOfMemoryError() {
	svc, s, stop := start(tarn.Config{Budget: 8 << 20})
	defer stop()

	cache, err := s.Alloc(6<<20, tarn.Label("kv cache"))
	check(err)
	_, err = s.Alloc(4 << 20)
	var full *tarn.OutOfMemoryError
	if errors.As(err, &full) {
		fmt.Println(full.Labels[0].Name, "holds", full.Labels[0].Bytes>>20, "MiB of", full.Budget>>20)
	}

	check(cache.Release()) // the service goes on
	b, err := s.Alloc(4 << 20)
	check(err)
	check(b.Release())
	check(svc.Cleanup(context.Background()))
	usage, err := svc.Usage()
	check(err)
	fmt.Println(usage.Reserved, "bytes reserved")
	// Output:
	// kv cache holds 6 MiB of 8
	// 0 bytes reserved
}

func ExampleStream_Replay() {
	svc, s, stop := start(tarn.Config{})
	defer stop()
	scale, err := svc.Compile(scaleSource)
	check(err)
	in, err := s.Alloc(8, tarn.Zeroed())
	check(err)
	out, err := s.Alloc(8)
	check(err)
	defer releaseAll(in, out)
	forward := func() {
		hidden, err := s.Alloc(in.Size())
		check(err)
		check(s.Launch(scale, tarn.Grid{X: 1}, tarn.In(in), tarn.Out(hidden), tarn.Uniform(float32(2))))
		check(s.Launch(scale, tarn.Grid{X: 1}, tarn.In(hidden), tarn.Out(out), tarn.Uniform(float32(5))))
		check(hidden.Release())
	}

	check(s.PrepareCapture())
	forward() // the warm-up runs, and releases its temporaries
	check(s.BeginCapture())
	forward() // this is only recorded
	g, err := s.EndCapture()
	check(err)

	for _, request := range [][]float32{{1, 2}, {3, 4}} {
		check(s.Write(in, tarn.AsBytes(request)))
		check(s.Replay(g))
		fmt.Println(tarn.Download[float32](context.Background(), s, out))
	}
	check(g.Release())
	// Output:
	// [10 20] <nil>
	// [30 40] <nil>
}

// On wgpu, Backend.NativeBuffer takes the place of Bytes, and work submitted to its queue needs no Sync.
func ExampleStream_Pin() {
	backend := host.New(host.Options{})
	_, s, stop := start(tarn.Config{Backend: backend})
	defer stop()
	ctx := context.Background()
	b, err := tarn.Upload(s, []float32{1, 2, 3})
	check(err)
	defer releaseAll(b)

	pin, err := s.Pin(tarn.InOut(b))
	check(err)
	check(s.Sync(ctx, b)) // the upload has been submitted, but may not have finished
	memory := backend.Bytes(pin.Range.Buffer)[pin.Range.Offset:][:pin.Range.Size]
	tarn.As[float32](memory)[1] *= 10
	check(pin.Unpin())

	fmt.Println(tarn.Download[float32](ctx, s, b))
	// Output: [1 20 3] <nil>
}

// threeLayers allocates as a forward pass does: each 1 MiB result is released once the next exists.
func threeLayers(s *tarn.Stream) {
	x, err := s.Alloc(1 << 20)
	check(err)
	for range 3 {
		y, err := s.Alloc(1 << 20)
		check(err)
		check(s.Copy(y, x))
		check(x.Release())
		x = y
	}
	check(x.Release())
}

func ExampleService_BeginDryRun() {
	svc, s, stop := start(tarn.Config{})
	defer stop()

	end := svc.BeginDryRun()
	threeLayers(s)
	end()
	report, err := svc.Report()
	check(err)
	fmt.Println("needs 2 MiB or more:", report.Totals.PeakReserved >= 2<<20)
	fmt.Println("bytes created:", report.Totals.BytesCreated)
	// Output:
	// needs 2 MiB or more: true
	// bytes created: 0
}

func ExampleService_RecordPlan() {
	svc, s, stop := start(tarn.Config{})
	defer stop()

	finish, err := svc.RecordPlan()
	check(err)
	end := svc.BeginDryRun()
	threeLayers(s)
	end()
	plan, err := finish(context.Background())
	check(err)

	var file bytes.Buffer
	_, err = plan.WriteTo(&file)
	check(err)
	plan, err = tarn.ReadPlan(&file)
	check(err)

	check(svc.UsePlan(plan))
	for range 10 {
		threeLayers(s)
	}
	report, err := svc.Report()
	check(err)
	fmt.Println(plan.Reserved()>>20, "MiB served", report.Plan.Hits, "allocations")
	// Output: 2 MiB served 40 allocations
}

func ExampleStream_SetLayout() {
	_, s, stop := start(tarn.Config{})
	defer stop()

	check(s.SetLayout(tarn.Layout{Pools: []dynamic.Pool{
		{Kind: dynamic.Sliced, PageSize: 64 << 20, MaxAlloc: 4 << 20, Cap: 1 << 30},
		{Kind: dynamic.Direct},
	}}))
	for _, size := range []int64{1 << 20, 2 << 20, 5 << 20} {
		b, err := s.Alloc(size)
		check(err)
		defer releaseAll(b)
		usage, err := s.Usage()
		check(err)
		fmt.Println(usage.Live>>20, "MiB live in", usage.Reserved>>20)
	}
	// Output:
	// 1 MiB live in 64
	// 3 MiB live in 64
	// 8 MiB live in 69
}

func ExampleReadConfig() {
	config, err := tarn.ReadConfig(strings.NewReader(`{
		"budget": "2GiB",
		"layout": {"pools": [{"kind": "sliced", "page_size": "64MiB", "cap": "1GiB"}, {"kind": "direct"}]}
	}`))
	check(err)
	fmt.Println(config.Budget>>20, config.Layout.Pools[0].PageSize>>20)
	// Output: 2048 64
}

func ExampleService_Report() {
	svc, s, stop := start(tarn.Config{})
	defer stop()
	b, err := s.Alloc(1000)
	check(err)
	defer releaseAll(b)

	report, err := svc.Report()
	check(err)
	for _, stream := range report.Streams {
		fmt.Println(stream.Name, "has", stream.Usage.Live, "bytes in", stream.Usage.Buffers, "buffer")
	}
	// Output: decode has 1000 bytes in 1 buffer
}

// Saved to a file, the profile opens in `go tool pprof`.
func ExampleService_WriteProfile() {
	svc, s, stop := start(tarn.Config{CallSites: true})
	defer stop()
	b, err := s.Alloc(4096, tarn.Label("kv cache"))
	check(err)
	defer releaseAll(b)

	var file bytes.Buffer
	check(svc.WriteProfile(&file))
	parsed, err := profile.Parse(&file)
	check(err)
	fmt.Println(parsed.Sample[0].Label)
	// Output: map[label:[kv cache] stream:[decode]]
}

func ExampleCopyAcross() {
	ctx := context.Background()
	first, _ := tarn.Open(tarn.Config{Backend: host.New(host.Options{})})
	second, _ := tarn.Open(tarn.Config{Backend: host.New(host.Options{})})
	from, _ := first.NewStream("prefill")
	to, _ := second.NewStream("decode")

	src, _ := tarn.Upload(from, []float32{1, 2, 3})
	dst, _ := to.Alloc(src.Size())
	fmt.Println(tarn.CopyAcross(ctx, to, dst, from, src))
	fmt.Println(errors.Join(src.Release(), first.Close()))
	fmt.Println(tarn.Download[float32](ctx, to, dst))
	fmt.Println(errors.Join(dst.Release(), second.Close()))
	// Output:
	// <nil>
	// <nil>
	// [1 2 3] <nil>
	// <nil>
}
