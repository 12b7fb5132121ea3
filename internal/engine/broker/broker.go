// Package broker finds room for a stream that has none. It passes empty pages and lends holes between streams, has
// sparse pages compacted, and creates new ones within the allowance that package policy sets.
//
// It owns no pool. It asks each [Stream], one at a time, and holds no stream's turn while it waits for anything.
package broker

import (
	"errors"
	"iter"
	"sync/atomic"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/policy"
	"github.com/tarn/tarn/internal/engine/residency"
	"github.com/tarn/tarn/internal/engine/timeline"
	"github.com/tarn/tarn/internal/lockrank"
)

// Device is the device actor, which documents these methods.
type Device interface {
	NewPage(core.Cancel, residency.PageRequest) (*core.Page, error)
	AwaitRetired(c core.Cancel, s *timeline.Stream, onlyOwn bool) error
	AwaitFinished(c core.Cancel, s *timeline.Stream, marks []timeline.Mark) error
	Trim(core.Cancel, core.Cleanup) error
	Poll()
}

// Config is what a broker works with.
type Config struct {
	Shared   *core.Shared
	Device   Device
	Ledger   *residency.Ledger
	Timeline *timeline.Timeline
	// Streams yields those that are open or have memory, oldest first.
	Streams  iter.Seq[Stream]
	Relocate bool
	// PageGranule and CheapPages are the backend's abilities.
	PageGranule int64
	CheapPages  bool
	// HasPeers is set if other programs' releases can make room on the device, and are heard of.
	HasPeers bool
}

// Broker finds pages for all of a service's streams.
type Broker struct {
	Config
	// Restoring is held by the one operation that is bringing its spilled buffers back, and keeping the rest resident.
	Restoring core.Gate
	// Admitting is the padded bytes of the spillable buffers that may wait, and are having a first try outside the queue.
	Admitting atomic.Int64
	// Admitted counts those that were served from the queue.
	Admitted atomic.Uint64
	// reclaiming is held by the one search that is at its last resort.
	reclaiming core.Gate
	// reuses counts the searches that have found room in the pages that exist.
	reuses    atomic.Uint64
	shortlist shortlist

	allowanceMu lockrank.Mutex // guards allowance
	allowance   policy.Allowance
}

// New returns a broker.
func New(config Config) *Broker {
	b := &Broker{Config: config, Restoring: core.NewGate(lockrank.Restore), reclaiming: core.NewGate(lockrank.Reclaim)}
	b.allowanceMu.Rank, b.allowance.Cheap = lockrank.Allowance, config.CheapPages
	b.shortlist.mu.Rank = lockrank.Shortlist
	return b
}

// Demand is a search for room.
type Demand struct {
	Cancel core.Cancel
	Want   core.Want
	State  core.PageState
	// Stream has the pool that wants the room, and Work is whose work will use it. They and Request are nil for a plan.
	Stream  Stream
	Work    *timeline.Stream
	Request *core.Request
	// Restores is set if the caller holds [Broker.Restoring].
	Restores bool
	// Further is the bytes that the caller will ask for next, without which these are of no use.
	Further int64
	// Bytes and Name say, in an error, what was asked for and by whom.
	Bytes int64
	Name  string

	// Buffer answers a request, and Page a plan.
	Buffer core.Buffer
	Page   *core.Page

	// Streams that share their pages come here for about one allocation in ten, so a search reuses this memory.
	offered offers
	grant   core.Grant
}

// Renew makes d another demand, and keeps the memory that its searches reuse.
func (d *Demand) Renew(next Demand) {
	next.offered = d.offered
	*d = next
}

// Find serves a demand, or returns a [core.NoMemoryError] if the budget or the driver has no room. The caller has no
// turn.
func (b *Broker) Find(d *Demand) error {
	if b.reuse(d) {
		return nil
	}
	wait := d.Work.BeginWait("find room", d.Bytes)
	b.Device.Poll()
	err := b.search(d)
	if refused(err) {
		err = b.outwaitOthers(d, err)
	}
	wait.End(err)
	if refused(err) {
		return &core.NoMemoryError{Requested: d.Bytes, Stream: d.Name, Cause: err, Page: d.Want.Min}
	}
	return err
}

// maxDecisions bounds how often a search starts again because others have added pages under it.
const maxDecisions = 8

func (b *Broker) search(d *Demand) error {
	for decision := 1; ; decision++ {
		if b.reuse(d) {
			return nil
		}
		if err := b.refuseIfHopeless(d); err != nil {
			return b.serveFromAnyHole(d, err)
		}
		switch err := b.withinAllowance(d, decision < maxDecisions); {
		case refused(err):
			return b.reclaim(d)
		case !errors.Is(err, residency.ErrStale):
			return err
		}
	}
}

// negligibleShare is the fraction of the budget up to which a negligible page may take room that is claimed.
const negligibleShare = 400

