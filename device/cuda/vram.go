package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/cudadriver"
)

// alignment divides the address of every Main buffer, as it does for cuMemAlloc.
const alignment = 256

// growth is how many times its size a buffer can become where it is. Addresses cost nothing, but a process has only so
// many: this bounds those of all buffers together by as many times the GPU's memory.
const growth = 64

// vram hands out device memory. The driver maps whole granules, and tarn's smallest pages are a 256th of one, so
// anything smaller than a granule is cut from one that is shared. Its methods need the context.
type vram struct {
	driver  *cudadriver.Driver
	device  cudadriver.Device
	granule int64
	// largest is the size of the largest buffer, and spans has the number of addresses that each mapping has reserved.
	largest int64
	spans   map[cudadriver.Address]int64
	// slabs are the shared granules, by address. None of them is empty.
	slabs []*slab
}

type slab struct {
	base cudadriver.Address
	// holes are in order, and no two touch.
	holes []hole
}

type hole struct{ offset, size int64 }

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

func (v *vram) alloc(size int64) (cudadriver.Address, error) {
	size = roundUp(size, alignment)
	if size >= v.granule {
		return v.mapNew(roundUp(size, v.granule), growth)
	}
	s, i := v.smallestHole(size)
	if s == nil {
		base, err := v.mapNew(v.granule, 1)
		if err != nil {
			return 0, err
		}
		s = &slab{base, []hole{{0, v.granule}}}
		v.slabs = slices.Insert(v.slabs, v.slabsUpTo(base), s)
	}
	h := s.holes[i]
	s.holes[i] = hole{h.offset + size, h.size - size}
	if h.size == size {
		s.holes = slices.Delete(s.holes, i, i+1)
	}
	return s.base.Add(h.offset), nil
}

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

func (v *vram) unmap(at cudadriver.Address, size int64) error {
	defer delete(v.spans, at)
	return errors.Join(v.driver.Unmap(at, size), v.driver.FreeAddresses(at, v.spans[at]))
}

// remap maps memory behind a buffer of at least a granule, or unmaps what it last mapped.
func (v *vram) remap(at cudadriver.Address, from, to int64) error {
	switch from, to = roundUp(from, v.granule), roundUp(to, v.granule); {
	case to > v.spans[at]:
		return fmt.Errorf("%w: this buffer has addresses for %d bytes", device.ErrUnsupported, v.spans[at])
	case to > from:
		return v.driver.Map(v.device, at.Add(from), to-from)
	case to < from:
		return v.driver.Unmap(at.Add(to), from-to)
	}
	return nil
}

// smallestHole returns the tightest fit, which lets the emptier slabs drain. The slab is nil if nothing fits.
func (v *vram) smallestHole(size int64) (best *slab, index int) {
	for _, s := range v.slabs {
		for i, h := range s.holes {
			if h.size >= size && (best == nil || h.size < best.holes[index].size) {
				best, index = s, i
			}
		}
	}
	return best, index
}

// slabsUpTo counts the slabs that begin at or before an address.
func (v *vram) slabsUpTo(at cudadriver.Address) int {
	n, _ := slices.BinarySearchFunc(v.slabs, at+1, func(s *slab, at cudadriver.Address) int { return cmp.Compare(s.base, at) })
	return n
}

func (v *vram) free(at cudadriver.Address, size int64) error {
	size = roundUp(size, alignment)
	if size >= v.granule {
		return v.unmap(at, roundUp(size, v.granule))
	}
	index := v.slabsUpTo(at) - 1
	s := v.slabs[index]
	s.add(hole{int64(at - s.base), size})
	if s.holes[0].size < v.granule {
		return nil
	}
	v.slabs = slices.Delete(v.slabs, index, index+1)
	return v.unmap(s.base, v.granule)
}

// add inserts a hole, and merges it with those that it touches.
func (s *slab) add(h hole) {
	first, _ := slices.BinarySearchFunc(s.holes, h, func(a, b hole) int { return cmp.Compare(a.offset, b.offset) })
	end := first
	if end < len(s.holes) && s.holes[end].offset == h.offset+h.size {
		h.size += s.holes[end].size
		end++
	}
	if first > 0 && s.holes[first-1].offset+s.holes[first-1].size == h.offset {
		first--
		h = hole{s.holes[first].offset, s.holes[first].size + h.size}
	}
	s.holes = slices.Replace(s.holes, first, end, h)
}
