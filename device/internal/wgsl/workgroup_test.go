package wgsl

import (
	"errors"
	"strings"
	"testing"

	"github.com/tarn/tarn/device"
)

const tiles = `var<workgroup> direct: array<vec3f, 10>;
var<workgroup> helped: atomic<u32>;
var<workgroup> hidden: u32;
var<workgroup> others: u32;
fn help() { atomicAdd(&helped, 1u); }
@compute @workgroup_size(8) fn main() { let hidden = direct[0]; _ = hidden; help(); }
@compute @workgroup_size(8) fn other() { others = 1u; }
@compute @workgroup_size(8) fn none() {}`

func TestOnlyTheEntryPointsWorkgroupVariablesCountAndAreZeroed(t *testing.T) {
	for _, c := range []struct {
		entry, want string
		bytes       int64
	}{{"main", "direct helped", 160 + 16}, {"other", "others", 16}, {"none", "", 0}} {
		m := mustParse(t, tiles, c.entry)
		zeroing, err := m.Zeroing()
		if err != nil {
			t.Fatal(err)
		}
		if bytes, err := m.WorkgroupBytes(); err != nil || zeroing.Entry != c.entry || bytes != c.bytes {
			t.Fatalf("%s: entry %q, %d bytes, error %v", c.entry, zeroing.Entry, bytes, err)
		}
		source := zeroing.Rewritten
		own, added, _ := strings.Cut(source, "\nfn tarn0_zero")
		for _, name := range []string{"direct", "helped", "hidden", "others"} {
			if strings.Contains(added, name) != strings.Contains(c.want, name) {
				t.Errorf("%s is wrong about %s:%s", c.entry, name, added)
			}
		}
		if strings.Count(own, "\n") != strings.Count(tiles, "\n") || (source == tiles) != (c.want == "") {
			t.Errorf("%s:\n%s", c.entry, source)
		}
	}
}

func TestStructsThatDoubleAtEachLevelAreRefusedQuickly(t *testing.T) {
	m := mustParse(t, "alias S0 = u32;"+chain(100, "struct S%d { a: S%d, b: S%[2]d }")+"var<workgroup> w: S100;"+inMain("_ = &w;"), "")
	if _, err := m.Zeroing(); !errors.Is(err, device.ErrCompile) || !strings.Contains(err.Error(), "struct members") {
		t.Errorf("got %v", err)
	}
}

func TestEnableSubgroupsIsBlankedInPlace(t *testing.T) {
	for directive, want := range map[string]string{
		"enable subgroups;":      "                 ",
		"enable\nsubgroups,;":    "      \n           ",
		"enable subgroups, f16;": "enable            f16;",
		"enable f16, subgroups;": "enable f16,          ;",
		"enable f16;":            "enable f16;",
	} {
		if m := mustParse(t, directive+emptyMain, ""); m.Original != want+emptyMain || m.Rewritten != m.Original {
			t.Errorf("%q became %q and %q", directive, m.Original, m.Rewritten)
		}
	}
}

func FuzzZeroing(f *testing.F) {
	f.Add(tiles, "main", 0.0)
	f.Add("enable subgroups; override n = 2; struct S { @builtin(local_invocation_index) i: u32 } alias atomicStore = S;"+
		"var<workgroup> w: array<S, n>; @compute @workgroup_size(n, 2) fn main(s: S) { _ = w[0]; }", "", 3.0)
	f.Fuzz(func(t *testing.T, source, entry string, n float64) {
		kernel := device.Source{WGSL: source, Entry: entry}
		if n != 0 {
			kernel.Overrides = map[string]float64{"n": n}
		}
		m, err := Parse(kernel)
		if err != nil {
			return
		}
		_, sizeErr := m.OverriddenSize()
		bytes, bytesErr := m.WorkgroupBytes()
		_, err = m.Zeroing()
		err = errors.Join(err, sizeErr, bytesErr, m.UnsetOverrides())
		if err != nil && !errors.Is(err, device.ErrCompile) || bytes < 0 {
			t.Fatalf("%d bytes, error %v", bytes, err)
		}
	})
}
