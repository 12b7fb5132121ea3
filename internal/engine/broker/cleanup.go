package broker

import (
	"cmp"
	"slices"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/policy"
)

// Cleanup returns all the memory that it can to the device, and waits for the work queued so far.
func (b *Broker) Cleanup(c core.Cancel) error {
	b.retireEmpty(c, core.Explicit)
	if err := b.compact(c, core.Explicit, true); err != nil {
		return err
	}
	b.forgetSpike()
	if err := b.Device.AwaitFinished(c, nil, b.Timeline.Latest()); err != nil {
		return err
	}
	return b.Device.Trim(c, core.Explicit)
}

// CleanupIdle returns the memory that has gone unused since it was last called.
func (b *Broker) CleanupIdle() error {
	var none core.Cancel
	before, _ := b.Ledger.Reserved()
	if err := b.compact(none, core.Periodic, false); err != nil {
		return err
	}
	b.retireEmpty(none, core.Periodic)
	if after, _ := b.Ledger.Reserved(); after < before {
		b.forgetSpike()
	}
	return b.Device.Trim(none, core.Periodic)
}

// MakeRoom is for a device that has refused staging memory or a lazy page. If it fails, the caller's next step meets
// the same error.
func (b *Broker) MakeRoom(c core.Cancel) {
	if b.compact(c, core.Explicit, false) == nil {
		b.releaseEmpty(c)
	}
}

// ReturnEmpty destroys the empty pages for another program's sake. Until c ends, it waits for the work that still uses them.
func (b *Broker) ReturnEmpty(c core.Cancel) {
	b.retireEmpty(c, core.Explicit)
	_ = b.Device.AwaitRetired(c, nil, false) // those that are left go when that work is found to have finished
}

// releaseEmpty destroys every empty page, and the staging memory that nothing uses. If it fails, the caller's next
// step meets the same error.
func (b *Broker) releaseEmpty(c core.Cancel) {
	b.retireEmpty(c, core.Explicit)
	if b.Device.AwaitRetired(c, nil, false) == nil {
		_ = b.Device.Trim(c, core.Explicit)
	}
}

func (b *Broker) retireEmpty(c core.Cancel, kind core.Cleanup) {
	for s := range b.Streams {
		s.Cleanup(c, kind)
	}
}

// compact empties the sparse pages of every stream, one at a time. If viaHost is set, those for whose copies the
// budget has no room go by way of host memory.
func (b *Broker) compact(c core.Cancel, kind core.Cleanup, viaHost bool) error {
	if !b.Relocate {
		return nil
	}
	// A move takes no backlog of held work with it.
	if kind == core.Explicit {
		if err := b.Device.AwaitFinished(c, nil, b.Timeline.Latest()); err != nil {
			return err
		}
	}
	all := pagesOf(b.Streams)
	return b.compactAmong(c, all.list(), kind, viaHost)
}

// compactAmong is compact for some pages.
func (b *Broker) compactAmong(c core.Cancel, pages []ownedPage, kind core.Cleanup, viaHost bool) error {
	none := &Demand{Cancel: c}
	sparse := func(p core.PageInfo) bool { return policy.Sparse(p, kind) }
	slices.SortStableFunc(pages, func(a, b ownedPage) int { return cmp.Compare(a.Used, b.Used) })
	for _, p := range pages {
		if !sparse(p.PageInfo) {
			continue
		}
		e := Emptying{Cancel: c, Page: p.Page, OnlyIf: sparse} // an earlier move may have filled it
		cleared, err := b.clear(none, p, e)
		if err != nil {
			return err
		}
		if viaHost && !cleared.emptied && cleared.failure == nil && b.Ledger.OverBudget(p.Used) {
			_, _ = p.stream.Shrink(e) // as after a move that is called off, nothing is lost, and the rest goes on
		}
	}
	return nil
}

// forgetSpike keeps a peak that is over from excusing waste for good.
func (b *Broker) forgetSpike() {
	owned, _ := b.Ledger.Reserved()
	b.adjust(func(a *policy.Allowance) { a.Shrunk(owned) })
}
