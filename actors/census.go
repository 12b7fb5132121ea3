package actors

import (
	"slices"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/heap"
	"github.com/tarn/tarn/internal/engine/policy"
)

// census is the shared pages of the streams that could be visited, and the demand of all.
type census struct {
	// pages and owners correspond.
	pages  []core.PageInfo
	owners []ownedPage

	live int64
	// peak and allocated cover the time since the last census.
	peak, allocated int64
	notable         int
}

type ownedPage struct {
	core.PageInfo
	stream *stream
	heap   *heap.Heap
	placed int64 // the heap's count when the page was seen
}

// available reports whether a page may be taken from its stream, whose turn the caller has. A stream that has
// allocated in the moment since the page was seen is running right now, and would at once need it back.
func (p *ownedPage) available(how patience) bool {
	if how == waitForTurn || p.heap.Placed() == p.placed {
		return true
	}
	p.stream.seenRunning()
	return false
}

// add lists a stream's pages. The caller has its turn.
func (c *census) add(st *stream) {
	for _, h := range st.heaps() {
		first := len(c.pages)
		c.pages = h.AppendPages(c.pages)
		for _, info := range c.pages[first:] {
			c.owners = append(c.owners, ownedPage{info, st, h, h.Placed()})
		}
	}
}

// refresh brings one heap's pages up to date. The caller has its stream's turn.
func (c *census) refresh(h *heap.Heap) {
	now := map[*core.Page]core.PageInfo{}
	for _, info := range h.AppendPages(nil) {
		now[info.Page] = info
	}
	for i, p := range c.pages {
		if info, ok := now[p.Page]; ok {
			c.pages[i], c.owners[i].PageInfo = info, info
		}
	}
}

func (c *census) take(i int) ownedPage {
	p, last := c.owners[i], len(c.owners)-1
	c.pages[i], c.owners[i] = c.pages[last], c.owners[last]
	c.pages, c.owners = c.pages[:last], c.owners[:last]
	return p
}

// takeCensus visits the streams. Streams share no counter, so the peak of their sum is an estimate: the highest
// peak of any one, on top of the least that each of the others had at this census and the last.
func (s *service) takeCensus(d *demand, how patience) (c census) {
	var floor, rise int64
	for _, st := range s.streams() {
		notable := st.notable.Load()
		low := st.lastLive.Load()
		if st.worthVisiting() || how == waitForTurn || st == d.stream {
			st.visit(d.patienceOf(st, how), func() {
				live, peak := st.state.Demand()
				low = min(live, st.lastLive.Swap(live))
				rise = max(rise, peak-low)
				first := len(c.pages)
				c.add(st)
				st.home.Packed.Store(!slices.ContainsFunc(c.pages[first:], policy.Offers))
				small, large := st.state.Dynamic().Heaps()
				placed := small.Placed() + large.Placed()
				c.allocated += max(placed-st.counted, 0)
				st.counted = placed
			})
		}
		if notable {
			c.notable++
		}
		floor += low
		c.live += st.lastLive.Load()
	}
	c.peak = floor + rise
	return c
}
