package cuda

import (
	"cmp"
	"slices"

	"github.com/tarn/tarn/internal/cudadriver"
)

// alignment divides the address of every Main buffer, as it does for cuMemAlloc.
const alignment = 256

// vram hands out device memory. The driver maps whole granules, and tarn's smallest pages are a 256th of one, so
// anything smaller than a granule is cut from one that is shared. Its methods need the context.
type vram struct {
	driver  *cudadriver.Driver
	device  cudadriver.Device
	granule int64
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
		return v.driver.Map(v.device, roundUp(size, v.granule))
	}
	s, i := v.smallestHole(size)
	if s == nil {
		base, err := v.driver.Map(v.device, v.granule)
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
		return v.driver.Unmap(at, roundUp(size, v.granule))
	}
	index := v.slabsUpTo(at) - 1
	s := v.slabs[index]
	s.add(hole{int64(at - s.base), size})
	if s.holes[0].size < v.granule {
		return nil
	}
	v.slabs = slices.Delete(v.slabs, index, index+1)
	return v.driver.Unmap(s.base, v.granule)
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
