// Package broker finds a page for a stream that has no room. It passes empty pages between streams, has sparse ones
// compacted, and creates new ones within the allowance that package policy sets.
//
// It owns no pool. It asks each [Stream], one at a time, and holds no stream's turn while it waits for anything.
package broker

import (
	"errors"
	"iter"

	"github.com/tarn/tarn/device"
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
}

// Broker finds pages for all of a service's streams.
type Broker struct {
	Config
	// reclaiming is held by the one search that is at its last resort.
	reclaiming core.Gate

	allowanceMu lockrank.Mutex // guards allowance
	allowance   policy.Allowance
}

// New returns a broker.
func New(config Config) *Broker {
	b := &Broker{Config: config, reclaiming: core.NewGate(lockrank.Reclaim)}
	b.allowanceMu.Rank = lockrank.Allowance
	return b
}

// Demand is a search for a page.
type Demand struct {
	Cancel core.Cancel
	Want   core.Want
	State  core.PageState
	// Stream and Request are nil if the page is for no stream. The stream is parked.
	Stream  Stream
	Request *core.Request
	// Bytes and Name say, in an error, what was asked for and by whom.
	Bytes int64
	Name  string

	// Buffer is set if the request was served on the way, without a new page.
	Buffer core.Buffer
}

// Find returns a page for a demand, or nil if it served the request itself. The caller has no turn.
func (b *Broker) Find(d *Demand) (*core.Page, error) {
	b.Device.Poll()
	if page := b.adopt(d, SkipIfRunning, idlePages); page != nil {
		return page, nil
	}
	page, err := b.withinAllowance(d)
	if errors.Is(err, device.ErrOutOfMemory) {
		return b.reclaim(d)
	}
	return page, err
}

// candidates says which pages may be taken.
type candidates uint8

const (
	// idlePages would not make the new owner wait for another stream's work.
	idlePages candidates = iota
	allPages
)

// adopt takes the smallest empty page that suits, from any stream.
func (b *Broker) adopt(d *Demand, how Patience, among candidates) *core.Page {
	if d.Want.Adopt == 0 {
		return nil
	}
	var best ownedPage
	limit := d.Want.Adopt
	for s := range b.Streams {
		if !s.Activity().mayHaveRoom() || !d.trusts(s) {
			continue
		}
		empty := s.EmptyPages(d.patienceWith(s, how), d.Want.Min, limit)
		if among == idlePages && len(empty.Pages) > 0 {
			b.Timeline.BusyPages(d.work(), empty.Pages)
		}
		for _, p := range empty.Pages {
			if !p.Busy && p.Page.Size <= limit {
				best, limit = ownedPage{p, s, empty.Placed}, p.Page.Size-1
			}
		}
	}
	if best.Page == nil {
		return nil
	}
	page, _ := best.stream.Empty(d.emptying(best, how))
	return page
}

// withinAllowance creates a page, after making as much room for it as the policy thinks worthwhile. It waits for no
// work but the stream's own.
func (b *Broker) withinAllowance(d *Demand) (*core.Page, error) {
	if d.Want.Size <= policy.Negligible {
		return b.newPage(d, d.Want.Size, true)
	}
	all := b.snapshot(d, SkipIfRunning)
	now := b.situation(d, &all)
	for {
		var retiring int64
		now.Reserved, retiring = b.Ledger.Reserved()
		choice := policy.Choose(now, all.pages)
		if choice.Clear == policy.Create {
			size := choice.Size
			if budget := b.Ledger.Budget(); budget > 0 {
				size = min(size, (budget-now.Reserved)/2) // compacting needs room too
			}
			size = max(size&^(b.Shared.Limits.Alignment-1), d.Want.Min)
			if now.Reserved+retiring+size > now.Limit {
				if err := b.Device.AwaitRetired(d.Cancel, d.work(), true); err != nil {
					return nil, err
				}
			}
			return b.newPage(d, size, false)
		}
		p := all.take(choice.Clear)
		page, moved, err := b.clear(d, d.emptying(p, SkipIfRunning), p)
		if moved > 0 {
			now.Credit -= moved
			b.adjust(func(a *policy.Allowance) { a.Moved(moved) })
			all.refresh(p.stream.Pages(d.patienceWith(p.stream, SkipIfRunning)))
		}
		if page != nil || err != nil {
			return page, err
		}
	}
}

