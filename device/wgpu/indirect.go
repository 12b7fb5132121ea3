package wgpu

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/wgpu/internal/native"
)

const (
	gridSize = 12
	logSize  = 4096
)

// gridWatch reads back the grid of each indirect launch. wgpu turns a grid past the limit into an empty one without
// a word, and the launch's outputs would pass for results.
type gridWatch struct {
	// logs are in the order of their batches.
	logs []gridLog
	free []*buffer

	// guard zeroes a grid past the limit in checked. Only an adopted device needs it, whose instance may have wgpu's
	// own check turned off.
	guard   *builtin
	checked *buffer
}

// gridLog holds copies of some of one batch's grids.
type gridLog struct {
	fence    device.Fence
	buffer   *buffer
	commands []int
}

const guardSource = `
@group(0) @binding(0) var<storage, read_write> grid: array<u32, 3>;

@compute @workgroup_size(1)
fn main() {
	if max(grid[0], max(grid[1], grid[2])) > %du {
		grid = array(0u, 0u, 0u);
	}
}`

func (b *Backend) launchIndirect(k *kernel, c *device.Command, index int) error {
	source, err := b.find(c.Indirect, device.Uniform, device.Uniform)
	if err != nil {
		return fmt.Errorf("indirect grid: %w", err)
	}
	if c.Indirect.Size != gridSize || c.Indirect.Offset%word != 0 {
		return invalid("an indirect grid must be 12 bytes at a multiple of 4")
	}
	log, err := b.gridLog()
	if err != nil {
		return err
	}
	grid, offset := source.handle, c.Indirect.Offset
	b.dev.Copy(b.outsidePass(), log.buffer.handle, int64(gridSize*len(log.commands)), grid, offset, gridSize)
	b.rec.staging = append(b.rec.staging, log.buffer)
	if b.dev.Shared {
		if err := b.guardGrid(grid, offset); err != nil {
			return err
		}
		grid, offset = b.grids.checked.handle, 0
	}
	if err := b.bind(k, c.Args); err != nil {
		return err
	}
	b.dev.DispatchIndirect(b.rec.pass, grid, offset)
	log.commands = append(log.commands, index)
	return nil
}

func (b *Backend) guardGrid(grid native.Buffer, offset int64) (err error) {
	w := &b.grids
	if w.checked == nil {
		w.checked, err = b.newBuffer(native.Storage|native.Indirect|native.CopyDst, gridSize)
		if err != nil {
			return err
		}
	}
	if w.guard == nil {
		w.guard, err = b.newBuiltin(fmt.Sprintf(guardSource, b.info.Limits.MaxGrid), w.checked)
		if err != nil {
			return err
		}
	}
	b.dev.Copy(b.outsidePass(), w.checked.handle, 0, grid, offset, gridSize)
	b.run(w.guard, 1)
	return nil
}

// gridLog returns a log of the batch being recorded that has room for another grid.
func (b *Backend) gridLog() (*gridLog, error) {
	w := &b.grids
	if n := len(w.logs); n > 0 && w.logs[n-1].fence == b.rec.fence && len(w.logs[n-1].commands) < logSize/gridSize {
		return &w.logs[n-1], nil
	}
	if len(w.free) == 0 {
		buf, err := b.newBuffer(usages[device.Download], logSize)
		if err != nil {
			return nil, err
		}
		w.free = append(w.free, buf)
	}
	last := len(w.free) - 1
	w.logs = append(w.logs, gridLog{fence: b.rec.fence, buffer: w.free[last]})
	w.free = w.free[:last]
	return &w.logs[len(w.logs)-1], nil
}

// forgetGrids drops the logs of an encoding that was not submitted.
func (b *Backend) forgetGrids() {
	w := &b.grids
	for n := len(w.logs); n > 0 && w.logs[n-1].fence > b.submitted; n-- {
		w.free = append(w.free, w.logs[n-1].buffer)
		w.logs = w.logs[:n-1]
	}
}

// inspectGrids reports the launches, in batches up to finished, whose grid was past the limit or cannot be read.
func (b *Backend) inspectGrids(finished device.Fence) (failures []device.Failure) {
	w := &b.grids
	for len(w.logs) > 0 && w.logs[0].fence <= finished {
		log := w.logs[0]
		data, mapErr := b.mapBuffer(log.buffer)
		for i, index := range log.commands {
			err := mapErr
			if err == nil {
				g, order := data[i*gridSize:], binary.LittleEndian
				err = b.checkGrid(device.Grid{X: order.Uint32(g), Y: order.Uint32(g[4:]), Z: order.Uint32(g[8:])})
			}
			if err != nil {
				failures = append(failures, device.Failure{Fence: log.fence, Index: index, Err: err})
			}
		}
		w.free = append(w.free, log.buffer)
		w.logs = slices.Delete(w.logs, 0, 1)
	}
	return failures
}

func (b *Backend) closeGrids() {
	w := &b.grids
	b.releaseBuiltin(w.guard)
	b.freeBuffer(w.checked)
	for _, log := range w.logs {
		b.freeBuffer(log.buffer)
	}
	for _, buf := range w.free {
		b.freeBuffer(buf)
	}
}
