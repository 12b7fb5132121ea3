package wgpu

import (
	"bytes"
	"encoding/binary"
	"math"
	"testing"

	"github.com/tarn/tarn/device"
)

// These benchmarks do the work of those in raw_test.go through the backend.

func BenchmarkLaunch(b *testing.B) {
	const uniformSource = `
		@group(0) @binding(0) var<storage, read> src: array<f32>;
		@group(0) @binding(1) var<storage, read_write> dst: array<f32>;
		@group(0) @binding(2) var<uniform> factor: f32;
		@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3<u32>) { dst[id.x] = src[id.x] * factor; }`
	for _, c := range []struct {
		name     string
		source   string
		outputs  int64
		uniforms bool
	}{
		{"cached", doubleSource, perSubmit, false},
		{"cached-uniform", uniformSource, perSubmit, true},
		{"mostly-uncached", doubleSource, 8 * maxGroups, false},
	} {
		b.Run(c.name, func(b *testing.B) {
			r := newRig(b)
			k, page, uniforms := r.kernel(c.source), r.create(device.Main, (c.outputs+1)*smallSize), r.create(device.Uniform, 256*perSubmit)
			in := part(page, c.outputs*smallSize, smallSize)
			r.do(fillOf(page, math.Float32bits(1.5)))
			launches := make([]device.Command, c.outputs)
			for i := range c.outputs {
				launches[i] = launchOf(k, in, part(page, i*smallSize, smallSize))
				if c.uniforms {
					launches[i].Args = append(launches[i].Args, part(uniforms, 256*i, 4))
				}
			}
			var staging [inFlight]device.Range
			var batches [inFlight][]device.Command
			for i := range staging {
				staging[i] = r.create(device.Upload, 256<<10)
			}
			b.ReportAllocs()
			b.ResetTimer()
			for i := 0; i < b.N; i += perSubmit {
				if r.fence >= inFlight {
					r.wait(r.fence + 1 - inFlight)
				}
				slot := r.fence % inFlight
				batch := batches[slot][:0]
				if c.uniforms {
					data := r.bytes(staging[slot])
					for j := range perSubmit {
						binary.LittleEndian.PutUint32(data[256*j:], math.Float32bits(2))
					}
					batch = append(batch, copyOf(uniforms, part(staging[slot], 0, uniforms.Size)))
				}
				batches[slot] = append(batch, launches[i%len(launches):][:min(perSubmit, b.N-i)]...)
				r.start(batches[slot]...)
			}
			r.wait(r.fence)
			b.StopTimer()
			r.expect(page, math.Float32bits(3))
		})
	}
}

func BenchmarkUpload(b *testing.B) {
	r, data := newRig(b), noise(0, largeSize)
	dst := r.create(device.Main, largeSize)
	var staging [stagingCount]device.Range
	for i := range staging {
		staging[i] = r.create(device.Upload, stagingSize)
	}
	b.SetBytes(largeSize)
	for b.Loop() {
		for at := int64(0); at < largeSize; at += stagingSize {
			if r.fence >= stagingCount {
				r.wait(r.fence + 1 - stagingCount)
			}
			up := staging[r.fence%stagingCount]
			copy(r.bytes(up), data[at:])
			r.start(copyOf(part(dst, at, stagingSize), up))
		}
		r.wait(r.fence)
	}
	if !bytes.Equal(r.read(part(dst, largeSize-64, 64)), data[largeSize-64:]) {
		b.Error("wrong data")
	}
}

func BenchmarkDownload(b *testing.B) {
	r, data := newRig(b), make([]byte, largeSize)
	src := r.create(device.Main, largeSize)
	r.do(fillOf(src, 0x07070707))
	var staging [stagingCount]device.Range
	for i := range staging {
		staging[i] = r.create(device.Download, stagingSize)
	}
	download := func() {
		first := r.fence + 1
		pipelineChunks(func(i int64) {
			r.start(copyOf(staging[i%stagingCount], part(src, i*stagingSize, stagingSize)))
		}, func(i int64) {
			r.wait(first + device.Fence(i))
			copy(data[i*stagingSize:], r.bytes(staging[i%stagingCount]))
		})
	}
	download() // the system maps the slice
	b.SetBytes(largeSize)
	for b.Loop() {
		download()
	}
	if bytes.Count(data, []byte{7}) != largeSize {
		b.Error("wrong data")
	}
}

func BenchmarkRead4(b *testing.B) {
	r := newRig(b)
	down := r.create(device.Download, smallSize)
	batch := []device.Command{copyOf(part(down, 0, 4), r.filled(device.Main, words(4, 7)))}
	b.ReportAllocs()
	for b.Loop() {
		r.try(batch...)
		if r.bytes(down)[0] != 7 {
			b.Fatal("wrong data")
		}
	}
}

func BenchmarkIdlePoll(b *testing.B) {
	r := newRig(b)
	b.ReportAllocs()
	for b.Loop() {
		_, _, err := r.Poll()
		r.must(err)
	}
}
