package simdevice

import (
	"encoding/binary"
	"fmt"

	"github.com/tarn/tarn/device"
)

// execute does a command's work. A panic, be it a kernel's or that of a bad range, fails the command.
func (b *Backend) execute(c *device.Command) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			inner, ok := cause.(error)
			if !ok {
				inner = fmt.Errorf("%v", cause)
			}
			err = fmt.Errorf("command panicked: %w", inner)
		}
	}()
	switch c.Op {
	case device.Copy:
		copy(b.slice(c.Dst), b.slice(c.Src))
	case device.Fill:
		fill(b.slice(c.Dst), c.Pattern)
	default:
		return b.launch(c)
	}
	return nil
}

func (b *Backend) slice(r device.Range) []byte {
	return b.Bytes(r.Buffer)[r.Offset:][:r.Size:r.Size]
}

func fill(dst []byte, pattern uint32) {
	for n := copy(dst, binary.LittleEndian.AppendUint32(nil, pattern)); n < len(dst); {
		n += copy(dst[n:], dst[:n])
	}
}

func (b *Backend) launch(c *device.Command) error {
	grid := c.Grid
	if c.Indirect.Buffer != 0 {
		if _, err := binary.Decode(b.slice(c.Indirect), binary.LittleEndian, &grid); err != nil {
			return err
		}
	}
	if max(grid.X, grid.Y, grid.Z) > b.limits.MaxGrid {
		return fmt.Errorf("%w: a grid of %v", device.ErrUnsupported, grid)
	}
	if min(grid.X, grid.Y, grid.Z) == 0 {
		return nil
	}
	args := make([][]byte, len(c.Args))
	for i, arg := range c.Args {
		if granule := b.limits.BindGranule; b.objects.buffers[arg.Buffer].kind == device.Main {
			arg.Size = (arg.Size + granule - 1) &^ (granule - 1)
		}
		args[i] = b.slice(arg)
		if c.Fresh>>i&1 != 0 {
			fill(args[i], b.garbage.Uint32())
		}
	}
	return b.objects.kernels[c.Kernel](grid, args)
}
