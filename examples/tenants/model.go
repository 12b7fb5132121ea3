package main

import "github.com/tarn/tarn"

// The toy model. Each step fills a workspace from the weights and a token, and adds a row to its session's cache.
const (
	weightsSize   = 3 << 20
	workspaceSize = 6 << 20
	rowWords      = 32 << 10
	rowSize       = 4 * rowWords
	steps         = 7
	// cacheSize is that of a finished session, whose cache began as one row of zeros.
	cacheSize = (steps + 1) * rowSize
	workgroup = 256
)

var project = tarn.Source{
	Name: "project",
	WGSL: `
		@group(0) @binding(0) var<storage, read> weights: array<u32>;
		@group(0) @binding(1) var<storage, read_write> work: array<u32>;
		@group(0) @binding(2) var<uniform> token: u32;
		@compute @workgroup_size(256) fn main(@builtin(global_invocation_id) id: vec3u) {
			work[id.x] = weights[id.x % arrayLength(&weights)] * token + id.x;
		}`,
	Host: func(_ tarn.Grid, args [][]byte) error {
		weights, work, token := tarn.As[uint32](args[0]), tarn.As[uint32](args[1]), tarn.As[uint32](args[2])[0]
		for i := range work {
			work[i] = weights[i%len(weights)]*token + uint32(i)
		}
		return nil
	},
}

var attend = tarn.Source{
	Name: "attend",
	WGSL: `
		@group(0) @binding(0) var<storage, read> work: array<u32>;
		@group(0) @binding(1) var<storage, read> past: array<u32>;
		@group(0) @binding(2) var<storage, read_write> row: array<u32>;
		@compute @workgroup_size(256) fn main(@builtin(global_invocation_id) id: vec3u) {
			row[id.x] = work[id.x * 47] + 31 * past[id.x * 7 % arrayLength(&past)];
		}`,
	Host: func(_ tarn.Grid, args [][]byte) error {
		work, past, row := tarn.As[uint32](args[0]), tarn.As[uint32](args[1]), tarn.As[uint32](args[2])
		for i := range row {
			row[i] = work[i*47] + 31*past[i*7%len(past)]
		}
		return nil
	},
}

// model is what all tenants share.
type model struct {
	project, attend *tarn.Kernel
	weights         tarn.Buffer
}

// tokenOf stands in for a client's input.
func tokenOf(session, step int) uint32 { return uint32(1000*session + 2*step + 1) }

// reference returns the rows that a session adds to its cache, without tarn.
func reference(weights []uint32, session int) []uint32 {
	cache := make([]uint32, rowWords)
	for step := range steps {
		past := cache
		for i := range rowWords {
			work := weights[i*47%len(weights)]*tokenOf(session, step) + uint32(i*47)
			cache = append(cache, work+31*past[i*7%len(past)])
		}
	}
	return cache[rowWords:]
}
