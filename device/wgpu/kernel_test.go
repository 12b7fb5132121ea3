package wgpu

import (
	"errors"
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
		{"f16", "shader-f16", "enable f16;" + inAndOut + `
			@compute @workgroup_size(1) fn main() { dst[0] = u32(f16(src[0]) * 2.0h); }`, 6},
		{"f64", "shader-f64", inAndOut + `
			@compute @workgroup_size(1) fn main() { dst[0] = u32(f64(src[0]) * 3.0lf); }`, 9},
		{"int64", "shader-int64", inAndOut + `
			@compute @workgroup_size(1) fn main() { dst[0] = u32((u64(src[0]) << 40u) >> 38u); }`, 12},
		{"subgroups", "subgroups", inAndOut + `
			@compute @workgroup_size(1) fn main() { dst[0] = subgroupAdd(src[0]); }`, 3},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t)
			if c.feature != "" {
				if _, _, err := r.Compile(device.Source{WGSL: c.source}); !errors.Is(err, device.ErrCompile) {
					t.Errorf("without the feature: %v", err)
				}
				options := Options{Features: []string{c.feature}}
				if _, err := Adapters(options); errors.Is(err, ErrNoAdapter) {
					t.Skip(err)
				}
				r = newRigWith(t, options)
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
	before := r.Live()
	for _, c := range []struct{ name, source, want string }{
		{"write to a read-only binding", main("src[0] = 1u;"), "src[0] = 1u;"},
		{"unknown name", main("dst[0] = nowhere;"), "5:10"},
		{"text that looks like a device error", main("dst[0] = nowhere; // Not enough memory left. Parent device is lost"), "nowhere"},
		{"override without a default", "override n: u32;" + main("dst[0] = n;"), "n"},
		{"workgroup too large", "@compute @workgroup_size(4096, 4096) fn main() {}", "4096"},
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
