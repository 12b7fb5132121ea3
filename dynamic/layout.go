package dynamic

import (
	"cmp"
	"fmt"
	"math"

	"github.com/tarn/tarn/internal/core"
)

// Layout says which pools make up a stream's dynamic memory: a preset, or a list. The zero Layout is Adaptive.
type Layout struct {
	Preset Preset
	// Pools, if not nil, replaces the preset. The first pool that accepts a size serves it, unless it is full.
	Pools []Pool
}

// Preset is a layout that adapts to the device.
type Preset uint8

const (
	// Adaptive sizes each page to the stream's needs, shares empty pages between streams and compacts sparse ones.
	Adaptive Preset = iota
	// Largest gives all pages the size of the largest request so far, as CubeCL does.
	Largest
	// ExclusiveClasses gives each allocation a page, in 24 size classes.
	ExclusiveClasses
	// SubSlices is a ladder of sliced pools, each with pages 4 times those of the last, then an exclusive pool.
	SubSlices
)

// Pool describes one pool of a layout. Sizes are in bytes, and are rounded up to the device's alignment.
type Pool struct {
	Kind Kind
	// PageSize is the size of every page of a Sliced pool.
	PageSize int64
	// MaxAlloc is the largest request accepted. 0 means the page size or, without one, the device's limit.
	// A Sliced pool without a cap also accepts requests that fill over four fifths of a page.
	MaxAlloc int64
	// Cap bounds the bytes of a Sliced pool's pages. A Direct pool frees its unused pages before it grows past
	// Cap, and then grows regardless. 0 means none.
	Cap int64
}

// Kind is a kind of pool.
type Kind uint8

const (
	// Sliced pools cut pages of one size into slices.
	Sliced Kind = iota + 1
	// Exclusive pools give each allocation a page, reuse any that is large enough, and free those that stay unused.
	Exclusive
	// Direct pools give each allocation a page of its own size, and reuse it for that size alone.
	Direct
)

const (
	maxPools    = 254
	maxCapPages = 65535
	classes     = 24
	firstClass  = 32 << 10
	minRung     = 32 << 20
)

// resolve checks a layout against the device and returns its pools with every size set and aligned.
func (l Layout) resolve(align, maxPage int64) ([]Pool, error) {
	switch {
	case l.Preset > SubSlices:
		return nil, core.Errorf(core.ErrInvalid, "there is no layout preset %d", l.Preset)
	case l.Pools == nil:
		return l.Preset.pools(align, maxPage), nil
	case l.Preset != Adaptive:
		return nil, core.Errorf(core.ErrInvalid, "a layout has both a preset and a list of pools")
	case len(l.Pools) == 0 || len(l.Pools) > maxPools:
		return nil, core.Errorf(core.ErrInvalid, "a layout has %d pools, and needs from 1 to %d", len(l.Pools), maxPools)
	}
	pools := make([]Pool, len(l.Pools))
	for i, p := range l.Pools {
		if problem := p.problem(align, maxPage); problem != "" {
			return nil, core.Errorf(core.ErrInvalid, "pool %d of the layout %s", i+1, problem)
		}
		p.PageSize = core.AlignUp(p.PageSize, align)
		p.MaxAlloc = core.AlignUp(cmp.Or(p.MaxAlloc, p.PageSize, maxPage), align)
		p.Cap = core.AlignUp(p.Cap, align)
		pools[i] = p
	}
	return pools, nil
}

func (p Pool) problem(align, maxPage int64) string {
	switch {
	case p.Kind < Sliced || p.Kind > Direct:
		return "has no kind"
	case min(p.PageSize, p.MaxAlloc, p.Cap) < 0:
		return "has a negative size"
	case max(p.PageSize, p.MaxAlloc) > maxPage:
		return fmt.Sprintf("has a size above the device's largest buffer, %d bytes", maxPage)
	case p.Cap > math.MaxInt64/2:
		return "has a cap that overflows"
	case p.Kind != Sliced && p.PageSize != 0:
		return "has a page size, which only a sliced pool can have"
	case p.Kind == Exclusive && p.Cap != 0:
		return "has a cap, which an exclusive pool cannot have"
	case p.Kind != Sliced:
		return ""
	case p.PageSize == 0:
		return "has no page size"
	}
	page := core.AlignUp(p.PageSize, align)
	switch pages := core.AlignUp(p.Cap, align) / page; {
	case p.MaxAlloc > page:
		return fmt.Sprintf("accepts %d bytes, which is more than its page of %d", p.MaxAlloc, page)
	case p.Cap != 0 && (pages < 1 || pages > maxCapPages):
		return fmt.Sprintf("has a cap of %d pages, and needs from 1 to %d", pages, maxCapPages)
	}
	return ""
}

func (p Preset) pools(align, maxPage int64) []Pool {
	var pools []Pool
	switch p {
	case ExclusiveClasses:
		for i := range classes {
			limit := firstClass * math.Pow(float64(maxPage)/firstClass, float64(i)/(classes-1))
			size := min(core.AlignUp(int64(limit), align), maxPage)
			if i == classes-1 {
				size = maxPage
			}
			if len(pools) == 0 || size > pools[len(pools)-1].MaxAlloc {
				pools = append(pools, Pool{Kind: Exclusive, MaxAlloc: size})
			}
		}
	case SubSlices:
		pools = []Pool{{Kind: Exclusive, MaxAlloc: maxPage}}
		for size, k := maxPage, 1; size >= minRung; k++ {
			size /= 4
			page := core.AlignUp(size, align)
			pools = append([]Pool{{Kind: Sliced, PageSize: page, MaxAlloc: core.AlignUp(page>>k, align)}}, pools...)
		}
	}
	return pools
}
