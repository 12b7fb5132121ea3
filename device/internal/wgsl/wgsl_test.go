package wgsl

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tarn/tarn/device"
)

const emptyMain = "\n@compute @workgroup_size(1) fn main() {}"

func mustParse(t *testing.T, source, entry string) *Module {
	t.Helper()
	m, err := Parse(device.Source{WGSL: source, Entry: entry})
	if err != nil {
		t.Fatalf("%v\n%.500s", err, source)
	}
	return m
}

const places = `enable f16; diagnostic(off, derivative_uniformity);
alias Index = u32;
const G: Index = (HALF << 2) >> 1; const HALF = 1;
@binding(0x10u) @group(G) var<storage, read_write,> größe: array<f32>;
/* /* @group(0) @binding(9) var<storage> no: u32; */ still a comment */
@group(0,) @binding(u32(2 * 3 - 4 - 1)) var<uniform> u: vec3f; // @group(0) @binding(8) var<storage> no: u32;
@group(0i) @binding(0) var<storage> a: u32;
@group(1) @binding(max(0, 7 % 4)) var<storage,read> b: array<vec2<f32>>;
@group(3) @binding(0) var unused: texture_2d<f32>;
var<workgroup> tile: array<f32, 4>;` + emptyMain

func TestOneEntryPointTakesEveryBufferInOrder(t *testing.T) {
	m := mustParse(t, places, "")
	want := []Binding{
		{0, 0, device.Param{Name: "a", Binding: device.ReadOnlyStorage, MinSize: 4}},
		{0, 1, device.Param{Name: "u", Binding: device.UniformBlock, MinSize: 12}},
		{1, 3, device.Param{Name: "b", Binding: device.ReadOnlyStorage}},
		{2, 16, device.Param{Name: "größe", Binding: device.ReadWriteStorage}},
	}
	if diff := cmp.Diff(want, m.Bindings); diff != "" || m.Entry != "main" {
		t.Errorf("entry %q\n%s", m.Entry, diff)
	}
}

const twoEntries = `@group(0) @binding(0) var<storage> a: u32;
@group(0) @binding(1) var<storage> f: u32;
@group(0) @binding(2) var<storage> local_invocation_id: u32;
struct S { a: u32, f: u32 }
fn inner() -> u32 { return a; }
fn outer() -> u32 { return inner(); }
fn param(a: u32) -> u32 { return a; }
fn read(p: ptr<storage, u32, read>) {}
@compute @workgroup_size(1) fn other() { _ = a + f; }
@compute @workgroup_size(1) fn main(@builtin(local_invocation_id) id: vec3u) { %s }`

