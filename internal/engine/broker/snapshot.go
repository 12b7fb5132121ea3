package broker

import (
	"iter"
	"slices"

	"github.com/tarn/tarn/internal/core"
)

// snapshot is the pages of the streams that could be asked, and the demand of all.
type snapshot struct {
	// pages and owners correspond.
	pages  []core.PageInfo
	owners []Stream

	live int64
	// These cover the time since the last snapshot.
	peak, allocated, allocations int64
}

type ownedPage struct {
	core.PageInfo
	stream Stream
}

// snapshot asks the shortlisted streams. They share no counter, so the peak of their sum is an estimate: the highest peak
// of any one, on top of the least that each of the others had at this snapshot and the last.
func (b *Broker) snapshot(d *Demand) (all snapshot) {
	var grown, rise int64
	for _, s := range b.toAsk(nil, d) {
		m := s.Measure()
		low := min(m.Live, m.LastLive)
		grown, rise = grown+m.Live-low, max(rise, m.Peak-low)
		all.allocated += m.Allocated
		all.allocations += m.Allocations - s.Activity().lastAllocations.Swap(m.Allocations)
		all.add(s, m.Pages)
	}
	all.live = b.shortlist.live.Load()
	all.peak = all.live - grown + rise
	return all
}

// pagesOf asks streams for their pages alone, and so leaves their demand for the next snapshot to measure.
func pagesOf(streams iter.Seq[Stream]) (all snapshot) {
	for s := range streams {
		all.add(s, s.Pages())
	}
	return all
}

func (all *snapshot) add(s Stream, pages []core.PageInfo) {
	all.pages = append(all.pages, pages...)
	all.owners = slices.Grow(all.owners, len(pages))
	for range pages {
		all.owners = append(all.owners, s)
	}
}

func (all *snapshot) at(i int) ownedPage { return ownedPage{all.pages[i], all.owners[i]} }

func (all *snapshot) list() []ownedPage {
	pages := make([]ownedPage, len(all.pages))
	for i := range pages {
		pages[i] = all.at(i)
	}
	return pages
}

// refresh brings one stream's pages up to date.
func (all *snapshot) refresh(pages []core.PageInfo) {
	now := map[*core.Page]core.PageInfo{}
	for _, info := range pages {
		now[info.Page] = info
	}
	for i, p := range all.pages {
		if info, ok := now[p.Page]; ok {
			all.pages[i] = info
		}
	}
}

func (all *snapshot) take(i int) ownedPage {
	p, last := all.at(i), len(all.pages)-1
	all.pages[i], all.owners[i] = all.pages[last], all.owners[last]
	all.pages, all.owners = all.pages[:last], all.owners[:last]
	return p
}

// dropBusy removes the busy pages, and returns their free bytes.
func (all *snapshot) dropBusy() (free int64) {
	for i := len(all.pages) - 1; i >= 0; i-- {
		if all.pages[i].Busy {
			free += all.take(i).Free()
		}
	}
	return free
}
