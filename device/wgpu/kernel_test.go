package wgpu

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tarn/tarn/device"
)

const inAndOut = `
@group(0) @binding(0) var<storage> src: array<u32>;
@group(0) @binding(1) var<storage, read_write> dst: array<u32>;
`

func TestOrdinaryShadersSurviveRewriting(t *testing.T) {
	for _, c := range []struct {
		name, feature, source string
		want                  uint32
	}{
		{"barrier under a condition read from a read-only binding", "", inAndOut + `
			var<workgroup> tile: array<u32, 4>;
			@compute @workgroup_size(4) fn main(@builtin(local_invocation_index) i: u32) {
				tile[i] = i;
				for (var n = 0u; n < src[0]; n++) { workgroupBarrier(); }
				if src[0] > 0u { workgroupBarrier(); storageBarrier(); }
				if i == 0u { dst[0] = tile[1] + tile[2] + tile[3]; }
			}`, 6},
		{"overrides with defaults", "", inAndOut + `
			override width = 2u; @id(7) override scale: u32 = 5u;
			var<workgroup> tile: array<u32, width>;
			@compute @workgroup_size(width) fn main(@builtin(local_invocation_index) i: u32) {
				tile[i] = src[0];
				workgroupBarrier();
				if i == 0u { dst[0] = tile[1] * scale; }
			}`, 15},
		{"pointers and comments", "", inAndOut + `
			// var<storage, read> /* é
			@compute @workgroup_size(1) fn main() { let p: ptr<storage, u32, read> = &src[0]; dst[0] = *p; }`, 3},
		{"byte-order mark", "", "\ufeff" + inAndOut + `
			@compute @workgroup_size(1) fn main() { dst[0] = src[0]; }`, 3},
		{"a vertex shader's variables, one in the kernel's place", "", inAndOut + `
			@group(0) @binding(0) var<uniform> camera: vec4f; @group(0) @binding(2) var<storage> points: array<vec4f>;
			@vertex fn draw() -> @builtin(position) vec4f { return camera + points[0]; }
			@compute @workgroup_size(1) fn main() { dst[0] = src[0]; }`, 3},
		{"f16", "shader-f16", "enable f16;" + inAndOut + `
			@compute @workgroup_size(1) fn main() { dst[0] = u32(f16(src[0]) * 2.0h); }`, 6},
		{"f64", "shader-f64", inAndOut + `
			@compute @workgroup_size(1) fn main() { dst[0] = u32(f64(src[0]) * 3.0lf); }`, 9},
		{"int64", "shader-int64", inAndOut + `
			@compute @workgroup_size(1) fn main() { dst[0] = u32((u64(src[0]) << 40u) >> 38u); }`, 12},
		{"subgroups", "subgroups", inAndOut + `
			@compute @workgroup_size(1) fn main() { dst[0] = subgroupAdd(src[0]); }`, 3},
		{"subgroups with their directive", "subgroups", "enable subgroups;" + inAndOut + `
			@compute @workgroup_size(1) fn main() { dst[0] = subgroupAdd(src[0]); }`, 3},
		{"f16 enabled but unused", "shader-f16", "enable f16;" + inAndOut + `
			@compute @workgroup_size(1) fn main() { dst[0] = src[0]; }`, 3},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t)
			if c.feature != "" {
				_, _, err := r.Compile(device.Source{WGSL: c.source})
				if !errors.Is(err, device.ErrCompile) || !strings.Contains(err.Error(), `"`+c.feature+`" in wgpu.Options.Features`) {
					t.Errorf("without the feature: %v", err)
				}
				r = newRigWith(t, Options{Features: []string{c.feature}})
			}
			page := r.filled(device.Main, words(512, 3))
			r.do(launchOf(r.kernel(c.source), part(page, 0, 4), part(page, 256, 4)))
			r.expect(part(page, 256, 4), c.want)
		})
	}
}

func TestGroupsAndBindingsMayHaveGaps(t *testing.T) {
	r := newRig(t)
	k, params, err := r.Compile(device.Source{Entry: "second", WGSL: `
		@group(3) @binding(0) var<uniform> d: u32;
		@group(1) @binding(9) var<uniform> c: u32;
		@group(1) @binding(5) var<uniform> b: u32;
		@group(1) @binding(2) var<storage, read_write> a: u32;
		@group(0) @binding(0) var<storage, read_write> other: u32;
		@compute @workgroup_size(1) fn first() { other = 1u; }
		@compute @workgroup_size(1) fn second() { a = 100u * b + 10u * c + d; }`})
	r.must(err)
	if len(params) != 4 {
		t.Fatalf("parameters: %v", params)
	}
	a, u := r.create(device.Main, 4), r.filled(device.Uniform, slices.Concat(words(256, 1), words(256, 2), words(256, 3)))
	increment := launchOf(r.kernel(incrementSource), a, a)
	r.do(increment, launchOf(k, a, part(u, 0, 4), part(u, 256, 4), part(u, 512, 4)), increment)
	r.expect(a, 124)
}