func TestSeveralEntryPointsTakeOnlyWhatTheyUse(t *testing.T) {
	for body, want := range map[string]string{
		"":                                       "",
		"_ = f;":                                 "f",
		"_ = outer();":                           "a",
		"_ = param(1);":                          "",
		"read(&f);":                              "f",
		"var s: S; s.a = s . f;":                 "",
		"let a = 1; _ = a;":                      "",
		"let a = a;":                             "a",
		"var<function> a: u32; a++;":             "",
		"{ const a = 1; } _ = a;":                "a",
		"_ = a; let a = 1;":                      "a",
		"let a = 1; { let a = 2; } _ = a;":       "",
		"let outer = 1; _ = outer;":              "",
		"_ = 1.f + 0x1.fp-2f + 1e+3f;":           "",
		"_ = 0x1e+f;":                            "f",
		"if id.x < a && f > 1 {}":                "a f",
		"_ = select(id.x < a, true, f > 1);":     "a f",
		"for (var a = 0; a < 2; a++) { _ = a; }": "",
		"for (var a = 0; a < 2; a++) {} _ = a;":  "a",
		"loop { let a = 1; continuing { break if a > 0; } }": "",
		"switch id.x { case 1: { _ = f; } default: {} }":     "f",
	} {
		var names []string
		for _, b := range mustParse(t, fmt.Sprintf(twoEntries, body), "main").Bindings {
			names = append(names, b.Name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%s: uses %q, want %q", body, got, want)
		}
	}
}

func TestRewritingChangesOnlyStorageAccess(t *testing.T) {
	const at = "@group(0) @binding(0) "
	for from, to := range map[string]string{
		at + "var<storage> a: u32;":                         at + "var<storage, read_write> a: u32;",
		at + "var<storage,> a: u32;":                        at + "var<storage, read_write,> a: u32;",
		at + "var < storage // read\n> a: u32;":             at + "var < storage, read_write // read\n> a: u32;",
		at + "var<storage/*/*,*/*/,\nread,> read: u32;":     at + "var<storage/*/*,*/*/,\nread_write,> read: u32;",
		"fn f(p: ptr<storage, array<vec2<f32>>>) {}":        "fn f(p: ptr<storage, array<vec2<f32>>, read_write>) {}",
		"alias P = ptr<storage, array<u32, (8>>1)>, read>;": "alias P = ptr<storage, array<u32, (8>>1)>, read_write>;",
		"fn f() { let p: ptr<storage,u32,>=&a; }":           "fn f() { let p: ptr<storage,u32, read_write,>=&a; }",
		at + "var<storage, read_write> a: u32;":             "",
		at + "var<uniform> a: u32; // var<storage>":         "",
		"fn f(p: ptr<function, u32>) {}":                    "",
	} {
		if to == "" {
			to = from
		}
		if got := mustParse(t, from+emptyMain, "").Rewritten; got != to+emptyMain {
			t.Errorf("got  %s\nwant %s", got, to)
		}
	}
}

const types = `const N = 3; override O = 2u; alias V = vec3<f32>;
struct Padded { v: V }
struct Mixed { a: f32, b: vec2f, c: V, d: f32, e: f16, }
struct Nested { p: Padded, x: u32 }
struct Attributed { @size(20) a: u32, @align(16) b: u32, @size(64) c: u32 }
struct Tail { n: u32, items: array<vec4f> }
struct Unsure { a: u32, b: Missing }
@group(0) @binding(0) var<storage> x: %s;` + emptyMain

func TestMinSizeFollowsTheLayoutRules(t *testing.T) {
	for typ, want := range map[string]int64{
		"f32": 4, "f16": 2, "atomic<u32>": 4, "vec2h": 4, "vec3<f16>": 6, "vec4i": 16, "V": 12,
		"mat2x2f": 16, "mat3x3<f32>": 44, "mat4x2h": 16, "mat2x4f": 32, "mat4x3h": 30,
		"array<f32>": 0, "array<V, 2>": 28, "array<array<u32, N>, N * 2,>": 72, "array<Mixed, 2>": 82,
		"Padded": 12, "Mixed": 34, "Nested": 20, "Attributed": 40, "Tail": 4,
		"Unsure": 0, "bool": 4, "array<u32, O>": 8, "array<array<array<u32, 4000000000>, 4000000000>, 9>": 0,
	} {
		if got := mustParse(t, fmt.Sprintf(types, typ), "").Bindings[0].MinSize; got != want {
			t.Errorf("%s: %d bytes, want %d", typ, got, want)
		}
	}
}

func inMain(body string) string { return "@compute @workgroup_size(1) fn main() {\n" + body + "}" }

func chain(n int, format string) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, format, i+1, i)
	}
	return b.String()
}

