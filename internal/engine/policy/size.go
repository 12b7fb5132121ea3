// Package policy decides how large adaptive pages are and which to give up. Its decisions are functions of a few
// numbers, with no clock, so that a replay is repeatable. docs/architecture.md gives the reasoning.
package policy

import (
	"math"
	"math/bits"

	"github.com/tarn/tarn/internal/core"
)

const (
	// SmallAlloc is the largest request that is kept apart from large ones, so that it cannot hold a large page.
	SmallAlloc = 64 << 10
	// Negligible is the size of a page, or of a stream's memory, that is not worth looking at other streams for.
	Negligible = 256 << 10
	// AnySize is the Adopt of a pool that takes any empty page that fits.
	AnySize = math.MaxInt64

	firstPage = 8 << 10
	granule   = 2 << 20
	// Drivers cut buffers below ownBlock from larger blocks, and wgpu rounds them up to a power of two to do so.
	ownBlock = 32 << 20

	// A page is 1/32 of what is reserved, so that the last one's unused end is about 2% of the total. Until that
	// reaches ownBlock it is 1/4, since the waste is then small and each creation costs as much as ever.
	pageFraction  = 32
	earlyFraction = 4
	// Pages pass between streams, so they are sized for the device, as far as the stream's own share justifies.
	maxLeverage = 8
	// Until they have leastPage bytes, pages grow fourfold.
	leastPage = 8 << 20
)

// Page returns the page for a padded request, in a pool that has reserved so many bytes.
func Page(size, reserved int64) core.Want {
	if size > SmallAlloc {
		return core.Want{Min: size, Size: fit(size, usualPage(reserved)), Adopt: AnySize}
	}
	// A stream with a few bytes gets a tiny page, and a busy one reaches the granule in four more.
	page := min(max(4*reserved, firstPage), max(granule, reserved/16))
	page = max(int64(1)<<(bits.Len64(uint64(page))-1), int64(1)<<bits.Len64(uint64(size-1)))
	return core.Want{Min: size, Size: page, Adopt: 2 * page}
}

// SharedPage is the size of Page for a large request, when the whole device has reserved total bytes.
func SharedPage(size, reserved, total int64) int64 {
	return fit(size, usualPage(max(reserved, min(total, maxLeverage*reserved))))
}

func usualPage(reserved int64) int64 {
	return max(reserved/pageFraction, min(reserved/earlyFraction, ownBlock), min(4*reserved, leastPage))
}

// fit returns a page near the target that holds a whole number of requests, since sizes repeat.
func fit(size, target int64) int64 {
	page := max(target/size, 1) * size
	if page >= ownBlock {
		return core.AlignUp(page, granule)
	}
	// What the driver would add is worth having only if requests can use it.
	if rounded := int64(1) << bits.Len64(uint64(page-1)); rounded%size <= rounded/16 {
		return rounded
	}
	return page
}

// Granular returns the page to create for one of size bytes, on a device that rounds all but small ones up to a granule.
// Those bytes are then of use and are counted, if the budget has so much room.
func Granular(size, granule, room int64) int64 {
	if granule == 0 || size <= granule/2 || core.AlignUp(size, granule) > room {
		return size
	}
	return core.AlignUp(size, granule)
}
