package broker

import (
	"cmp"
	"errors"
	"slices"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/policy"
)

func refused(err error) bool { return errors.Is(err, device.ErrOutOfMemory) }

// reclaim serves a demand whose page the budget or the driver has refused, or returns a [core.NoMemoryError].
func (b *Broker) reclaim(d *Demand) (*core.Page, error) {
	// What needs no wait for the GPU comes first, and does not queue behind another stream's last resort.
	if page := b.adopt(d, WaitForTurn, idlePages); page != nil {
		return page, nil
	}
	page, err := b.newPage(d, d.Want.Min, false)
	if refused(err) {
		page, err = b.lastResort(d)
	}
	if refused(err) {
		b.awaitReleases(d)
		page, err = b.lastResort(d)
	}
	if !refused(err) {
		return page, err
	}
	if b.borrow(d) {
		return nil, nil
	}
	return nil, &core.NoMemoryError{Requested: d.Bytes, Stream: d.Name, Cause: err}
}

// lastResort does all that can be done before a demand is refused: it waits for every stream, takes back every
// empty page, and compacts for as long as that frees anything. Its claim keeps others from taking the room that it
// makes, and leaves them the rest.
func (b *Broker) lastResort(d *Demand) (page *core.Page, err error) {
	if err := b.reclaiming.Enter(d.Cancel); err != nil {
		return nil, err
	}
	defer b.reclaiming.Leave()
	b.Ledger.Claim(d.Want.Min)
	defer b.Ledger.Claim(0)
	attempt := func() (done bool) {
		page, err = b.attempt(d)
		return !refused(err)
	}
	if page := b.adopt(d, WaitForTurn, allPages); page != nil {
		return page, nil
	}
	if attempt() {
		return page, err
	}
	b.releaseEmpty(d.Cancel)
	if attempt() || !b.Relocate {
		return page, err
	}
	for progress := true; progress; {
		progress = false
		all := b.snapshot(d, WaitForTurn)
		if budget := b.Ledger.Budget(); budget > 0 && all.live+d.Bytes > budget {
			break
		}
		// A budget is exact, so any gain may be the one that counts. A driver's refusal says nothing of how much is
		// missing, and is not worth copying everything for.
		exact := b.Ledger.OverBudget(d.Want.Min)
		pages := all.list()
		slices.SortStableFunc(pages, func(a, b ownedPage) int { return cmp.Compare(b.Free(), a.Free()) })
		for _, p := range pages {
			if !exact && !policy.Sparse(p.PageInfo, core.Explicit) {
				continue
			}
			before, _ := b.Ledger.Reserved()
			e := d.emptying(p, WaitForTurn)
			e.Required = true
			if cleared, _, err := b.clear(d, e, p); cleared != nil || err != nil {
				return cleared, err
			}
			if after, _ := b.Ledger.Reserved(); after >= before {
				continue
			}
			progress = true
			if attempt() {
				return page, err
			}
		}
	}
	return nil, err
}

// attempt looks for room in the demand's own stream again, and then for the least page that will do.
func (b *Broker) attempt(d *Demand) (*core.Page, error) {
	if d.Stream != nil && d.serve(d.Stream, 0) {
		return nil, nil
	}
	if err := b.Device.AwaitRetired(d.Cancel, d.work(), false); err != nil {
		return nil, err
	}
	return b.newPage(d, d.Want.Min, true)
}

func (d *Demand) serve(s Stream, holeSize int64) (served bool) {
	d.Buffer, served = s.Serve(d.Request, holeSize, s == d.Stream)
	return served
}

// borrow serves a request from any hole in any stream's adaptive pages. A sparse page cannot be compacted when there
// is no room left to move its allocations to, and this is the only way to use it then. The buffer becomes the
// lender's, in reports too.
func (b *Broker) borrow(d *Demand) bool {
	if d.Want.Adopt == 0 {
		return false
	}
	lenders := slices.AppendSeq([]Stream{d.Stream}, b.Streams)
	return slices.ContainsFunc(lenders, func(s Stream) bool { return d.trusts(s) && d.serve(s, d.Want.Min) })
}

// awaitReleases waits for the requests and writes now under way, which may hold buffers that were released.
func (b *Broker) awaitReleases(d *Demand) {
	if d.Stream != nil {
		d.Stream.Activity().waitingForOthers.Store(true)
		defer d.Stream.Activity().waitingForOthers.Store(false)
	}
	for s := range b.Streams {
		// Of streams that would wait for each other, the last to set its flag sees the others'.
		s.CatchUp(d.Cancel, !s.Activity().waitingForOthers.Load())
	}
}