func TestBadSourceIsRefusedWithItsCause(t *testing.T) {
	two := "@compute @workgroup_size(1) fn first() {}" + emptyMain
	rep := strings.Repeat
	for _, c := range []struct{ source, entry, want string }{
		{"", "", "no @compute entry point"},
		{"@vertex fn main() {}", "main", "no @compute entry point"},
		{two, "", "first, main"},
		{two, "third", `"third"; the source has: first, main`},
		{"\n\nnot a shader", "", `line 3: expected a declaration, found "not"`},
		{"\n/* /* */", "", "line 2: this comment never ends"},
		{"fn f() {\n(]}", "", `line 2: unexpected "]"`},
		{"\nfn f() {\n", "", `line 2: this "{" is never closed`},
		{"const a = 1", "", `lacks its ";"`},
		{"const = 1;", "", "expected a name"},
		{"\n// \xff", "", "line 2: the source must be UTF-8"},
		{"\x00", "", "NUL"},
		{"const a = 1;\nconst a = 2;", "", "line 2: a is declared twice"},
		{"fn f() { g(); } fn g() { f(); }", "", "f depends on itself"},
		{"@group(0) var<storage> a: u32;" + emptyMain, "", "a has no @binding"},
		{"@group(1/0) @binding(0) var<storage> a: u32;" + emptyMain, "", "the @group of a"},
		{"@group(0" + rep("+0", 100) + ") @binding(0) var<storage> a: u32;" + emptyMain, "", "a short u32 expression"},
		{"@group(0) @binding(-1) var<storage> a: u32;" + emptyMain, "", "the @binding of a"},
		{"@group(0) @binding(0) var<storage> a: u32; @group(0) @binding(0) var<uniform> b: u32;" + inMain("_ = a + b;"), "", "a and b are both"},
		{"\n@group(0) @binding(0) var t: texture_2d<f32>;" + inMain("_ = t;"), "", "line 2: t is not a storage or uniform buffer"},
		{"@group(0) @binding(0) var s: sampler; fn f() { _ = s; }" + inMain("f();"), "", "samplers"},
		{rep(" ", maxSource+1), "", "the limit is"},
		{inMain("_ = " + rep("(", 1000) + "1" + rep(")", 1000) + ";"), "", "line 2: brackets nest"},
		{"alias A = " + rep("ptr<function, ", 1000) + "u32" + rep(">", 1000) + ";", "", "brackets nest"},
		{inMain("_ = 1" + rep(" + 1", 2*maxDepth) + ";"), "", "line 2: more than"},
		{inMain("_ = 1" + rep(" + array<u32, 1>(1)[0]", maxDepth) + ";"), "", "in a chain"},
		{inMain("_ = " + rep("(", 20) + "1" + rep(rep("+1", maxDepth/10)+")", 20) + ";"), "", "in a chain"},
		{inMain("_ = " + rep("!", 2*maxDepth) + "true;"), "", "in a chain"},
		{inMain("_ = v" + rep(".xy", 2*maxDepth) + ";"), "", "in a chain"},
		{inMain("if true { f(); }" + rep(" else if true { f(); }", 300)), "", "in a chain"},
		{chain(1000, "const c%d = c%d;"), "", "declarations depend"},
		{chain(1000, "fn f%[2]d() { f%[1]d(); }"), "", "declarations depend"},
	} {
		_, err := Parse(device.Source{WGSL: c.source, Entry: c.entry})
		if !errors.Is(err, device.ErrCompile) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.60q: got %v, want %q", c.source, err, c.want)
		}
	}
}

func TestLongFlatSourceIsAccepted(t *testing.T) {
	rep := strings.Repeat
	doubling := "const c0 = 0;" + chain(100, "const c%d = c%d + c%[2]d;") + "@group(c100) @binding(0) var<storage> x: u32;"
	for _, source := range []string{
		inMain(rep("x = x * 2 + 1;", 5000)),
		inMain(rep("if x < 1 { x++; } else { x--; }", 5000)),
		inMain("_ = array(" + rep("-1.0, ", 5000) + ");"),
		inMain("_ = 1" + rep(" + 1", 500) + ";"),
		inMain("if true { f(); }" + rep(" else if x == 1 { f(); }", 240)),
		chain(5000, "fn f%d() -> u32 { return %d; }") + emptyMain,
		doubling + emptyMain,
	} {
		mustParse(t, source, "")
	}
}

func FuzzParse(f *testing.F) {
	f.Add(places, "")
	f.Add(fmt.Sprintf(twoEntries, "for (var a = 0; a < 2; a++) { read(&f); }"), "main")
	f.Add(fmt.Sprintf(types, "array<Attributed, N>"), "")
	f.Fuzz(func(t *testing.T, source, entry string) {
		m, err := Parse(device.Source{WGSL: source, Entry: entry})
		if err != nil {
			if !errors.Is(err, device.ErrCompile) {
				t.Fatalf("untyped error: %v", err)
			}
			return
		}
		if strings.Count(m.Rewritten, "\n") != strings.Count(source, "\n") {
			t.Fatal("rewriting moved lines")
		}
		again := mustParse(t, m.Rewritten, entry)
		if again.Rewritten != m.Rewritten {
			t.Fatalf("a second rewrite changed\n%s\nto\n%s", m.Rewritten, again.Rewritten)
		}
		for i, b := range m.Bindings {
			if b.MinSize < 0 {
				t.Fatalf("negative size in %+v", b)
			}
			if b.Binding == device.ReadOnlyStorage {
				m.Bindings[i].Binding = device.ReadWriteStorage
			}
		}
		if diff := cmp.Diff(m.Bindings, again.Bindings); diff != "" {
			t.Fatal(diff)
		}
	})
}