// situation takes a miss into the allowance. Memory on which other streams have work counts as live, and is left
// out of the snapshot.
func (b *Broker) situation(d *Demand, all *snapshot) policy.Situation {
	b.Timeline.BusyPages(d.work(), all.pages)
	_, busy := b.Timeline.Retiring(d.work())
	busy += all.dropBusy()
	// On a lane that other streams are using, waiting for a move would be waiting for them.
	mayMove := b.Relocate && (d.Stream == nil || b.Timeline.Alone(d.work()))
	now := policy.Situation{Want: d.Want}
	now.Reserved, _ = b.Ledger.Reserved()
	b.adjust(func(a *policy.Allowance) {
		now.Limit = a.Limit(policy.Miss{
			LivePeak: max(all.live+busy+d.Bytes, all.peak), Allocated: all.allocated, Reserved: now.Reserved,
			Budget: b.Ledger.Budget(), Streams: all.large,
		})
		if mayMove {
			now.Credit = a.Credit()
		}
	})
	if d.Want.Adopt == policy.AnySize {
		size := policy.SharedPage(d.Want.Min, d.Want.PoolBytes, now.Reserved)
		now.Want.Size = min(core.AlignUp(size, b.Shared.Limits.Alignment), b.Shared.MaxPage())
	}
	return now
}

func (b *Broker) newPage(d *Demand, size int64, ignoreClaim bool) (*core.Page, error) {
	return b.Device.NewPage(d.Cancel, residency.PageRequest{Size: size, State: d.State, IgnoreClaim: ignoreClaim})
}

// clear empties a page, and returns it if it suits the demand or else retires it.
func (b *Broker) clear(d *Demand, e Emptying, p ownedPage) (page *core.Page, moved int64, err error) {
	if e.Move && !e.Required && d.Stream != nil {
		// The stream would wait for its own work after the move anyway, and a move takes no backlog with it.
		if err := b.Device.AwaitFinished(d.Cancel, d.work(), b.Timeline.LatestOf(d.work())); err != nil {
			return nil, 0, err
		}
	}
	if e.Move {
		// Moving may need a page, and should not add it to pages that are only waiting to go.
		if err := b.Device.AwaitRetired(d.Cancel, d.work(), !e.Required); err != nil {
			return nil, 0, err
		}
	}
	page, moved = p.stream.Empty(e)
	if page == nil || page.Size >= d.Want.Min && page.Size <= d.Want.Adopt && d.trusts(p.stream) {
		return page, moved, nil
	}
	b.Ledger.Retire(page)
	return nil, moved, nil
}

func (b *Broker) adjust(fn func(*policy.Allowance)) {
	b.allowanceMu.Lock()
	defer b.allowanceMu.Unlock()
	fn(&b.allowance)
}

// work returns the timeline's stream for which the page is, or nil.
func (d *Demand) work() *timeline.Stream {
	if d.Stream == nil {
		return nil
	}
	return d.Stream.Work()
}

// patienceWith says how long a search waits for a stream. The searcher's own is parked, so it is never taken for long.
func (d *Demand) patienceWith(s Stream, how Patience) Patience {
	if s == d.Stream {
		return WaitForTurn
	}
	return how
}

// trusts reports whether a stream's pages may serve the demand. A dry run's may be more than the device can hold.
func (d *Demand) trusts(s Stream) bool {
	return d.State == core.Lazy || !s.Activity().HasLazyPages.Load()
}

func (d *Demand) emptying(p ownedPage, how Patience) Emptying {
	return Emptying{
		Cancel: d.Cancel, Page: p.Page, Patience: d.patienceWith(p.stream, how), Move: p.Used > 0, For: d.work(),
		OnlyIfIdle: how == SkipIfRunning, Placed: p.placed, Reason: core.MemoryWanted,
	}
}
