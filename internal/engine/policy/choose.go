package policy

import (
	"slices"

	"github.com/tarn/tarn/internal/core"
)

// These are shares of the limit.
const (
	keepEmpty = 0.004 // an empty page this small is kept, since it would soon be made again,
	keepTotal = 0.015 // as long as all such add up to no more than this
	tolerated = 0.003 // nothing moves to avoid passing the limit by this much, or by leastTolerated bytes
	minGain   = 0.001 // a page with this little free is not compacted
	serious   = 0.02  // to avoid passing the limit by this much, moves may run up a debt
	maxDebt   = 4
)

const (
	leastTolerated = 8 << 20
	minFree        = 1 << 20
	maxFull        = 0.8 // a fuller page is not compacted
	// A page is vacated for a request if its buffers come to no more than this share of that.
	vacateShare = 0.25
	// A request has outgrown a page that is smaller by no more than this fraction.
	outgrownFraction = 16
)

// Situation is what a pool's need for a page is weighed against.
type Situation struct {
	Want            core.Want
	Reserved, Limit int64
	// Least is the smallest page worth creating, unless the budget forces a smaller one.
	Least int64
	// Credit is the bytes that may be moved, if MayMove is set.
	Credit  int64
	MayMove bool
	// Granule is the least that compacting a page can give back to the device, or 0.
	Granule int64
}

// Create is the Clear of a choice that clears no page.
const Create = -1

// Choice is the next thing to do: empty the page with index Clear or, failing that, create one of Size bytes.
type Choice struct {
	Clear int
	Size  int64
}

// Choose makes room in the cheapest way: it moves a few bytes out of a page that suits, then gives up empty pages, then
// settles for a smaller page, then compacts. When none of that helps, it passes the limit.
func Choose(s Situation, pages []core.PageInfo) Choice {
	room, limit := s.Limit-s.Reserved, float64(s.Limit)
	if s.Want.Size <= room {
		return Choice{Create, s.Want.Size}
	}
	least, credit := max(s.Want.Min, s.Least, s.Want.Size/2), s.Credit
	if !s.MayMove {
		credit = 0
	} else if float64(least-room) > serious*limit {
		credit += int64(maxDebt * limit)
	}
	if i := cheapToVacate(s.Want, pages, credit); i != Create {
		return Choice{Clear: i}
	}
	keep, kept := int64(keepEmpty*limit), int64(0)
	for _, p := range pages {
		if p.Used == 0 && p.Page.Size < keep {
			kept += p.Page.Size
		}
	}
	if float64(kept) > keepTotal*limit {
		keep = 0
	}
	if i := bestEmpty(pages, s.Want.Size-room, keep); i != Create {
		return Choice{Clear: i}
	}
	if float64(least-room) < max(tolerated*limit, float64(leastTolerated)) {
		return Choice{Create, max(least, room)}
	}
	return Choice{bestVictim(pages, credit, max(int64(minGain*limit), minFree, s.Granule-1)), least}
}

// cheapToVacate returns a page that would serve the request, and whose few bytes fit in an empty page that would not.
// Moving those needs no new page at all.
func cheapToVacate(want core.Want, pages []core.PageInfo, credit int64) int {
	var most int64
	for _, p := range pages {
		if p.Used == 0 && !p.Fixed && want.Adopt == AnySize {
			most = max(most, min(p.Page.Size, credit, int64(vacateShare*float64(want.Min))))
		}
	}
	best := Create
	for i, p := range pages {
		if p.Used > 0 && p.Used <= most && p.Page.Size >= want.Min && p.Movable() {
			best, most = i, p.Used-1
		}
	}
	return best
}

// bestEmpty returns the smallest empty page that covers the excess, or else the largest.
func bestEmpty(pages []core.PageInfo, excess, keep int64) int {
	best, bestSize := Create, int64(0)
	for i, p := range pages {
		size := p.Page.Size
		if p.Used == 0 && size >= keep && (bestSize < excess && size > bestSize || size >= excess && size < bestSize) {
			best, bestSize = i, size
		}
	}
	return best
}

// bestVictim returns the page that frees the most bytes beyond those that it moves.
func bestVictim(pages []core.PageInfo, credit, gain int64) int {
	best, bestScore := Create, int64(0)
	for i, p := range pages {
		if p.Used == 0 || p.Used > credit || p.Free() <= gain || float64(p.Used) > maxFull*float64(p.Page.Size) || !p.Movable() {
			continue
		}
		if score := p.Free() - p.Used; best == Create || score > bestScore {
			best, bestScore = i, score
		}
	}
	return best
}

// Outgrows reports whether a request is only just too large for one of the empty pages.
func Outgrows(size int64, pages []core.PageInfo) bool {
	return slices.ContainsFunc(pages, func(p core.PageInfo) bool {
		return p.Used == 0 && p.Page.Size < size && p.Page.Size >= size-size/outgrownFraction
	})
}

// Offers reports whether a page could be adopted, or chosen.
func Offers(p core.PageInfo) bool { return p.Used == 0 || p.Free() > minFree }

// Sparse reports whether a cleanup should compact a page. A periodic one leaves alone what is in use.
func Sparse(p core.PageInfo, kind core.Cleanup) bool {
	if p.Used == 0 || p.Fixed || p.Free() <= Negligible { // the zero PageInfo has nothing in use
		return false
	}
	if kind == core.Periodic {
		return p.Idle && p.Free() >= p.Page.Size/2
	}
	return p.Free() >= p.Page.Size/4
}
