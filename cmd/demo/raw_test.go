package main

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/cudadriver"
	"github.com/tarn/tarn/internal/testing/cudatest"
)

// BenchmarkDemoOnCUDA times a request of the demo, beside the same kernels on the bare driver. Both check every result.
func BenchmarkDemoOnCUDA(b *testing.B) {
	if !cudatest.Real() {
		b.Skip("it needs a real GPU: set TARN_TEST_CUDA=1")
	}
	for _, streams := range []int{1, 4, 16} {
		measure := func(by string, capture bool, run func(*workload, options) (outcome, error)) {
			b.Run(fmt.Sprintf("streams=%d/by=%s", streams, by), func(b *testing.B) {
				o := options{streams: streams, requests: b.N, capture: capture}
				w := newWorkload(o)
				out, err := run(w, o)
				if _, wrong := check(w, out); err != nil || wrong != nil {
					b.Fatal(err, wrong)
				}
				b.ReportMetric(float64(out.elapsed)/float64(b.N), "ns/op")
			})
		}
		onTarn := func(w *workload, o options) (outcome, error) { return serve(cudatest.Open(b), w, o, nil) }
		measure("raw", false, func(w *workload, o options) (outcome, error) { return serveRaw(cudatest.Library(b), w, o.streams), nil })
		measure("tarn", false, onTarn)
		measure("tarn-capture", true, onTarn)
	}
}

func TestTheRawPeerComputesTheSameNetwork(t *testing.T) {
	w := newWorkload(options{streams: 2, requests: 3})
	if r, err := check(w, serveRaw(cudatest.Library(t), w, 2)); err != nil || r.Verified != 3 {
		t.Errorf("%d verified: %v", r.Verified, err)
	}
}

func must[T any](value T, err error) T {
	mustNot(err)
	return value
}

// mustNot panics, since goroutines call it.
func mustNot(err error) {
	if err != nil {
		panic(err)
	}
}

// floats is the Floats of kernels.cu.
type floats struct {
	at    cudadriver.Address
	bytes int64
}

// rawModel is the network as one would write it without tarn: a thread for each stream, whose buffers are all made
// beforehand. No request crosses streams.
type rawModel struct {
	*cudadriver.Driver
	matmul, bias, relu, softmax cudadriver.Function
	weights, biases             [depth]floats
}

type rawStream struct {
	stream      cudadriver.Stream
	pinned      cudadriver.Address
	activations [depth + 1]cudadriver.Address
}

func serveRaw(library string, w *workload, streams int) (out outcome) {
	m := rawModel{Driver: must(cudadriver.Load(library))}
	gpu := must(m.Devices())[0].Device
	context := must(m.Retain(gpu))
	mustNot(m.Enter(context))
	const size = 8 << 20
	base, module := must(m.ReserveAddresses(size)), must(m.LoadModule(ptx))
	mustNot(m.Map(gpu, base, size))
	free := base
	take := func(bytes int64) floats {
		taken := floats{free, bytes}
		free = free.Add(core.AlignUp(bytes, 256))
		return taken
	}
	m.matmul, m.bias = must(m.Function(module, "matmul")), must(m.Function(module, "bias"))
	m.relu, m.softmax = must(m.Function(module, "relu")), must(m.Function(module, "softmax"))
	all := make([]rawStream, streams)
	for i := range all {
		s := &all[i]
		s.stream, s.pinned = must(m.NewStream(0)), must(m.AllocPinned(1<<20))
		for layer := range s.activations {
			s.activations[layer] = take(activationBytes(layer, maxBatch)).at
		}
	}
	upload := func(values []float32) floats {
		to, s := take(int64(4*len(values))), &all[0]
		copy(s.pinned.Bytes(to.bytes), tarn.AsBytes(values))
		mustNot(errors.Join(m.On(s.stream).Copy(to.at, s.pinned, to.bytes), m.Synchronize(s.stream)))
		return to
	}
	for i, l := range w.layers {
		m.weights[i], m.biases[i] = upload(l.weights), upload(l.bias)
	}

	out.results = make([]result, len(w.requests))
	var taken atomic.Int64
	var threads sync.WaitGroup
	start := time.Now()
	for i := range all {
		threads.Go(func() {
			mustNot(m.Enter(context))
			defer m.Leave()
			for id := int(taken.Add(1) - 1); id < len(w.requests); id = int(taken.Add(1) - 1) {
				out.results[id] = result{id: id, probabilities: m.classify(&all[i], &w.requests[id])}
			}
		})
	}
	threads.Wait()
	out.elapsed = time.Since(start)

	for _, s := range all {
		mustNot(errors.Join(m.DestroyStream(s.stream), m.FreePinned(s.pinned)))
	}
	mustNot(errors.Join(m.UnloadModule(module), m.Unmap(base, size), m.FreeAddresses(base, size)))
	m.Leave()
	mustNot(m.Release(gpu))
	return out
}

func (m *rawModel) classify(s *rawStream, r *request) []float32 {
	q := m.On(s.stream)
	launch := func(f cudadriver.Function, invocations int, params ...unsafe.Pointer) {
		mustNot(q.Launch(f, [3]uint32{gridFor(invocations).X, 1, 1}, [3]uint32{workgroup, 1, 1}, 0, params))
	}
	in, out := activationBytes(0, r.rows), activationBytes(depth, r.rows)
	copy(s.pinned.Bytes(in), tarn.AsBytes(r.input))
	mustNot(q.Copy(s.activations[0], s.pinned, in))
	for layer := range depth {
		size := shape{uint32(r.rows), uint32(widths[layer]), uint32(widths[layer+1])}
		y, n := floats{s.activations[layer+1], activationBytes(layer+1, r.rows)}, r.rows*widths[layer+1]
		launch(m.matmul, n, unsafe.Pointer(&s.activations[layer]), unsafe.Pointer(&m.weights[layer]), unsafe.Pointer(&y), unsafe.Pointer(&size))
		launch(m.bias, n, unsafe.Pointer(&m.biases[layer]), unsafe.Pointer(&y))
		if layer < depth-1 {
			launch(m.relu, n, unsafe.Pointer(&y))
		} else {
			launch(m.softmax, r.rows, unsafe.Pointer(&y), unsafe.Pointer(&size))
		}
	}
	mustNot(errors.Join(q.Copy(s.pinned, s.activations[depth], out), m.Synchronize(s.stream)))
	return slices.Clone(tarn.As[float32](s.pinned.Bytes(out)))
}
