package devicetest

import (
	_ "embed"
	"encoding/binary"
	"errors"
	"strings"

	"github.com/tarn/tarn/device"
)

var (
	one       = device.Grid{X: 1, Y: 1, Z: 1}
	oneThread = device.Block{X: 1}
)

//go:generate go run ../../internal/tools/ptxgen kernels.cu
//go:embed kernels.ptx
var ptx string

// ptxOf cuts one kernel out of ptx, for a source that names no entry point.
func ptxOf(name string) string {
	const opening = ".visible .entry "
	header, _, _ := strings.Cut(ptx, opening)
	_, rest, _ := strings.Cut(ptx, opening+name+"(")
	body, _, _ := strings.Cut(rest, opening)
	return header + opening + name + "(" + body
}

func word(data []byte, i int) uint32       { return binary.LittleEndian.Uint32(data[4*i:]) }
func setWord(data []byte, i int, v uint32) { binary.LittleEndian.PutUint32(data[4*i:], v) }

// mixKernel's result depends on the old contents of dst, so a launch that is lost, repeated or reordered shows.
var mixKernel = device.Source{
	Name: "mix",
	PTX:  ptxOf("mix"), Block: oneThread,
	WGSL: `
@group(0) @binding(0) var<storage, read> src: array<u32>;
@group(0) @binding(1) var<storage, read_write> dst: array<u32>;
@compute @workgroup_size(1) fn main() {
	for (var i = 0u; i < arrayLength(&dst); i++) { dst[i] = dst[i] * 3u + src[i]; }
}`,
	Host: func(_ device.Grid, args [][]byte) error {
		for i := range len(args[1]) / 4 {
			setWord(args[1], i, word(args[1], i)*3+word(args[0], i))
		}
		return nil
	},
}

// forkKernel wholly overwrites two outputs, with words that depend on its input and on both their lengths.
var forkKernel = device.Source{
	Name: "fork",
	PTX:  ptxOf("fork"), Block: oneThread,
	WGSL: `
@group(0) @binding(0) var<storage, read_write> left: array<u32>;
@group(0) @binding(1) var<storage, read> src: array<u32>;
@group(1) @binding(0) var<storage, read_write> right: array<u32>;
@compute @workgroup_size(1) fn main() {
	for (var i = 0u; i < arrayLength(&left); i++) { left[i] = src[0] * 3u + arrayLength(&right) + i; }
	for (var i = 0u; i < arrayLength(&right); i++) { right[i] = src[0] * 5u + arrayLength(&left) + i; }
}`,
	Host: func(_ device.Grid, args [][]byte) error {
		for _, out := range []struct {
			own, other []byte
			factor     uint32
		}{{args[0], args[2], 3}, {args[2], args[0], 5}} {
			for i := range len(out.own) / 4 {
				setWord(out.own, i, word(args[1], 0)*out.factor+uint32(len(out.other)/4+i))
			}
		}
		return nil
	},
}

var lengthKernel = device.Source{
	Name: "length",
	PTX:  ptxOf("length"), Block: oneThread,
	WGSL: `
@group(0) @binding(0) var<storage> src: array<u32>;
@group(0) @binding(1) var<storage, read_write> dst: u32;
@compute @workgroup_size(1) fn main() { dst = arrayLength(&src); }`,
	Host: func(_ device.Grid, args [][]byte) error {
		setWord(args[1], 0, uint32(len(args[0])+3)/4)
		return nil
	},
}

// countedKernel touches its first two arguments only if state[0] is not 0.
var countedKernel = device.Source{
	Name: "counted",
	PTX:  ptxOf("counted"), Block: oneThread,
	WGSL: `
@group(0) @binding(0) var<storage, read> src: array<vec4u>;
@group(0) @binding(1) var<storage, read_write> dst: array<vec4u>;
@group(0) @binding(2) var<storage, read_write> state: array<u32, 2>;
@compute @workgroup_size(1) fn main() {
	for (var i = 0u; i < state[0]; i++) { dst[i] = src[i]; }
	state[1] += 1u;
}`,
	Host: func(_ device.Grid, args [][]byte) error {
		copy(args[1], args[0][:16*word(args[2], 0)])
		setWord(args[2], 1, word(args[2], 1)+1)
		return nil
	},
}

