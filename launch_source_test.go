package tarn_test

import (
	"strings"
	"testing"

	"github.com/tarn/tarn"
)

func TestWrongNumberOfArgumentsListsTheBindings(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		k := f.kernel(tarn.Source{
			WGSL: `@group(1) @binding(0) var<uniform> factor: f32;
				@group(0) @binding(1) var<storage, read_write> y: f32;
				@group(0) @binding(0) var<storage> x: f32;
				@compute @workgroup_size(1) fn main() { y = x; }`,
			Host: func(tarn.Grid, [][]byte) error { return nil },
		})
		err := f.stream("caller").Launch(k, tarn.Grid{X: 1}, tarn.Uniform(float32(1)))
		f.is(err, tarn.ErrInvalid)
		if want := "takes 3 arguments and got 1: x (read), y (read_write), factor (uniform)"; !strings.HasSuffix(err.Error(), want) {
			t.Errorf("got %q, want it to end in %q", err, want)
		}
	})
}

func TestKernelsSeeTheSizesThatTheGuideGives(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		s := f.stream("caller")
		k := f.kernel(tarn.Source{
			WGSL: `@group(0) @binding(0) var<storage, read_write> x: array<u32>;
				@group(0) @binding(1) var<storage, read_write> size: u32;
				@compute @workgroup_size(1) fn main() { size = 4u * arrayLength(&x); }`,
			Host: func(_ tarn.Grid, args [][]byte) error {
				tarn.As[uint32](args[1])[0] = uint32(len(args[0]))
				return nil
			},
		})
		sizes := map[int64]uint32{0: 0, 6: 6, 8: 8}
		if strings.HasPrefix(f.svc.Device().Name, "wgpu") {
			sizes = map[int64]uint32{0: 4, 6: 8, 8: 8}
		}
		seen := f.alloc(s, 4)
		for size, want := range sizes {
			f.ok(s.Launch(k, tarn.Grid{X: 1}, tarn.Out(f.alloc(s, size)), tarn.Out(seen)))
			f.wordsAre(seen, want)
		}
	})
}