// withinAllowance creates a page, after making as much room for it as the policy thinks worthwhile. It waits for no
// work but the stream's own. If mayBeStale is set, it does not pass the allowance because of others' new pages.
func (b *Broker) withinAllowance(d *Demand, mayBeStale bool) error {
	if size := d.Want.Size; size <= policy.Negligible {
		return b.create(d, residency.PageRequest{Size: size, IgnoreClaim: size <= b.Ledger.Budget()/negligibleShare})
	}
	all := b.snapshot(d)
	now := b.situation(d, &all, false)
	for {
		var retiring int64
		now.Reserved, retiring = b.Ledger.Reserved()
		choice := policy.Choose(now, all.pages)
		if choice.Clear == policy.Create {
			r := residency.PageRequest{Size: b.affordable(d, choice.Size, now.Reserved)}
			if mayBeStale {
				r.Ceiling = max(now.Limit, now.Reserved+r.Size)
			}
			if now.Reserved+retiring+r.Size > now.Limit {
				if err := b.Device.AwaitRetired(d.Cancel, d.Work, true); err != nil {
					return err
				}
			}
			return b.create(d, r)
		}
		p := all.take(choice.Clear)
		cleared, err := b.clear(d, p, Emptying{})
		if cleared.moved > 0 {
			now.Credit -= cleared.moved
			b.adjust(func(a *policy.Allowance) { a.Moved(cleared.moved) })
			all.refresh(p.stream.Pages())
		}
		if cleared.served || err != nil {
			return err
		}
	}
}

// affordable returns the size of the page to create. It leaves half of the budget's room, since compacting needs some.
func (b *Broker) affordable(d *Demand, size, reserved int64) int64 {
	room := b.Shared.MaxPage()
	if budget := b.Ledger.Budget(); budget > 0 {
		size, room = min(size, (budget-reserved)/2), min(room, budget-reserved)
	}
	size = max(size&^(b.Shared.Limits.Alignment-1), d.Want.Min)
	// A fixed layout cannot use more than it asked for, and beside a buffer with a page of its own it would be stranded.
	if d.Want.Adopt == 0 || d.Want.Adopt != policy.AnySize && d.Want.Size == d.Want.Min {
		return size
	}
	return policy.Granular(size, b.PageGranule, room)
}

// situation takes a miss into the allowance. Memory on which other streams have work counts as live, and is left
// out of the snapshot.
func (b *Broker) situation(d *Demand, all *snapshot, review bool) policy.Situation {
	b.Timeline.BusyPages(d.Work, all.pages)
	_, busy := b.Timeline.Retiring(d.Work)
	busy += all.dropBusy()
	// On a lane that other streams are using, waiting for a move would be waiting for them.
	mayMove := b.Relocate && (d.Work == nil || b.Timeline.Alone(d.Work))
	now := policy.Situation{Want: d.Want, MayMove: mayMove, Granule: b.PageGranule}
	outgrown := !review && d.Want.Adopt == policy.AnySize && policy.Outgrows(d.Want.Min, all.pages)
	now.Reserved, _ = b.Ledger.Reserved()
	b.adjust(func(a *policy.Allowance) {
		now.Limit = a.Limit(policy.Miss{
			LivePeak: max(all.live+busy+d.Bytes, all.peak), Allocated: all.allocated, Allocations: all.allocations,
			Reserved: now.Reserved,
			Budget:   b.Ledger.Budget(), Streams: int(b.shortlist.large.Load()), Review: review,
			Unavoidable: outgrown || !d.Want.Borrow && d.Want.Adopt != policy.AnySize,
		})
		now.Credit = a.Credit()
		if outgrown {
			now.Least = min(core.AlignUp(a.Outgrown(d.Want.Min), b.Shared.Limits.Alignment), b.Shared.MaxPage())
		}
	})
	if d.Want.Adopt == policy.AnySize {
		size := max(policy.SharedPage(d.Want.Min, d.Want.PoolBytes, now.Reserved), now.Least)
		size = policy.Granular(size, b.PageGranule, b.Shared.MaxPage())
		now.Want.Size = min(core.AlignUp(size, b.Shared.Limits.Alignment), b.Shared.MaxPage())
	}
	return now
}

// create serves a demand from a new page.
func (b *Broker) create(d *Demand, r residency.PageRequest) error {
	r.State, r.Planned = d.State, d.Stream == nil
	page, err := b.Device.NewPage(d.Cancel, r)
	if err == nil {
		d.accept(page)
	}
	return err
}

// cleared is what came of trying to empty a page.
type cleared struct {
	// served is set if the demand has the page.
	emptied, served bool
	moved           int64
	// failure is why a move was called off.
	failure error
}

// clear empties a page, and gives it to the demand if it suits or else retires it. Its error ends the search.
func (b *Broker) clear(d *Demand, p ownedPage, e Emptying) (c cleared, err error) {
	e.Cancel, e.Page, e.Move, e.For, e.Reason = d.Cancel, p.Page, p.Used > 0, d.Work, core.MemoryWanted
	if e.Move && !e.Required && d.Work != nil {
		// The stream would wait for its own work after the move anyway, and a move takes no backlog with it.
		if err := b.Device.AwaitFinished(d.Cancel, d.Work, b.Timeline.LatestOf(d.Work)); err != nil {
			return c, err
		}
	}
	if e.Move {
		// Moving may need a page, and should not add it to pages that are only waiting to go.
		if err := b.Device.AwaitRetired(d.Cancel, d.Work, !e.Required); err != nil {
			return c, err
		}
	}
	var page *core.Page
	page, c.moved, c.failure = p.stream.Empty(e)
	c.emptied = page != nil
	c.served = c.emptied && page.Size >= d.Want.Min && page.Size <= d.Want.Adopt && d.trusts(p.stream)
	if c.served {
		d.accept(page)
	} else if c.emptied {
		b.Ledger.Retire(page)
	}
	return c, nil
}

func (b *Broker) adjust(fn func(*policy.Allowance)) {
	b.allowanceMu.Lock()
	defer b.allowanceMu.Unlock()
	fn(&b.allowance)
}

// trusts reports whether a stream's pages may serve the demand. A dry run's may be more than the device can hold.
func (d *Demand) trusts(s Stream) bool {
	return d.State == core.Lazy || !s.Activity().HasLazyPages.Load()
}
