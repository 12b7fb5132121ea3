package main

import (
	_ "embed"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
)

// The toy model. A cache begins with a row of zeros, and each token adds a row that is made from the last row and from
// an earlier one, which the token chooses. So a token that is lost, repeated or out of order changes every later row.
const (
	rowWords  = 1024
	rowSize   = 4 * rowWords
	workgroup = 256
)

//go:generate go run github.com/tarn/tarn/internal/tools/ptxgen kernels.cu
//go:embed kernels.ptx
var attendPTX string

var attend = tarn.Source{
	Name:  "attend",
	PTX:   attendPTX,
	Block: device.Block{X: workgroup},
	WGSL: `
		@group(0) @binding(0) var<storage, read> last: array<u32>;
		@group(0) @binding(1) var<storage, read> recalled: array<u32>;
		@group(0) @binding(2) var<storage, read_write> row: array<u32>;
		@group(0) @binding(3) var<uniform> token: u32;
		@compute @workgroup_size(256) fn attend(@builtin(global_invocation_id) id: vec3u) {
			row[id.x] = last[id.x] * 1664525u + (recalled[(id.x + token) & 1023u] >> 7) + token + id.x;
		}`,
	Host: func(_ tarn.Grid, args [][]byte) error {
		last, recalled, row := tarn.As[uint32](args[0]), tarn.As[uint32](args[1]), tarn.As[uint32](args[2])
		token := tarn.As[uint32](args[3])[0]
		for i := range uint32(rowWords) {
			row[i] = last[i]*1664525 + recalled[(i+token)&1023]>>7 + token + i
		}
		return nil
	},
}
