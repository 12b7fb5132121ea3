package wgpu

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/wgpu/internal/native"
)

// The Raw benchmarks are tarn's peers: the bare C calls that a careful programmer would make, with no checks and no
// error scopes. They share the backend's cheap way of calling C.

const (
	smallSize = 4 << 10
	largeSize = 256 << 20
	perSubmit = 64
	// inFlight bounds unfinished submits. Without a bound wgpu makes a new command pool for each, which is slower.
	inFlight     = 32
	stagingSize  = 4 << 20
	stagingCount = 4

	doubleSource = `
		@group(0) @binding(0) var<storage, read> src: array<f32>;
		@group(0) @binding(1) var<storage, read_write> dst: array<f32>;
		@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3<u32>) { dst[id.x] = src[id.x] * 2.0; }`
)

// raw is a bare device.
type raw struct {
	*native.Device
	tb      testing.TB
	submits uint64
}

func newRaw(tb testing.TB) *raw { return &raw{Device: newFrameworkWith(tb, 0).Device, tb: tb} }

func (r *raw) buffer(kind device.Kind, size int64) native.Buffer {
	b := r.NewBuffer(usages[kind], size, kind == device.Upload)
	r.tb.Cleanup(func() { r.ReleaseBuffer(b) })
	return b
}

func (r *raw) pipeline(source string, slots ...native.Slot) (native.Pipeline, native.GroupLayout) {
	module, layout := r.NewModule(source), r.NewGroupLayout(slots)
	pipeline := r.NewPipeline(module, "main", nil, []native.GroupLayout{layout})
	r.ReleaseModule(module)
	r.tb.Cleanup(func() {
		r.ReleasePipeline(pipeline)
		r.ReleaseGroupLayout(layout)
	})
	return pipeline, layout
}

func (r *raw) submitCopy(dst native.Buffer, to int64, src native.Buffer, from, size int64) {
	e := r.NewEncoder()
	r.Copy(e, dst, to, src, from, size)
	r.Submit(r.Finish(e))
}

// signal numbers the last submit, from 1.
func (r *raw) signal() {
	r.submits++
	r.Signal(r.submits)
}

// await spins, which answers sooner than sleeping in the driver.
func (r *raw) await(submit uint64) {
	for r.Done() < submit {
		r.Poll()
	}
}

// throttle waits until fewer than n signalled submits are unfinished.
func (r *raw) throttle(n uint64) {
	if r.submits >= n {
		r.await(r.submits + 1 - n)
	}
}

func (r *raw) mapNow(b native.Buffer, kind device.Kind, size int64) []byte {
	r.StartMap(b, usages[kind], size)
	for {
		r.Poll()
		if answered, err := r.Mapped(b); err != nil {
			r.tb.Fatal(err)
		} else if answered {
			return r.MappedRange(b, usages[kind], size)
		}
	}
}

func (r *raw) read(b native.Buffer, offset, size int64) []byte {
	down := r.buffer(device.Download, size)
	r.submitCopy(down, 0, b, offset, size)
	return slices.Clone(r.mapNow(down, device.Download, size))
}

// warmLoop times all runs of work but a first one, in which wgpu zeroes buffers and the system maps memory.
func warmLoop(b *testing.B, work func()) {
	work()
	for b.Loop() {
		work()
	}
}

