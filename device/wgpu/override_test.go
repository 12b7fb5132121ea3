package wgpu

import (
	"errors"
	"strings"
	"testing"

	"github.com/tarn/tarn/device"
)

type values = map[string]float64

func TestOneSourceGivesAKernelForEachSetOfOverrides(t *testing.T) {
	r := newRig(t)
	// The last override hides a built-in, so zeroing the tile renames it.
	const source = `@group(0) @binding(0) var<storage, read_write> out: array<atomic<u32>, 3>;
		override width: u32; override length = width * 2u; @id(7) override scale = 1.0; override negate = false;
		override atomicStore = 1i;
		var<workgroup> tile: array<u32, length>;
		@compute @workgroup_size(width) fn main(@builtin(local_invocation_index) i: u32) {
			atomicAdd(&out[0], 1u + tile[length - 1u - i]);
			tile[length - 1u - i] = 1u;
			atomicMax(&out[1], u32(scale * f32(length)));
			atomicMax(&out[2], u32(select(atomicStore, -atomicStore, negate)));
		}`
	cases := []struct {
		overrides values
		want      []uint32
	}{
		{values{"width": 4}, []uint32{4 * groupsToReuseMemory, 8, 1}},
		{values{"width": 16, "7": 2.5, "negate": 1, "atomicStore": -9}, []uint32{16 * groupsToReuseMemory, 80, 9}},
		{values{"width": 2, "length": 100, "scale": 0.5}, []uint32{2 * groupsToReuseMemory, 50, 1}},
	}
	var kernels []device.Kernel
	for _, c := range cases {
		k, _, err := r.Compile(device.Source{WGSL: source, Overrides: c.overrides})
		r.must(err)
		kernels = append(kernels, k)
	}
	out := r.create(device.Main, 12)
	for i, c := range cases {
		r.do(fillOf(out, 0), launchMany(kernels[i], out))
		r.expect(out, c.want...)
	}
}

func TestBurstsKeepTheOverridesThatCompileWasGiven(t *testing.T) {
	for _, shared := range []bool{false, true} {
		r := newRig(t)
		if shared {
			r.Native() // the variant for bursts is then compiled at the first burst
		}
		f, overrides := newFan(r, 40), values{"step": 1}
		k, _, err := r.Compile(device.Source{WGSL: "override step = 5u;" + strings.Replace(incrementSource, "1u", "step", 1), Overrides: overrides})
		r.must(err)
		overrides["step"] = 2
		for i := range f.launches {
			f.launches[i].Kernel = k
		}
		if n := f.runAndCountSpares(); n != len(f.launches) {
			t.Errorf("shared %v: %d launches ran in a burst", shared, n)
		}
	}
}

func TestOverridesThatCannotRunAreRefused(t *testing.T) {
	const tile = "var<workgroup> tile: array<u32, "
	for _, shared := range []bool{false, true} {
		r := newRig(t)
		if shared {
			r.Native()
		}
		before := r.Live()
		for _, c := range []struct {
			declarations, size, body string
			n                        float64
			want                     string
		}{
			{"override n = 1;", "n, n", "", 4096, "[4096 4096]"},
			{"override n = 1;", "n", "", 0, "at least 1"},
			{"override n = 1;", "n", "", -1, "at least 1"},
			{"override n = 1u;", "n * n", "", 1 << 20, "integer arithmetic"},
			{"override n = 1.0;", "u32(n / 2 * 2)", "", 64, "integer arithmetic"},
			{"override n = 1; override m: u32;", "m", "", 1, "without a default: m"},
			{"override n = 1; @id(3) override m: u32; override unused: u32;", "1", "dst[0] = m;", 1, "without a default: m"},
			{"override n = 1u;" + tile + "n>;", "1", "dst[0] = tile[0];", 4e9, "16000000000 bytes of workgroup memory"},
			{"override n = 1u;" + tile + "n>;", "1", "dst[0] = tile[0];", 0, "with n set to 0"},
			{"override n = 1.0;" + tile + "u32(n)>;", "1", "dst[0] = tile[0];", 4e9, "with n set to 4e+09"},
			{"override n = 1u;", "1", "dst[0] = 7u / n;", 0, "Division by zero"},
		} {
			source := inAndOut + c.declarations + "@compute @workgroup_size(" + c.size + ") fn main() {" + c.body + "}"
			_, _, err := r.Compile(device.Source{WGSL: source, Overrides: values{"n": c.n}})
			if !errors.Is(err, device.ErrCompile) || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "unused") {
				t.Errorf("%+v: %v", c, err)
			}
		}
		if after := r.Live(); after != before {
			t.Errorf("live objects went from %+v to %+v", before, after)
		}
	}
}
