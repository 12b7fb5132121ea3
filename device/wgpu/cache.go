package wgpu

import (
	"math/bits"
	"math/rand/v2"
	"slices"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/wgpu/internal/native"
)

// maxGroups bounds the cache. A bind group costs about a kilobyte.
const maxGroups = 4096

// groupCache keeps bind groups, since making one costs more than the rest of a launch.
// Submitting a group whose buffer was destroyed aborts, so Destroy must drop them first.
type groupCache struct {
	dev     *native.Device
	entries []cachedGroup
	byHash  map[uint64]int
	// released counts the groups dropped. A handle may stand for another group once it has changed.
	released uint64
}

type cachedGroup struct {
	hash   uint64
	layout *group
	// ranges have offset 0 where the offset is dynamic.
	ranges []device.Range
	handle native.Group
}

// mix adds a word to a hash.
func mix(hash, value uint64) uint64 {
	high, low := bits.Mul64(hash^value^0xA0761D6478BD642F, 0x9E3779B97F4A7C15)
	return high ^ low
}

func hashGroup(layout *group, ranges []device.Range) uint64 {
	hash := uint64(layout.layout)
	for _, r := range ranges {
		hash = mix(mix(mix(hash, uint64(r.Buffer)), uint64(r.Offset)), uint64(r.Size))
	}
	return hash
}

// get returns 0 on a miss.
func (c *groupCache) get(hash uint64, layout *group, ranges []device.Range) native.Group {
	if i, ok := c.byHash[hash]; ok {
		if e := &c.entries[i]; e.layout == layout && slices.Equal(e.ranges, ranges) {
			return e.handle
		}
	}
	return 0
}

func (c *groupCache) put(hash uint64, layout *group, ranges []device.Range, handle native.Group) {
	if i, ok := c.byHash[hash]; ok {
		c.remove(i)
	} else if len(c.entries) == maxGroups {
		// Workloads loop, and in a loop longer than the cache the least recently used entry is the next one needed.
		c.remove(rand.IntN(maxGroups))
	}
	i := len(c.entries)
	c.entries = slices.Grow(c.entries, 1)[:i+1]
	c.entries[i] = cachedGroup{hash, layout, append(c.entries[i].ranges[:0], ranges...), handle}
	c.byHash[hash] = i
}

// remove leaves the entry just past the end, where put reuses its slice.
func (c *groupCache) remove(i int) {
	last := len(c.entries) - 1
	c.entries[i], c.entries[last] = c.entries[last], c.entries[i]
	c.byHash[c.entries[i].hash] = i
	gone := &c.entries[last]
	delete(c.byHash, gone.hash)
	c.dev.ReleaseGroup(gone.handle)
	gone.layout = nil
	c.entries = c.entries[:last]
	c.released++
}

func (c *groupCache) drop(match func(*cachedGroup) bool) {
	for i := len(c.entries) - 1; i >= 0; i-- {
		if match(&c.entries[i]) {
			c.remove(i)
		}
	}
}

func (c *groupCache) clear() { c.drop(func(*cachedGroup) bool { return true }) }

func (c *groupCache) dropBuffer(id device.Buffer) {
	c.drop(func(e *cachedGroup) bool {
		return slices.ContainsFunc(e.ranges, func(r device.Range) bool { return r.Buffer == id })
	})
}

func (c *groupCache) dropKernel(k *kernel) {
	for i := range k.groups {
		c.drop(func(e *cachedGroup) bool { return e.layout == &k.groups[i] })
	}
	if k.readOnly != nil {
		c.dropKernel(k.readOnly)
	}
}
