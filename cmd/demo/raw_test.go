package main

import (
	"cmp"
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
	"github.com/tarn/tarn/internal/testing/must"
)

// BenchmarkDemoOnCUDA times a request of the demo, beside the same kernels on the bare driver.
func BenchmarkDemoOnCUDA(b *testing.B) {
	if !cudatest.Real() {
		b.Skip("it needs a real GPU: set TARN_TEST_CUDA=1")
	}
	// This keeps the context, which takes far longer to make than a round takes to run.
	kept := cudatest.Open(b)
	defer func() { must.Succeed(kept.Close()) }()
	for _, c := range []struct {
		streams, inFlight int
		crossing          bool
	}{{4, inFlight, true}, {4, inFlight, false}, {4, 1, true}, {1, 1, false}} {
		measure := func(by string, run func(*workload, options) (outcome, error)) {
			b.Run(fmt.Sprintf("streams=%d/in-flight=%d/crossing=%t/by=%s", c.streams, c.inFlight, c.crossing, by), func(b *testing.B) {
				o := options{streams: c.streams, inFlight: c.inFlight, requests: b.N}
				w := newWorkload(o)
				for i := range w.requests {
					w.requests[i].crosses = w.requests[i].crosses && c.crossing
				}
				out, err := run(w, o)
				for id, r := range out.results {
					err = cmp.Or(err, r.err)
					if id%50 == 0 && err == nil { // The reference takes far longer than the GPU does.
						err = compare(&w.layers, &w.requests[id], r.probabilities)
					}
				}
				if err != nil {
					b.Fatal(err)
				}
				b.ReportMetric(float64(out.elapsed)/float64(b.N), "ns/op")
			})
		}
		measure("raw", func(w *workload, o options) (outcome, error) { return serveRaw(cudatest.Library(b), w, o), nil })
		measure("tarn", func(w *workload, o options) (outcome, error) { return serve(cudatest.Open(b), w, o, nil) })
	}
}

func TestTheRawPeerComputesTheSameNetwork(t *testing.T) {
	o := options{streams: 2, inFlight: 2, requests: 5}
	w := newWorkload(o)
	if r, err := check(w, serveRaw(cudatest.Library(t), w, o)); err != nil || r.Verified != 5 {
		t.Errorf("%d verified: %v", r.Verified, err)
	}
}

// floats is the Floats of kernels.cu.
type floats struct {
	at    cudadriver.Address
	bytes int64
}

// rawModel is the network as one would write it without tarn: a thread for each stream, whose buffers are all made
// beforehand. A request that crosses has its last layer queued on the next stream, behind an event.
type rawModel struct {
	*cudadriver.Driver
	matmul, bias, relu, softmax cudadriver.Function
	weights, biases             [depth]floats
}

type rawStream struct {
	stream, next cudadriver.Stream
	slots        []rawSlot
}

// rawSlot has a request that is in flight, or nil.
type rawSlot struct {
	request       *request
	pinned        cudadriver.Address
	activations   [depth + 1]cudadriver.Address
	crossed, done cudadriver.Event
}

