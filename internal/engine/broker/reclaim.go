package broker

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/policy"
	"github.com/tarn/tarn/internal/engine/residency"
)

// This file keeps the promise that what fits is never refused. Each step of the last resort takes bytes off what is
// reserved, and its claim keeps others from adding any. So it ends, at the latest when every page that can be compacted
// is full, and nothing is then reserved but live and stranded bytes.

func refused(err error) bool { return errors.Is(err, device.ErrOutOfMemory) }

func overBudget(err error) bool {
	_, is := errors.AsType[residency.BudgetError](err)
	return is
}

// Lasts reports whether a refusal by [Broker.Find] will stand until memory is released, and no longer. One that comes of a failure may
// not, and nor may the driver's while the budget has room, unless it is for what the device's other users hold.
func (b *Broker) Lasts(refusal *core.NoMemoryError) bool {
	if b.HasPeers && !overBudget(refusal) {
		return !errors.Is(refusal, device.ErrUnsupported)
	}
	stalled, _ := errors.AsType[*stalledError](refusal)
	if budget := b.Ledger.Budget(); budget > 0 {
		return refusal.Page <= budget && overBudget(refusal) && (stalled == nil || stalled.failure == nil)
	}
	owned, _ := b.Ledger.Reserved()
	return owned > 0
}

// reclaim serves a demand whose page the budget or the driver has refused.
func (b *Broker) reclaim(d *Demand) error {
	// What needs no wait for the GPU comes first, and does not queue behind another stream's last resort.
	sparse := b.retireAhead(d)
	if d.Want.Adopt > 0 && b.takeIdle(d, b.offers(d, d.Want, true)) {
		return nil
	}
	if err := b.create(d, residency.PageRequest{Size: d.Want.Min}); !refused(err) {
		return err
	}
	if err := b.reclaiming.Enter(d.Cancel); err != nil {
		return err
	}
	defer b.reclaiming.Leave()
	if err := b.compactAmong(d.Cancel, sparse, core.Explicit, true); err != nil {
		return err
	}
	b.Ledger.Claim(d.Want.Min)
	defer b.Ledger.Claim(0)
	err := b.makeRoomInBudget(d)
	if refused(err) && !overBudget(err) {
		return b.makeRoomOnDevice(d)
	}
	return err
}

// retireAhead makes room for later requests too, so that they share the cost of asking every stream. It picks the
// emptiest pages that no other stream has work on, one for each shortlist's worth of streams. It retires those that are
// empty, and returns those that are sparse.
func (b *Broker) retireAhead(d *Demand) (sparse []ownedPage) {
	streams := slices.Collect(b.Streams)
	if len(streams) <= maxListed {
		return nil
	}
	all := pagesOf(slices.Values(streams))
	b.Timeline.BusyPages(d.Work, all.pages)
	all.dropBusy()
	pages := slices.DeleteFunc(all.list(), func(p ownedPage) bool {
		return p.Used > 0 && (!b.Relocate || !policy.Sparse(p.PageInfo, core.Explicit))
	})
	fullness := func(p ownedPage) float64 { return float64(p.Used) / float64(p.Page.Size) }
	slices.SortStableFunc(pages, func(a, b ownedPage) int { return cmp.Compare(fullness(a), fullness(b)) })
	none := &Demand{Cancel: d.Cancel}
	for _, p := range pages[:min(len(pages), len(streams)/maxListed)] {
		if p.Used > 0 {
			sparse = append(sparse, p)
		} else {
			_, _ = b.clear(none, p, Emptying{}) // only the waits before a move can fail
		}
	}
	return sparse
}

// serveFromAnyHole returns the refusal unless some page has room, even if using it means waiting for others' work.
func (b *Broker) serveFromAnyHole(d *Demand, refusal error) error {
	if d.Stream == nil {
		return refusal
	}
	if d.serve(d.Stream, nil) {
		return nil
	}
	if d.Want.Adopt == 0 {
		return refusal
	}
	all := b.offers(d, d.Want, true)
	for i, hole := range all.holes {
		if d.take(all.owners[i], hole) {
			return nil
		}
	}
	return refusal
}