func TestBadShadersAreRefusedInTheUsersTerms(t *testing.T) {
	r := newRig(t)
	main := func(body string) string { return inAndOut + "@compute @workgroup_size(1) fn main() {\n" + body + "\n}" }
	bindings := func(space string, n uint32) string {
		var s strings.Builder
		for i := range n {
			fmt.Fprintf(&s, "@group(%d) @binding(%d) var<%s> x%[2]d: u32;", i%2, i, space)
		}
		return s.String() + "@compute @workgroup_size(1) fn main() {}"
	}
	sized := func(overrides, size string) string {
		return overrides + "@compute @workgroup_size(" + size + ") fn main() {}"
	}
	tile := func(n uint32) string {
		return fmt.Sprintf("override n = %du; var<workgroup> a: array<u32, n>; var<workgroup> b: bool;", n) + main("b = a[0] > 0u;")
	}
	limits := r.limits
	for _, source := range []string{
		bindings("storage", min(200, limits.MaxStorageBuffersPerShaderStage)),
		bindings("uniform", min(200, limits.MaxUniformBuffersPerShaderStage)),
		sized(fmt.Sprintf("override n = %d;", limits.MaxComputeInvocationsPerWorkgroup/2), "n, 2"),
		tile(limits.MaxComputeWorkgroupStorageSize/4 - 4),
	} {
		r.DestroyKernel(r.kernel(source))
	}
	if n := limits.MaxStorageBuffersPerShaderStage; n < 200 {
		_, _, err := r.Compile(device.Source{WGSL: bindings("storage", n+1)})
		if want := fmt.Sprintf("%d storage bindings, and the device allows %d", n+1, n); !errors.Is(err, device.ErrCompile) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if n := limits.MaxUniformBuffersPerShaderStage; n < 200 {
		if _, _, err := r.Compile(device.Source{WGSL: bindings("uniform", n+1)}); !errors.Is(err, device.ErrCompile) || !strings.Contains(err.Error(), "uniform bindings") {
			t.Errorf("too many uniforms: %v", err)
		}
	}
	before := r.Live()
	for _, c := range []struct{ name, source, want string }{
		{"write to a read-only binding", main("src[0] = 1u;"), "src[0] = 1u;"},
		{"unknown name", main("dst[0] = nowhere;"), "5:10"},
		{"text that looks like a device error", main("dst[0] = nowhere; // Not enough memory left. Parent device is lost"), "nowhere"},
		{"override without a default", "override n: u32;" + main("dst[0] = n;"), "Source.Overrides must set"},
		{"workgroup too large", "@compute @workgroup_size(4096, 4096) fn main() {}", "4096"},
		{"overridden workgroup too large", sized("override n = 4096u;", "n, n"), "[4096 4096]"},
		{"overridden workgroup with too many invocations", sized("override n = 64; override m = n;", "m, 64"), "[64 64]"},
		{"overridden workgroup too deep", sized(fmt.Sprintf("override n = %d;", limits.MaxComputeWorkgroupSizeZ+1), "1, 1, n"), "@workgroup_size"},
		{"overridden workgroup of unknown size", sized("override n = 4096.0;", "u32(n), u32(n)"), "integer arithmetic"},
		{"too much workgroup memory", tile(limits.MaxComputeWorkgroupStorageSize/4 - 3), "workgroup memory"},
		{"group past the limit", "@group(4000000000) @binding(0) var<storage> a: u32;" + main(""), "group"},
		{"binding past the limit", "@group(0) @binding(2000000000) var<storage> a: u32;" + main(""), "2000000000"},
		{"texture", "@group(1) @binding(0) var image: texture_2d<u32>;" + main("dst[0] = textureDimensions(image).x;"), ""},
		{"deep nesting", main("dst[0] = " + strings.Repeat("(", 1e5) + "1u" + strings.Repeat(")", 1e5) + ";"), "deep"},
		{"long chain", main("dst[0] = src[0]" + strings.Repeat(" + src[0]", 1e5) + ";"), "chain"},
		{"not UTF-8", main("// \xff"), "UTF-8"},
		{"NUL", main("\x00"), ""},
	} {
		_, _, err := r.Compile(device.Source{WGSL: c.source})
		if !errors.Is(err, device.ErrCompile) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want it to mention %q", c.name, err, c.want)
		}
	}
	if after := r.Live(); after != before {
		t.Errorf("live objects went from %+v to %+v", before, after)
	}
}

func TestLongChainsThatTheParserAdmitsDoNotOverflowTheCompiler(t *testing.T) {
	r := newRig(t)
	const start = inAndOut + "@compute @workgroup_size(1) fn main() { let n = src[0]; "
	// This one is not run, since lavapipe gets branches this deep wrong.
	r.kernel(start + "if n == 0u {}" + strings.Repeat(" else if n == 1u { dst[0] = n; }", 200) + "}")
	a := r.filled(device.Main, words(4, 1))
	r.do(launchOf(r.kernel(start+"dst[0] = n"+strings.Repeat(" + n", 449)+"; }"), a, a))
	r.expect(a, 450)
}
