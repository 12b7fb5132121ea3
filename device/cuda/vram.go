package cuda

import (
	"errors"
	"fmt"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/cudadriver"
)

// alignment divides the address of every Main buffer, as it does for cuMemAlloc.
const alignment = 256

// growth is how many times its size a buffer can become where it is. Addresses cost nothing, but a process has only so
// many: this bounds those of all buffers together by as many times the GPU's memory.
const growth = 64

// mostRounding is the share of a buffer, as 1 in so many, that may be lost so that it has whole granules.
const mostRounding = 64

// mapper is what it takes to map memory on one GPU.
type mapper struct {
	driver  *cudadriver.Driver
	device  cudadriver.Device
	granule int64
	// largest is the size of the largest buffer.
	largest int64
}

// vram hands out device memory, which the driver maps in whole granules. A buffer that nearly fills them has addresses of
// its own, where it can grow. The others share granules in an arena. Its methods need the context.
type vram struct {
	*mapper
	// spans has the number of addresses of each buffer that has its own.
	spans map[cudadriver.Address]int64
	// Buffers under a granule are kept apart, since one would otherwise outlive its large neighbours and keep a whole granule.
	small, large arena
}

func newVRAM(m *mapper) vram {
	return vram{m, map[cudadriver.Address]int64{}, arena{mapper: m}, arena{mapper: m}}
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

func (v *vram) arenaFor(size int64) *arena {
	if size < v.granule {
		return &v.small
	}
	return &v.large
}

func (v *vram) alloc(size int64) (cudadriver.Address, error) {
	size = roundUp(size, alignment)
	if whole := roundUp(size, v.granule); whole-size <= size/mostRounding {
		return v.mapNew(whole, growth)
	}
	return v.arenaFor(size).alloc(size)
}

func (v *vram) free(at cudadriver.Address, size int64) error {
	size = roundUp(size, alignment)
	span, own := v.spans[at]
	if !own {
		return v.arenaFor(size).free(at, size)
	}
	delete(v.spans, at)
	return errors.Join(v.driver.Unmap(at, roundUp(size, v.granule)), v.driver.FreeAddresses(at, span))
}

func (v *vram) close() error { return errors.Join(v.small.close(), v.large.close()) }

// mapNew returns whole granules, with the addresses behind them that they need to grow so many times.
func (v *vram) mapNew(size, times int64) (cudadriver.Address, error) {
	span := min(size*times, v.largest)
	at, err := v.driver.ReserveAddresses(span)
	if err != nil && span > size {
		return v.mapNew(size, 1)
	}
	if err != nil {
		return 0, err
	}
	if err := v.driver.Map(v.device, at, size); err != nil {
		return 0, errors.Join(err, v.driver.FreeAddresses(at, span))
	}
	v.spans[at] = span
	return at, nil
}

// remap maps memory behind a buffer that has addresses of its own, or unmaps what it last mapped.
func (v *vram) remap(at cudadriver.Address, from, to int64) error {
	switch from, to = roundUp(from, v.granule), roundUp(to, v.granule); {
	case to > v.spans[at]:
		return fmt.Errorf("%w: this buffer has no addresses to grow into", device.ErrUnsupported)
	case to > from:
		return v.driver.Map(v.device, at.Add(from), to-from)
	case to < from:
		return v.driver.Unmap(at.Add(to), from-to)
	}
	return nil
}
