package broker

import (
	"cmp"
	"slices"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/policy"
	"github.com/tarn/tarn/internal/engine/residency"
)

// reviewEvery is how many times room is reused for each look at the allowance. Going to the broker costs far more than
// a warm allocation, so a stream that keeps having to should come to have a page of its own.
const reviewEvery = 64

// reuse serves a demand from the tightest room in any stream's pages that would not make it wait for another's work.
func (b *Broker) reuse(d *Demand) bool {
	if d.Want.Adopt == 0 {
		return false
	}
	if !d.Want.Borrow || d.Want.Min > policy.SmallAlloc {
		return b.reuseLarge(d)
	}
	// A small buffer in another stream's page would save next to nothing.
	want := d.Want
	want.Borrow = false
	return b.takeIdle(d, b.offers(d, want, false))
}

func (b *Broker) reuseLarge(d *Demand) bool {
	offers := b.offers(d, d.Want, false)
	if len(offers.holes) > 0 && b.reuses.Add(1)%reviewEvery == 0 {
		all := b.snapshot(d)
		now := b.situation(d, &all, true)
		if now.Reserved+now.Want.Size <= now.Limit && b.create(d, residency.PageRequest{Size: now.Want.Size, Ceiling: now.Limit}) == nil {
			return true
		}
	}
	return b.takeIdle(d, offers)
}

// offers is room in the streams' pages, the tightest first. Its lists correspond.
type offers struct {
	holes  []core.Hole
	owners []Stream
}

// offers asks the shortlisted streams that seem to have room or, if thorough is set, all streams for room of any kind.
// The answer lasts until the demand's next.
func (b *Broker) offers(d *Demand, want core.Want, thorough bool) offers {
	all := &d.offered
	all.holes, all.owners = all.holes[:0], all.owners[:0]
	var streams []Stream
	if thorough {
		streams = slices.Collect(b.Streams)
	} else {
		streams = b.toAsk(make([]Stream, 0, maxListed+1), d)
	}
	for _, s := range streams {
		if !thorough && !s.Activity().mayHaveRoom() || !d.trusts(s) {
			continue
		}
		sorted, asked := len(all.holes), want
		asked.Borrow = want.Borrow && d.sharesAccount(s)
		all.holes = s.Room(all.holes, asked, thorough)
		for ; sorted < len(all.holes); sorted++ {
			hole := all.holes[sorted]
			at, _ := slices.BinarySearchFunc(all.holes[:sorted], hole, func(a, b core.Hole) int {
				return cmp.Or(cmp.Compare(a.Size, b.Size), cmp.Compare(a.Page.ID, b.Page.ID))
			})
			copy(all.holes[at+1:], all.holes[at:sorted])
			all.holes[at], all.owners = hole, slices.Insert(all.owners, at, s)
		}
	}
	return *all
}

func (d *Demand) sharesAccount(s Stream) bool {
	return s.Activity().Table.Account == d.Stream.Activity().Table.Account
}

// takeIdle prefers the room of the demand's own account, since another's page would have to be cleared.
func (b *Broker) takeIdle(d *Demand, all offers) bool {
	if d.Stream.Activity().Table.Account != nil {
		own := 0
		for i := range all.owners {
			if hole, s := all.holes[i], all.owners[i]; d.sharesAccount(s) {
				copy(all.holes[own+1:], all.holes[own:i])
				copy(all.owners[own+1:], all.owners[own:i])
				all.holes[own], all.owners[own], own = hole, s, own+1
			}
		}
	}
	for len(all.holes) > 0 {
		i := b.Timeline.FirstIdle(d.Work, all.holes, d.Want.Min)
		if i < 0 {
			break
		}
		if d.take(all.owners[i], all.holes[i]) {
			return true
		}
		all.holes, all.owners = all.holes[i+1:], all.owners[i+1:]
	}
	return false
}

// take adopts an empty page or borrows a hole, unless its owner has used it meanwhile.
func (d *Demand) take(owner Stream, hole core.Hole) bool {
	if !hole.Whole() {
		d.grant = core.Grant{}
		return d.serve(owner, &d.grant)
	}
	page, _, _ := owner.Empty(Emptying{Page: hole.Page})
	if page != nil {
		d.accept(page)
	}
	return page != nil
}

// accept places the request in a page, which then belongs to its pool.
func (d *Demand) accept(page *core.Page) {
	d.Page = page
	if d.Stream != nil {
		d.grant = core.Grant{Pool: d.Want.Pool, Page: page}
		d.serve(d.Stream, &d.grant)
	}
}

func (d *Demand) serve(s Stream, grant *core.Grant) (served bool) {
	if grant != nil {
		grant.For = d.Stream.Activity().Table
	}
	d.Buffer, served = s.Serve(d.Request, grant)
	return served
}
