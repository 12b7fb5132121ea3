package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/cudadriver"
)

// arena is a range of addresses in which buffers lie end to end, so that neighbours share the granule in which they meet. A
// granule has memory only while some buffer has a part of it. Its methods need the context.
type arena struct {
	*mapper
	// base is 0 until the first buffer.
	base cudadriver.Address
	// holes are in order, and no two touch.
	holes []extent
	// users counts the buffers in each mapping, by its offset.
	users map[int64]int
}

type extent struct{ offset, size int64 }

// span is ample for the holes between all the buffers that the device has memory for.
func (a *arena) span() int64 { return 4 * a.largest }

func (a *arena) alloc(size int64) (_ cudadriver.Address, err error) {
	if a.base == 0 {
		a.base, err = a.driver.ReserveAddresses(a.span())
		if err != nil {
			return 0, err
		}
		a.holes, a.users = []extent{{0, a.span()}}, map[int64]int{}
	}
	i := a.smallestHole(size)
	if i < 0 {
		return 0, fmt.Errorf("%w: no addresses are left for %d bytes", device.ErrOutOfMemory, size)
	}
	hole := a.holes[i]
	mappings := a.mappingsOf(extent{hole.offset, size})
	for n, m := range mappings {
		if a.users[m.offset] == 0 {
			err = a.driver.Map(a.device, a.base.Add(m.offset), m.size)
		}
		if err != nil {
			return 0, errors.Join(err, a.leave(mappings[:n]))
		}
		a.users[m.offset]++
	}
	a.holes[i] = extent{hole.offset + size, hole.size - size}
	if hole.size == size {
		a.holes = slices.Delete(a.holes, i, i+1)
	}
	return a.base.Add(hole.offset), nil
}

// smallestHole returns the index of the tightest fit, which is the likeliest to have memory already, or -1.
func (a *arena) smallestHole(size int64) int {
	best := -1
	for i, h := range a.holes {
		if h.size >= size && (best < 0 || h.size < a.holes[best].size) {
			best = i
		}
	}
	return best
}

// mappingsOf returns one for all the granules that a buffer has to itself, and one for each that it may share.
func (a *arena) mappingsOf(buffer extent) (mappings []extent) {
	for at, end := buffer.offset/a.granule*a.granule, buffer.offset+buffer.size; at < end; {
		size := a.granule
		if at >= buffer.offset {
			size = max(size, (end-at)/a.granule*a.granule)
		}
		mappings = append(mappings, extent{at, size})
		at += size
	}
	return mappings
}

func (a *arena) leave(mappings []extent) (err error) {
	for _, m := range mappings {
		a.users[m.offset]--
		if a.users[m.offset] == 0 {
			delete(a.users, m.offset)
			err = cmp.Or(err, a.driver.Unmap(a.base.Add(m.offset), m.size))
		}
	}
	return err
}

func (a *arena) free(at cudadriver.Address, size int64) error {
	buffer := extent{int64(at - a.base), size}
	a.addHole(buffer)
	return a.leave(a.mappingsOf(buffer))
}

// addHole merges a hole with those that it touches.
func (a *arena) addHole(h extent) {
	first, _ := slices.BinarySearchFunc(a.holes, h, func(x, y extent) int { return cmp.Compare(x.offset, y.offset) })
	end := first
	if end < len(a.holes) && a.holes[end].offset == h.offset+h.size {
		h.size += a.holes[end].size
		end++
	}
	if first > 0 && a.holes[first-1].offset+a.holes[first-1].size == h.offset {
		first--
		h = extent{a.holes[first].offset, a.holes[first].size + h.size}
	}
	a.holes = slices.Replace(a.holes, first, end, h)
}

// close comes after the last buffer is freed.
func (a *arena) close() error {
	if a.base == 0 {
		return nil
	}
	return a.driver.FreeAddresses(a.base, a.span())
}
