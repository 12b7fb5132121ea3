package tarn_test

import (
	"slices"
	"testing"

	"github.com/tarn/tarn"
)

func (f *fixture) wordsAre(b tarn.Buffer, want ...uint32) {
	f.t.Helper()
	if got := tarn.As[uint32](f.read(b)); !slices.Equal(got, want) {
		f.t.Fatalf("read %v, want %v", got, want)
	}
}

func TestUniformsComeFromValuesBytesAndBuffers(t *testing.T) {
	source := tarn.Source{
		Name: "ends",
		WGSL: `
struct Table { rows: array<vec4u, 8> }
@group(1) @binding(0) var<storage, read_write> dst: array<u32, 3>;
@group(0) @binding(1) var<uniform> scalar: u32;
@group(0) @binding(0) var<uniform> table: Table;
@compute @workgroup_size(1) fn main() { dst = array(table.rows[0].x, table.rows[7].w, scalar); }`,
		Host: func(_ tarn.Grid, args [][]byte) error {
			table := tarn.As[uint32](args[0])
			copy(tarn.As[uint32](args[2]), []uint32{table[0], table[31], tarn.As[uint32](args[1])[0]})
			return nil
		},
	}
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		k, dst := f.kernel(source), f.alloc(f.s, 12)
		table := struct{ Rows [32]uint32 }{[32]uint32{0: 1, 31: 2}}
		f.ok(f.s.Launch(k, oneGroup, tarn.Uniform(table), tarn.Uniform(uint32(3)), tarn.Out(dst)))
		f.wordsAre(dst, 1, 2, 3)

		copied := tarn.UniformBytes(tarn.AsBytes(table.Rows[:]))
		table.Rows[0] = 9
		// This buffer shares a page with dst, and is written by work that is still queued.
		scalar := f.filled(f.s, 9, 4)
		f.ok(f.s.Launch(k, oneGroup, copied, tarn.In(f.view(scalar, 1, 4)), tarn.Out(dst)))
		f.wordsAre(dst, 1, 2, 0x04040404)
	})
}

func TestEachQueuedLaunchKeepsItsOwnUniform(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		x := f.filled(f.s, 4, 0)
		for i := range uint32(1000) {
			f.ok(f.s.Launch(f.kernel(addSource), oneGroup, tarn.In(x), tarn.Out(x), tarn.Uniform(i)))
		}
		f.wordsAre(x, 999*1000/2)
	})
}

func TestNamedEntryPointTakesItsOwnBindings(t *testing.T) {
	const module = `
@group(0) @binding(0) var<storage, read_write> a: u32;
@group(0) @binding(1) var<storage, read_write> b: u32;
@compute @workgroup_size(1) fn both() { a = 1u; b = 2u; }
@compute @workgroup_size(1) fn second() { b = 3u; }`
	set := func(values ...uint32) func(tarn.Grid, [][]byte) error {
		return func(_ tarn.Grid, args [][]byte) error {
			for i, v := range values {
				tarn.As[uint32](args[i])[0] = v
			}
			return nil
		}
	}
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		x := f.alloc(f.s, 12)
		both := f.kernel(tarn.Source{Name: "both", Entry: "both", WGSL: module, Host: set(1, 2)})
		second := f.kernel(tarn.Source{Name: "second", Entry: "second", WGSL: module, Host: set(3)})
		f.ok(f.s.Launch(both, oneGroup, tarn.Out(f.view(x, 0, 4)), tarn.Out(f.view(x, 4, 4))))
		f.ok(f.s.Launch(second, oneGroup, tarn.Out(f.view(x, 8, 4))))
		f.wordsAre(x, 1, 2, 3)
		for _, entry := range []string{"", "third"} {
			f.is(errorOf(f.svc.Compile(tarn.Source{Entry: entry, WGSL: module, Host: set()})), tarn.ErrCompile)
		}
	})
}

func TestGridIsGivenDirectlyOrReadOnTheDevice(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		k, axes, grid := f.kernel(gridSource), f.filled(f.s, 12, 0), f.view(f.alloc(f.s, 17), 1, 12)
		f.ok(f.s.Launch(k, tarn.Grid{Y: 5}, tarn.Out(axes)))
		f.wordsAre(axes, 0, 0, 0)
		f.ok(f.s.Launch(k, tarn.Grid{X: 2, Z: 3}, tarn.Out(axes)))
		f.wordsAre(axes, 2, 1, 3)

		f.ok(f.s.Launch(k, tarn.Grid{X: 4, Y: 3, Z: 2}, tarn.Out(grid)))
		f.ok(f.s.LaunchIndirect(k, grid, tarn.Out(axes)))
		f.wordsAre(axes, 4, 3, 2)

		f.ok(f.s.Write(grid, tarn.AsBytes([]uint32{7, 0, 7})))
		f.ok(f.s.LaunchIndirect(k, grid, tarn.Out(axes)))
		f.wordsAre(axes, 4, 3, 2)

		f.spoil(f.s, grid)
		f.ok(f.s.LaunchIndirect(k, grid, tarn.Out(axes)))
		f.is(f.s.Sync(t.Context(), axes), tarn.ErrCompile)
	})
}

func TestReleasedKernelOutlivesItsLaunchesAndGraphs(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		x := f.filled(f.s, KiB, 0)
		g := f.capture(f.s, func() { f.ok(f.add(f.s, x, x, 1)) })
		f.ok(f.kernel(addSource).Release())
		f.ok(f.s.Replay(g))
		f.ok(g.Release())
		f.holds(x, 2)
		f.awaitNoKernels()
	})
}