// scatteredKernel declares its bindings out of order, skips numbers and a whole group, and leaves one unused.
var scatteredKernel = device.Source{
	Name: "scattered",
	PTX:  ptxOf("scattered"), Block: oneThread,
	WGSL: `
struct Scale { by: vec3u }
@group(2) @binding(1) var<storage, read_write> dst: u32;
@binding(7) @group(0) var<uniform> scale: Scale;
@group(2) @binding(0) var<storage, read> unused: array<u32>;
/* /* nested */ @group(1) @binding(0) var<storage> commented: u32; */
@group(0) @binding(2) var<storage> src: vec2u;
@group(0) @binding(9) var<uniform> bias: u32;
@compute @workgroup_size(1) fn main() { dst = src.x * scale.by.x + src.y * scale.by.y + scale.by.z + bias; }`,
	Host: func(_ device.Grid, args [][]byte) error {
		src, by := args[0], args[1]
		setWord(args[4], 0, word(src, 0)*word(by, 0)+word(src, 1)*word(by, 1)+word(by, 2)+word(args[2], 0))
		return nil
	},
}

const twoEntryPoints = `
@group(0) @binding(0) var<storage, read_write> a: u32;
@group(0) @binding(1) var<storage, read> b: u32;
@group(1) @binding(0) var<storage, read_write> c: u32;
fn fetch() -> u32 { return b; }
@compute @workgroup_size(1) fn first() { let c = fetch(); a += c; }
@compute @workgroup_size(1) fn second() { c = ~c; }`

var (
	firstKernel = device.Source{Name: "first", WGSL: twoEntryPoints, Entry: "first", PTX: ptx, Block: oneThread, Host: func(_ device.Grid, args [][]byte) error {
		setWord(args[0], 0, word(args[0], 0)+word(args[1], 0))
		return nil
	}}
	secondKernel = device.Source{Name: "second", WGSL: twoEntryPoints, Entry: "second", PTX: ptx, Block: oneThread, Host: func(_ device.Grid, args [][]byte) error {
		setWord(args[0], 0, ^word(args[0], 0))
		return nil
	}}
)

// gridKernel adds the number of workgroups to the first word, and the grid's axes to the other three.
var gridKernel = device.Source{
	Name: "grid",
	PTX:  ptxOf("grid"), Block: oneThread,
	WGSL: `
@group(0) @binding(0) var<storage, read_write> sums: array<atomic<u32>, 4>;
@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {
	atomicAdd(&sums[0], 1u);
	if all(id == vec3u()) {
		atomicAdd(&sums[1], grid.x);
		atomicAdd(&sums[2], grid.y);
		atomicAdd(&sums[3], grid.z);
	}
}`,
	Host: func(grid device.Grid, args [][]byte) error {
		for i, n := range []uint32{grid.X * grid.Y * grid.Z, grid.X, grid.Y, grid.Z} {
			setWord(args[0], i, word(args[0], i)+n)
		}
		return nil
	},
}

// greedyKernel fails in either form when its argument is smaller than its type.
var greedyKernel = device.Source{
	Name: "greedy",
	PTX:  ptxOf("greedy"), Block: oneThread,
	WGSL: `
@group(0) @binding(0) var<storage, read_write> dst: array<u32, 256>;
@compute @workgroup_size(1) fn main() { dst[255] += 1u; }`,
	Host: func(_ device.Grid, args [][]byte) error {
		if len(args[0]) < 1024 {
			return errors.New("the argument is too small")
		}
		setWord(args[0], 255, word(args[0], 255)+1)
		return nil
	},
}
