package broker

import (
	"errors"

	"github.com/tarn/tarn/internal/core"
)

// outwaitOthers searches again after what other streams are in the middle of, if that could help. They may hold
// buffers that were released, be resizing some, or be keeping spillable ones resident.
func (b *Broker) outwaitOthers(d *Demand, err error) error {
	err = b.outwaitLeaving(d, err)
	if !refused(err) || d.Restores || b.Ledger.SpillBudget() == 0 && !b.Restoring.Held() {
		return err
	}
	if overBudget(err) && d.Want.Min+d.Further > b.Ledger.Budget() {
		return err
	}
	if err := b.Restoring.Enter(d.Cancel); err != nil {
		return err
	}
	defer b.Restoring.Leave()
	d.Restores = true
	return b.outwaitLeaving(d, b.search(d))
}

// maxWaits bounds how often a search waits for calls that hold released buffers, since those may be waiting for it.
const maxWaits = 16

// outwaitLeaving searches again for as long as memory is on its way out, or has gone since the search gave up. A round
// that follows another stream's progress does not count towards maxWaits, so no run of bad luck refuses what fits.
func (b *Broker) outwaitLeaving(d *Demand, err error) error {
	for waits := 0; waits < maxWaits && refused(err); err = b.search(d) {
		c := b.census(d, true)
		_, stalled := errors.AsType[*stalledError](err)
		lackedRoom := overBudget(err) && !stalled
		switch {
		case lackedRoom && !c.hopeless(d):
		case lackedRoom && !c.beyondHope(d, c.replacing()):
			if err := c.awaitReplacements(d.Cancel); err != nil {
				return err
			}
		case overBudget(err) && c.beyondHope(d, c.leaving+c.replacing()):
			return err
		case c.leaving+c.replacing() > 0 || stalled && waits == 0:
			waits++
			if err := c.awaitReplacements(d.Cancel); err != nil {
				return err
			}
			b.awaitReleases(d)
		default:
			return err
		}
	}
	return err
}

// replacing returns the bytes that the resizes under way will give up, or let be spilled.
func (c *census) replacing() (bytes int64) {
	for _, r := range c.replacements {
		bytes += r.Bytes
	}
	return bytes
}

func (c *census) awaitReplacements(cancel core.Cancel) error {
	for _, r := range c.replacements {
		cancel.Await(r.Done)
	}
	return cancel.Err()
}

// Await waits for an event of this stream's call, for another stream, which has no turn. It returns sooner if c ends, or if
// that call begins to wait for other streams' calls. If it is doing so already, and the event has yet to come, Await reports false.
func (a *Activity) Await(c core.Cancel, event <-chan struct{}) bool {
	begins := a.beginsWaiting.Load()
	for ; begins == nil; begins = a.beginsWaiting.Load() {
		a.beginsWaiting.CompareAndSwap(nil, new(make(chan struct{})))
	}
	if a.waitingForOthers.Load() {
		select {
		case <-event:
			return true
		default:
			return false
		}
	}
	call, stream := c.Done()
	select {
	case <-event:
	case <-*begins:
	case <-call:
	case <-stream:
	}
	return true
}

// beginWaiting ends every [Activity.Await], so that the stream can wait for those who were in one.
func (a *Activity) beginWaiting() {
	a.waitingForOthers.Store(true)
	if begins := a.beginsWaiting.Swap(nil); begins != nil {
		close(*begins)
	}
}

// awaitReleases waits for the requests, writes and moves now under way.
func (b *Broker) awaitReleases(d *Demand) {
	if d.Stream != nil && !d.Restores {
		d.Stream.Activity().beginWaiting()
		defer d.Stream.Activity().waitingForOthers.Store(false)
	}
	for s := range b.Streams {
		// Of streams that would wait for each other, the last to set its flag sees the others'. Any may be waiting for
		// the caller's restore.
		s.CatchUp(d.Cancel, !d.Restores && !s.Activity().waitingForOthers.Load())
	}
}