func BenchmarkRawLaunch(b *testing.B) {
	for _, c := range []struct {
		name           string
		perSubmit      int
		pooled, cached bool
		// oneBuffer puts all outputs in one buffer, as any allocator that cuts pages into slices does. wgpu tracks
		// whole buffers, so it then puts a barrier between the launches.
		oneBuffer bool
	}{
		{"fresh-each-submit", 1, false, false, false},
		{"fresh-batched", perSubmit, false, false, false},
		{"pooled-new-group", perSubmit, true, false, false},
		{"pooled-cached", perSubmit, true, true, false},
		{"pooled-cached-one-buffer", perSubmit, true, true, true},
	} {
		b.Run(c.name, func(b *testing.B) {
			r := newRaw(b)
			pipeline, layout := r.pipeline(doubleSource, native.Slot{ReadOnly: true, MinSize: 4}, native.Slot{Binding: 1, MinSize: 4})
			in := r.buffer(device.Main, smallSize)
			r.Write(in, 0, words(smallSize, math.Float32bits(1.5)))
			entries := []native.GroupEntry{{Buffer: in, Size: smallSize}, {Binding: 1, Size: smallSize}}
			newGroup := func(out native.Buffer) native.Group {
				entries[1].Buffer = out
				return r.NewGroup(layout, entries)
			}
			var outs [perSubmit]native.Buffer
			var groups [perSubmit]native.Group
			for i := range outs {
				switch {
				case !c.oneBuffer:
					outs[i] = r.buffer(device.Main, smallSize)
				case i == 0:
					outs[i] = r.buffer(device.Main, perSubmit*smallSize)
				default:
					outs[i], entries[1].Offset = outs[0], int64(i)*smallSize
				}
				groups[i] = newGroup(outs[i])
				defer r.ReleaseGroup(groups[i])
			}
			submit := func() {
				r.throttle(inFlight)
				e := r.NewEncoder()
				pass := r.BeginPass(e)
				r.SetPipeline(pass, pipeline)
				for j := range c.perSubmit {
					out, group := outs[j], groups[j]
					fresh := !c.pooled && (r.submits > 0 || j > 0) // the first result is kept, to be checked
					if fresh {
						out = r.NewBuffer(usages[device.Main], smallSize, false)
					}
					if !c.cached {
						group = newGroup(out)
					}
					r.SetGroup(pass, 0, group, nil)
					r.Dispatch(pass, 1, 1, 1)
					if !c.cached {
						r.ReleaseGroup(group)
					}
					if fresh {
						r.ReleaseBuffer(out)
					}
				}
				r.EndPass(pass)
				r.Submit(r.Finish(e))
				r.signal()
			}
			const submits = 256
			warmLoop(b, func() {
				for range submits {
					submit()
				}
				r.await(r.submits)
			})
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*submits*c.perSubmit), "ns/op")
			if !bytes.Equal(r.read(outs[0], 0, 4), words(4, math.Float32bits(3))) {
				b.Error("wrong result")
			}
		})
	}
}

func BenchmarkRawUpload(b *testing.B) {
	data := noise(0, largeSize)
	for _, method := range []string{"queue-write", "mapped"} {
		b.Run(method, func(b *testing.B) {
			r := newRaw(b)
			dst := r.buffer(device.Main, largeSize)
			var staging [stagingCount]native.Buffer
			for i := range staging {
				staging[i] = r.buffer(device.Upload, stagingSize)
				r.Unmap(staging[i])
			}
			b.SetBytes(largeSize)
			warmLoop(b, func() {
				for at := int64(0); at < largeSize; at += stagingSize {
					r.throttle(stagingCount)
					if up := staging[r.submits%stagingCount]; method == "mapped" {
						copy(r.mapNow(up, device.Upload, stagingSize), data[at:])
						r.Unmap(up)
						r.submitCopy(dst, at, up, 0, stagingSize)
					} else {
						r.Write(dst, at, data[at:][:stagingSize])
						r.Submit(r.Finish(r.NewEncoder()))
					}
					r.signal()
				}
				r.await(r.submits)
			})
			if !bytes.Equal(r.read(dst, largeSize-64, 64), data[largeSize-64:]) {
				b.Error("wrong data")
			}
		})
	}
}

// pipelineChunks downloads largeSize bytes, keeping the device stagingCount chunks ahead of the host.
func pipelineChunks(start, finish func(chunk int64)) {
	const chunks = largeSize / stagingSize
	for i := range int64(chunks + stagingCount) {
		if i >= stagingCount {
			finish(i - stagingCount)
		}
		if i < chunks {
			start(i)
		}
	}
}

func BenchmarkRawDownload(b *testing.B) {
	r, data := newRaw(b), make([]byte, largeSize)
	src := r.buffer(device.Main, largeSize)
	r.Write(src, largeSize-4, words(4, 7))
	var staging [stagingCount]native.Buffer
	for i := range staging {
		staging[i] = r.buffer(device.Download, stagingSize)
	}
	download := func() {
		first := r.submits + 1
		pipelineChunks(func(i int64) {
			r.submitCopy(staging[i%stagingCount], 0, src, i*stagingSize, stagingSize)
			r.signal()
		}, func(i int64) {
			r.await(first + uint64(i))
			copy(data[i*stagingSize:], r.mapNow(staging[i%stagingCount], device.Download, stagingSize))
			r.Unmap(staging[i%stagingCount])
		})
	}
	b.SetBytes(largeSize)
	warmLoop(b, download)
	if data[largeSize-4] != 7 {
		b.Error("wrong data")
	}
}

func BenchmarkRawRead4(b *testing.B) {
	r := newRaw(b)
	src, down := r.buffer(device.Main, 4), r.buffer(device.Download, 4)
	r.Write(src, 0, words(4, 7))
	warmLoop(b, func() {
		r.submitCopy(down, 0, src, 0, 4)
		if r.mapNow(down, device.Download, 4)[0] != 7 {
			b.Fatal("wrong data")
		}
		r.Unmap(down)
	})
}
