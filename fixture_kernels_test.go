package tarn_test

import (
	"errors"

	"github.com/tarn/tarn"
)

var oneGroup = tarn.Grid{X: 1}

// addSource sets dst[i] to src[i] + n, for the words that both have.
var addSource = tarn.Source{
	Name: "add",
	WGSL: `
@group(0) @binding(0) var<storage, read> src: array<u32>;
@group(0) @binding(1) var<storage, read_write> dst: array<u32>;
@group(0) @binding(2) var<uniform> n: u32;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
	for (var i = id.x; i < min(arrayLength(&src), arrayLength(&dst)); i += groups.x * 64u) { dst[i] = src[i] + n; }
}`,
	Host: func(_ tarn.Grid, args [][]byte) error {
		src, dst, n := tarn.As[uint32](args[0]), tarn.As[uint32](args[1]), tarn.As[uint32](args[2])[0]
		for i := range min(len(src), len(dst)) {
			dst[i] = src[i] + n
		}
		return nil
	},
}

// invertSource flips every bit that it is given, so any byte bound by mistake shows.
var invertSource = tarn.Source{
	Name: "invert",
	WGSL: `
@group(0) @binding(0) var<storage, read_write> x: array<u32>;
@compute @workgroup_size(64) fn main(@builtin(local_invocation_index) id: u32) {
	for (var i = id; i < arrayLength(&x); i += 64u) { x[i] = ~x[i]; }
}`,
	Host: func(_ tarn.Grid, args [][]byte) error {
		for i, b := range args[0] {
			args[0][i] = ^b
		}
		return nil
	},
}

// gridSource writes the grid's axes.
var gridSource = tarn.Source{
	Name: "grid",
	WGSL: `
@group(0) @binding(0) var<storage, read_write> axes: array<u32, 3>;
@compute @workgroup_size(1) fn main(@builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {
	if all(id == vec3u()) { axes = array(grid.x, grid.y, grid.z); }
}`,
	Host: func(grid tarn.Grid, args [][]byte) error {
		copy(tarn.As[uint32](args[0]), []uint32{grid.X, grid.Y, grid.Z})
		return nil
	},
}

var brokenSource = tarn.Source{
	Name: "broken",
	WGSL: `@group(0) @binding(0) var<storage, read_write> x: array<u32>; @compute fn main( {`,
	Host: func(tarn.Grid, [][]byte) error { return errors.New("a kernel that did not compile was run") },
}

func (f *fixture) kernel(source tarn.Source) *tarn.Kernel {
	f.t.Helper()
	if f.kernels[source.Name] == nil {
		k, err := f.svc.Compile(source)
		if source.Name == brokenSource.Name {
			f.is(err, tarn.ErrCompile)
		} else {
			f.ok(err)
		}
		f.kernels[source.Name] = k
	}
	return f.kernels[source.Name]
}

// add launches a kernel that sets each byte of dst to that of src, plus n.
func (f *fixture) add(s *tarn.Stream, dst, src tarn.Buffer, n byte) error {
	grid := tarn.Grid{X: uint32(1 + min(dst.Size(), src.Size())/(64*KiB))}
	return s.Launch(f.kernel(addSource), grid, tarn.In(src), tarn.Out(dst), tarn.Uniform(uint32(n)*0x01010101))
}

// spoil makes a launch that should write dst, and is rejected.
func (f *fixture) spoil(s *tarn.Stream, dst tarn.Buffer) {
	f.t.Helper()
	f.is(s.Launch(f.kernel(brokenSource), oneGroup, tarn.Out(dst)), tarn.ErrCompile)
}
