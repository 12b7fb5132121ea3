package policy

import "github.com/tarn/tarn/internal/core"

// These decisions are for a request that the budget has no room for.

const (
	// hostCost is how many times as much it costs to move a byte by way of host memory.
	hostCost = 32
	// pageCost is what creating a page costs, in bytes moved on the device.
	pageCost = 16 << 20
	// Spillable buffers are evicted, rather than pages compacted, until this fraction of the budget is free.
	evictFraction = 16
)

// ToClear returns the index of the page to give up or compact next, or [Create] if none would help. The budget lacks
// so many bytes, and has room for so many to be copied into.
func ToClear(pages []core.PageInfo, lacking, room int64) int {
	if i := bestEmpty(pages, lacking, 0); i != Create {
		return i
	}
	best, bestScore := Create, 0.0
	for i, p := range pages {
		cost := p.Used
		if cost > room {
			cost *= hostCost
		}
		if score := float64(min(p.Free(), lacking)) / float64(cost+pageCost); p.Movable() && score > bestScore {
			best, bestScore = i, score
		}
	}
	return best
}

// Evicts reports whether to make room by evicting, when buffers that need so many bytes are to be resident. Once some
// have had to go, more soon will, and packing the rest tightly would only move them again and again.
func Evicts(needed, budget int64, spilling bool) bool {
	return needed > budget || spilling && needed > budget-budget/evictFraction
}

// Room returns the size that a buffer which has grown to size bytes should be able to reach without moving. All
// buffers together need so many bytes of the budget, which may be 0, and could each have as large a share of the rest.
//
// Some of the rest is left for the second copy of whichever moves next. If that would leave too little to share, buffers
// move by way of the host instead: taking the others' room for a copy would only make them move in turn.
func Room(size int64, mode core.Mode, needed, budget int64) (room int64, viaHost bool) {
	share := 0.24 // with a quarter, its page would be just sparse enough to be compacted
	if mode != core.Auto {
		share = 0.125 // this room is stranded
	}
	if spare := float64(budget - needed); budget > 0 {
		viaHost = spare < 1.5*float64(size)
		if !viaHost {
			spare -= float64(size)
		}
		share = max(min(share, 0.8*spare/float64(needed)), 0)
	}
	return size + int64(share*float64(size)), viaHost
}

// MappedRoom is Room for a buffer that grows by mapping. That is cheap, so it only keeps the mappings few.
func MappedRoom(size int64) int64 { return size + size/32 }
