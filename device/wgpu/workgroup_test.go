package wgpu

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tarn/tarn/device"
)

// groupsToReuseMemory is enough workgroups that later ones get the memory of earlier ones.
const groupsToReuseMemory = 2048

func launchMany(k device.Kernel, args ...device.Range) device.Command {
	c := launchOf(k, args...)
	c.Grid.X = groupsToReuseMemory
	return c
}

const histogramSource = `
@group(0) @binding(0) var<storage, read_write> totals: array<atomic<u32>, 4>;
var<workgroup> bins: array<atomic<u32>, 4>;
@compute @workgroup_size(64) fn main(@builtin(local_invocation_index) i: u32) {
	atomicAdd(&bins[i % 4u], 1u);
	workgroupBarrier();
	if i < 4u { atomicAdd(&totals[i], atomicLoad(&bins[i])); }
}`

func TestHistogramIsRightOnlyWithZeroing(t *testing.T) {
	const each = 16 * groupsToReuseMemory
	for _, skip := range []bool{false, true} {
		r := newRigWith(t, Options{SkipWorkgroupZeroing: skip})
		if skip && !strings.Contains(r.Info().Name, "llvmpipe") {
			continue // other drivers may zero the memory themselves
		}
		totals := r.filled(device.Main, words(16))
		r.do(launchMany(r.kernel(histogramSource), totals))
		if got := r.read(totals); (string(got) == string(words(16, each, each, each, each))) == skip {
			t.Errorf("with SkipWorkgroupZeroing %v: %v", skip, got)
		}
	}
}

func TestWorkgroupVariablesStartAtZero(t *testing.T) {
	const index = "@builtin(local_invocation_index) i: u32"
	// In each workgroup one invocation runs visit for each n below count. That adds up what it finds in sum, and
	// leaves something else than zero for the next workgroup.
	for _, c := range []struct {
		name, declarations, size, parameters, chosen string
		count                                        int
		visit                                        string
	}{
		{"scalars, vectors and matrices", "var<workgroup> a: bool; var<workgroup> b: vec3<i32>; var<workgroup> c: mat2x3f;",
			"8", index, "i == 7u", 1,
			"sum += u32(a) + u32(b.z) + u32(c[1].z); a = true; b.z = 1; c[1].z = 1.0;"},
		{"array longer than the workgroup, without the index", "var<workgroup> a: array<u32, 1 + (200 >> 1)>;",
			"2, 3, 4", "@builtin(local_invocation_id) id: vec3u", "all(id == vec3u(1, 2, 3))", 101,
			"sum += a[n]; a[n] = 1u;"},
		{"no parameters", "var<workgroup> a: atomic<i32>;", "1", "", "true", 1, "sum += u32(atomicAdd(&a, 1));"},
		{"nested arrays, structs and aliases", `
			alias Counter = atomic<u32>; alias Row = array<Cell, COLUMNS>; const COLUMNS = u32(ceil(2.5));
			struct Cell { @align(16) hits: array<Counter, 5>, weight: vec2f, }
			struct Table { rows: array<Row, 2>, total: Counter }
			var<workgroup> a: Table;`,
			"4", index, "i == 3u", 30, `
			let cell = &a.rows[n / 15u][n / 5u % 3u];
			sum += atomicAdd(&(*cell).hits[n % 5u], 1u);
			if n % 5u == 0u { sum += u32((*cell).weight.y); (*cell).weight.y = 1.0; }
			if n == 0u { sum += atomicAdd(&a.total, 1u); }`},
		{"overrides, and the index in a struct", `
			override width = 4; override length = width * 3; var<workgroup> a: array<u32, length + 1>;
			struct In { @builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) i: u32 } alias Input = In;`,
			"width", "input: Input", "input.i == 3u", 13, "sum += a[n]; a[n] = 1u;"},
		{"names that hide others", `
			var<workgroup> a: array<u32, N>; const N = 9; const tarn0_zero = 0u; var<private> tarn1_index: u32;
			fn swap(n: u32) -> u32 { let old = a[n]; a[n] = 1u; return old; }`,
			"2", "@builtin(local_invocation_index) a: u32, @builtin(workgroup_id) N: vec3u", "a == 1u", 9, "sum += swap(n) + tarn0_zero;"},
		{"built-ins that the user replaced", `
			fn workgroupBarrier() {} struct S { atomicStore: array<atomic<i32>, 3> } const atomicStore = 0u; var<workgroup> a: S;`,
			"1", "", "true", 3, "workgroupBarrier(); if atomicAdd(&a.atomicStore[n], 1) != 0 { sum += 1u + atomicStore; }"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t)
			k := r.kernel(fmt.Sprintf(`@group(0) @binding(0) var<storage, read_write> out: array<atomic<i32>, 2>;
				%s
				@compute @workgroup_size(%s) fn main(%s) { if %s {
					var sum = 0u;
					for (var n = 0u; n < %du; n++) { %s }
					atomicAdd(&out[0], i32(sum != 0u));
					atomicAdd(&out[1], 1);
				}} // no line break follows`, c.declarations, c.size, c.parameters, c.chosen, c.count, c.visit))
			out := r.filled(device.Main, words(8))
			r.do(launchMany(k, out))
			r.expect(out, 0, groupsToReuseMemory)
		})
	}
}

func TestZeroingEndsBeforeAnyInvocationWrites(t *testing.T) {
	r := newRig(t)
	out := r.filled(device.Main, words(4))
	r.do(launchMany(r.kernel(`
		@group(0) @binding(0) var<storage, read_write> out: atomic<u32>;
		var<workgroup> tile: array<u32, 128>;
		@compute @workgroup_size(128) fn main(@builtin(local_invocation_index) i: u32) {
			tile[127u - i] = 1u;
			workgroupBarrier();
			atomicAdd(&out, tile[i]);
		}`), out))
	r.expect(out, 128*groupsToReuseMemory)
}

// BenchmarkTile compiles and runs a kernel that writes a whole tile once and reads a word, the worst case for zeroing.
func BenchmarkTile(b *testing.B) {
	for _, size := range []int{16 << 10, 32 << 10} {
		for _, skip := range []bool{false, true} {
			source := func(salt int) string {
				return fmt.Sprintf(`@group(0) @binding(0) var<storage, read_write> out: array<u32>;
					var<workgroup> tile: array<array<u32, 64>, %d>;
					@compute @workgroup_size(256) fn main(@builtin(local_invocation_index) i: u32) {
						for (var n = i; n < %du; n += 256u) { tile[n / 64u][n %% 64u] = n + %du; }
						workgroupBarrier();
						out[i] = tile[i / 64u][63u - i %% 64u];
					}`, size/256, size/4, salt)
			}
			name := fmt.Sprintf("%dKiB/skip=%v", size>>10, skip)
			b.Run("compile/"+name, func(b *testing.B) {
				r := newRigWith(b, Options{SkipWorkgroupZeroing: skip})
				out := r.create(device.Main, 1024)
				for salt := 0; b.Loop(); salt++ {
					k := r.kernel(source(salt))
					r.do(launchOf(k, out)) // some drivers compile at first use
					r.DestroyKernel(k)
				}
			})
			b.Run("run/"+name, func(b *testing.B) {
				r := newRigWith(b, Options{SkipWorkgroupZeroing: skip})
				out := r.create(device.Main, 1024)
				launch := launchMany(r.kernel(source(0)), out)
				r.do(launch)
				for b.Loop() {
					r.do(launch)
				}
				r.expect(out, 63)
			})
		}
	}
}
