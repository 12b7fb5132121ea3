package wgsl

import (
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/tarn/tarn/device"
)

func TestOverridesAreKeyedAsWebGPUWants(t *testing.T) {
	m, err := Parse(device.Source{
		WGSL:      "const ID = 3; @id(ID + 4) override a: u32; @id(0x10) override b = 1.0; override c: bool; override d = 1;" + emptyMain,
		Overrides: map[string]float64{"a": 1, "16": 2.5, "c": 1},
	})
	if err != nil {
		t.Fatal(err)
	}
	if want := map[string]float64{"7": 1, "16": 2.5, "c": 1}; !maps.Equal(m.Constants, want) {
		t.Errorf("got %v, want %v", m.Constants, want)
	}
}

func TestOverridesTakeTheTypeOfTheirDefault(t *testing.T) {
	for declaration, want := range map[string]string{
		": Index": "u32", ": bool": "bool", ": vec2f": "", "= -1": "i32", "= 0x1f": "i32", "= 1f": "f32", "= 1e3": "f32",
		"= 2 * .5h": "f16", "= (1 + HALF) * 2": "f32", "= 2 * width": "u32", "= 1 << width": "i32", "= 8 >> 1u": "i32",
		"= 1 << 2u > width": "bool", "= !true": "bool", "= Index(HALF)": "u32", "= max(1, width)": "u32",
		"= select(1, HALF, width > 1)": "f32", "= ceil(HALF)": "", "= PAIR.x": "", "= PAIR[0]": "",
	} {
		r := mustParse(t, "alias Index = u32; const HALF = 0.5; const PAIR = vec2(1, 2); override width = 4u; override n "+declaration+";"+emptyMain, "").reader
		if got := r.scalarType(r.named["n"]); got != want {
			t.Errorf("override n %s: got %q, want %q", declaration, got, want)
		}
	}
}

func TestBadOverridesAreRefusedWithTheirCause(t *testing.T) {
	const source = "const k = 1; @id(7) override u: u32; override i = -1; override b = true; override f = 1.0; override h: f16;" + emptyMain
	for want, values := range map[string]map[string]float64{
		`"k", which is the name or @id of no override; the source has: u, i, b, f, h`: {"k": 1},
		`"8", which`:             {"8": 1},
		`"\xff", which`:          {"\xff": 1},
		"sets u both":            {"u": 1, "7": 1},
		"u to -1, and":           {"u": -1},
		"from 0 to 4294967295":   {"7": 1 << 32},
		"i to 1.5, and":          {"i": 1.5},
		"its type is i32":        {"i": 1 << 31},
		"from 0 to 1, as":        {"b": 2},
		"NaN, and it needs a fi": {"f": math.NaN()},
		"fits in an f32":         {"f": -1e39},
		"fits in an f16":         {"h": 65520},
	} {
		if _, err := ParamsOf(device.Source{WGSL: source, Overrides: values}); !errors.Is(err, device.ErrCompile) || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", values, err, want)
		}
	}
	extremes := map[string]float64{"u": math.MaxUint32, "i": math.MinInt32, "b": 0, "f": 3.4028235e38, "h": -65504}
	if _, err := ParamsOf(device.Source{WGSL: source, Overrides: extremes}); err != nil {
		t.Error(err)
	}
	if _, err := ParamsOf(device.Source{Overrides: extremes}); !errors.Is(err, device.ErrCompile) {
		t.Errorf("without WGSL: %v", err)
	}
}

func TestSizesFollowTheGivenOverrides(t *testing.T) {
	m, err := Parse(device.Source{
		WGSL: `override x = -1; override wide: bool; override y = select(2, 4, wide); override z = 9;
			var<workgroup> tile: array<vec4f, x * y>;
			@compute @workgroup_size(x, y, z) fn main() { _ = tile[0]; }`,
		Overrides: map[string]float64{"x": 8, "wide": 1},
	})
	if err != nil {
		t.Fatal(err)
	}
	size, sizeErr := m.OverriddenSize()
	bytes, err := m.WorkgroupBytes()
	if err := errors.Join(err, sizeErr); err != nil || !slices.Equal(size, []int64{8, 4, 9}) || bytes != 512 {
		t.Errorf("a workgroup of %v with %d bytes, error %v", size, bytes, err)
	}
}