// attempt looks for a hole again, and then for a page.
func (b *Broker) attempt(d *Demand) error {
	refusal := error(residency.BudgetError(b.Ledger.Budget()))
	if b.serveFromAnyHole(d, refusal) == nil {
		return nil
	}
	if owned, _ := b.Ledger.Reserved(); b.Ledger.Budget() > 0 && owned+d.Want.Min > b.Ledger.Budget() {
		return refusal
	}
	if err := b.Device.AwaitRetired(d.Cancel, d.Work, false); err != nil {
		return err
	}
	size := d.Want.Min
	if owned, _ := b.Ledger.Reserved(); b.Ledger.Budget() > 0 && d.Want.Adopt > 0 {
		size = b.affordable(d, min(d.Want.Size, policy.Negligible), owned) // or each small request would come here
	}
	return b.create(d, residency.PageRequest{Size: size, IgnoreClaim: true})
}

// maxStalls bounds the steps in a row that make no room, though none is missing from the streams' books.
const maxStalls = 8

// makeRoomInBudget returns once the demand is served or cannot be, or once it is the driver that refuses.
func (b *Broker) makeRoomInBudget(d *Demand) error {
	var failure error
	// stuck has the pages and buffers that a step has failed on, so that the next tries others.
	stuck := newObstacles()
	for stalls := 0; stalls < maxStalls; {
		refusal := b.attempt(d)
		if !overBudget(refusal) {
			return refusal
		}
		c := b.census(d, false)
		if c.hopeless(d) {
			if err := b.refuseIfHopeless(d); err != nil {
				return b.serveFromAnyHole(d, err)
			}
		}
		step, err := b.step(d, &c, stuck)
		failure = cmp.Or(step.failure, failure)
		switch err = cmp.Or(err, b.Shared.Err(), d.Cancel.Err()); {
		case step.served:
			return nil
		case err != nil:
			return err
		case step.emptied:
			stalls = 0
		case step.failure != nil: // the next step leaves that page or buffer alone
		case c.unsettled || c.lacking(d) <= 0:
			time.Sleep(50 * time.Microsecond) // another search has a page in hand, and is about to place or retire it
		default:
			stalls, stuck = stalls+1, newObstacles()
		}
	}
	return b.serveFromAnyHole(d, &stalledError{residency.BudgetError(b.Ledger.Budget()), failure})
}

// stalledError is a refusal of the budget for a demand that seemed to fit. If a failure kept room from being made, it
// has that too.
type stalledError struct{ refusal, failure error }

func (e *stalledError) Error() string {
	if e.failure == nil {
		return e.refusal.Error()
	}
	return e.refusal.Error() + ", and making room failed: " + e.failure.Error()
}

func (e *stalledError) Unwrap() []error {
	if e.failure == nil {
		return []error{e.refusal}
	}
	return []error{e.refusal, e.failure}
}

type obstacles struct {
	pages   map[*core.Page]bool
	buffers map[*core.Allocation]bool
}

func newObstacles() obstacles { return obstacles{map[*core.Page]bool{}, map[*core.Allocation]bool{}} }