func serveRaw(library string, w *workload, o options) (out outcome) {
	m := rawModel{Driver: must.Get(cudadriver.Load(library))}
	gpu := must.Get(m.Devices())[0].Device
	context := must.Get(m.Retain(gpu))
	must.Succeed(m.Enter(context))
	const size = 8 << 20
	base, module := must.Get(m.ReserveAddresses(size)), must.Get(m.LoadModule(ptx))
	must.Succeed(m.Map(gpu, base, size))
	free := base
	take := func(bytes int64) floats {
		taken := floats{free, bytes}
		free = free.Add(core.AlignUp(bytes, 256))
		return taken
	}
	m.matmul, m.bias = must.Get(m.Function(module, "matmul")), must.Get(m.Function(module, "bias"))
	m.relu, m.softmax = must.Get(m.Function(module, "relu")), must.Get(m.Function(module, "softmax"))
	all := make([]rawStream, o.streams)
	for i := range all {
		s := &all[i]
		s.stream = must.Get(m.NewStream(0))
		for range o.atATime() {
			slot := rawSlot{pinned: must.Get(m.AllocPinned(1 << 20)), crossed: must.Get(m.NewEvent(false)), done: must.Get(m.NewEvent(false))}
			for layer := range slot.activations {
				slot.activations[layer] = take(activationBytes(layer, maxBatch)).at
			}
			s.slots = append(s.slots, slot)
		}
	}
	for i := range all {
		all[i].next = all[(i+1)%len(all)].stream
	}
	upload := func(values []float32) floats {
		to, s := take(int64(4*len(values))), &all[0]
		copy(s.slots[0].pinned.Bytes(to.bytes), tarn.AsBytes(values))
		must.Succeed(errors.Join(m.On(s.stream).Copy(to.at, s.slots[0].pinned, to.bytes), m.Synchronize(s.stream)))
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
			must.Succeed(m.Enter(context))
			defer m.Leave()
			s := &all[i]
			for turn, idle := 0, 0; idle < len(s.slots); turn++ {
				slot := &s.slots[turn%len(s.slots)]
				if r := slot.request; r != nil {
					must.Succeed(m.AwaitEvent(slot.done))
					out.results[r.id] = result{id: r.id, probabilities: slices.Clone(tarn.As[float32](slot.pinned.Bytes(activationBytes(depth, r.rows))))}
				}
				if id := int(taken.Add(1) - 1); id < len(w.requests) {
					slot.request = &w.requests[id]
					m.queue(s, slot)
				} else {
					slot.request = nil
					idle++
				}
			}
		})
	}
	threads.Wait()
	out.elapsed = time.Since(start)

	for _, s := range all {
		for _, slot := range s.slots {
			must.Succeed(errors.Join(m.DestroyEvent(slot.crossed), m.DestroyEvent(slot.done), m.FreePinned(slot.pinned)))
		}
		must.Succeed(m.DestroyStream(s.stream))
	}
	must.Succeed(errors.Join(m.UnloadModule(module), m.Unmap(base, size), m.FreeAddresses(base, size)))
	m.Leave()
	must.Succeed(m.Release(gpu))
	return out
}

func (m *rawModel) queue(s *rawStream, slot *rawSlot) {
	stream, q, r := s.stream, m.On(s.stream), slot.request
	launch := func(f cudadriver.Function, invocations int, params ...unsafe.Pointer) {
		must.Succeed(q.Launch(f, [3]uint32{gridFor(invocations).X, 1, 1}, [3]uint32{workgroup, 1, 1}, 0, params))
	}
	in, out := activationBytes(0, r.rows), activationBytes(depth, r.rows)
	copy(slot.pinned.Bytes(in), tarn.AsBytes(r.input))
	must.Succeed(q.Copy(slot.activations[0], slot.pinned, in))
	for layer := range depth {
		if layer == depth-1 && r.crosses {
			must.Succeed(errors.Join(m.Record(stream, slot.crossed), m.Follow(s.next, slot.crossed)))
			stream, q = s.next, m.On(s.next)
		}
		size := shape{uint32(r.rows), uint32(widths[layer]), uint32(widths[layer+1])}
		y, n := floats{slot.activations[layer+1], activationBytes(layer+1, r.rows)}, r.rows*widths[layer+1]
		launch(m.matmul, n, unsafe.Pointer(&slot.activations[layer]), unsafe.Pointer(&m.weights[layer]), unsafe.Pointer(&y), unsafe.Pointer(&size))
		launch(m.bias, n, unsafe.Pointer(&m.biases[layer]), unsafe.Pointer(&y))
		if layer < depth-1 {
			launch(m.relu, n, unsafe.Pointer(&y))
		} else {
			launch(m.softmax, r.rows, unsafe.Pointer(&y), unsafe.Pointer(&size))
		}
	}
	must.Succeed(errors.Join(q.Copy(slot.pinned, slot.activations[depth], out), m.Record(stream, slot.done)))
}