// step makes room in the cheapest way that is left. Any progress counts as a page emptied.
func (b *Broker) step(d *Demand, c *census, stuck obstacles) (cleared, error) {
	lacking := c.lacking(d)
	if lacking <= 0 {
		return cleared{}, nil
	}
	for i := len(c.pages) - 1; i >= 0; i-- {
		if stuck.pages[c.pages[i].Page] {
			c.take(i)
		}
	}
	c.victims = slices.DeleteFunc(c.victims, func(v core.Victim) bool { return stuck.buffers[v.Allocation] })
	best := policy.ToClear(c.pages, lacking, c.budget-c.owned)
	if best != policy.Create && c.pages[best].Used == 0 {
		step, err := b.clear(d, c.at(best), Emptying{Required: true})
		step.emptied = true // or else its owner has just used it
		return step, err
	}
	// Only pools of other layouts can still have empty pages.
	b.retireEmpty(d.Cancel, core.Explicit)
	if owned, _ := b.Ledger.Reserved(); owned < c.owned {
		return cleared{emptied: true}, nil
	}
	needed := c.needed + d.Want.Min
	if len(c.victims) > 0 && (best == policy.Create || policy.Evicts(needed, c.budget, c.spilling)) {
		return b.evict(d, c.victims, c.budget, stuck), nil
	}
	if c.replaced.Gain > 0 && !stuck.buffers[c.replaced.Allocation] && (best == policy.Create || needed > c.budget || d.Request.ViaHost) {
		err := owner(c.replaced).Evict(Eviction{Cancel: d.Cancel, Victim: c.replaced, For: d.Work, Passing: true})
		stuck.buffers[c.replaced.Allocation] = true
		return cleared{emptied: err == nil, failure: err}, nil
	}
	if best == policy.Create {
		return cleared{}, nil
	}
	p := c.at(best)
	step, err := b.clear(d, p, Emptying{Required: true, Wait: true})
	if err == nil && !step.emptied && (step.failure == nil || refused(step.failure)) {
		step.emptied, step.failure = p.stream.Shrink(Emptying{Cancel: d.Cancel, Page: p.Page, For: d.Work, Wait: true})
	}
	stuck.pages[p.Page] = !step.emptied
	return step, err
}

// batchFraction is the least fraction of the budget that is evicted at a time, so that many small buffers do not each
// cost a census.
const batchFraction = 64

// evict spills the coldest victims. There must be one.
func (b *Broker) evict(d *Demand, victims []core.Victim, total int64, stuck obstacles) (step cleared) {
	// A buffer with a long queue of work only looks cold, and its spill would have to wait for all that.
	victims = victims[max(slices.IndexFunc(victims, func(v core.Victim) bool { return !b.Timeline.Backlogged(v.Place) }), 0):]
	var evicted int64
	for i, v := range victims {
		if i > 0 && (evicted+v.Size > total/batchFraction || b.Timeline.Backlogged(v.Place)) {
			break
		}
		if err := owner(v).Evict(Eviction{Cancel: d.Cancel, Victim: v, For: d.Work}); err != nil {
			step.failure, stuck.buffers[v.Allocation] = err, true
			break
		}
		step.emptied, evicted = true, evicted+v.Size
	}
	return step
}

// makeRoomOnDevice answers the driver's refusal. That says nothing of how much is missing, so it is not worth copying
// every page for: only sparse ones are compacted.
func (b *Broker) makeRoomOnDevice(d *Demand) error {
	b.releaseEmpty(d.Cancel)
	err := b.attempt(d)
	stuck := newObstacles()
	for progress := true; progress && refused(err); {
		c := b.census(d, false)
		pages := slices.DeleteFunc(c.list(), func(p ownedPage) bool { return !policy.Sparse(p.PageInfo, core.Explicit) || stuck.pages[p.Page] })
		c.victims = slices.DeleteFunc(c.victims, func(v core.Victim) bool { return stuck.buffers[v.Allocation] })
		var step cleared
		switch progress = len(pages)+len(c.victims) > 0; {
		case len(pages) > 0:
			p := slices.MaxFunc(pages, func(a, b ownedPage) int { return cmp.Compare(a.Free(), b.Free()) })
			stuck.pages[p.Page] = true
			var ended error
			step, ended = b.clear(d, p, Emptying{Required: true, Wait: true})
			if step.served || ended != nil {
				return ended
			}
		case progress:
			step = b.evict(d, c.victims, c.owned, stuck)
			b.retireEmpty(d.Cancel, core.Explicit)
		}
		if step.emptied {
			err = b.attempt(d)
		}
	}
	return err
}
