package sim

import (
	"errors"
	"slices"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/internal/core"
)

// This file holds refusals to the guarantee that what fits is never refused. It takes nothing from the error.

// demand is the room that a call asks for.
type demand struct {
	// bytes is a multiple of the alignment.
	bytes int64
	// keeps has the allocations that must be resident too, and replaced is the one that a resize ends.
	keeps    []*allocation
	replaced *allocation
	// resizes is set for any resize, also one whose old buffer stays.
	resizes bool
	// since is the count of disturbances when the call began.
	since int
}

func (w *world) demandFor(size int64) demand {
	return demand{bytes: core.AlignUp(size, alignment), since: w.disturbances}
}

// occupancy is what the buffers take of the budget.
type occupancy struct {
	resident, stranded int64
	// Evicting can free no fewer than surelyEvictable bytes, and no more than evictable.
	surelyEvictable, evictable int64
}

func (w *world) immovable(p *place) bool { return p.mode != tarn.Auto || w.allocation(p.id).pins > 0 }

func (w *world) occupancy(d demand) (o occupancy) {
	spillRoom, spillable := w.spillBudget-w.budgetedSpills(), int64(0)
	for _, pg := range w.pages {
		tenants := slices.DeleteFunc(slices.Clone(pg.tenants), func(p *place) bool { return d.replaced != nil && p.id == d.replaced.id })
		fixed := pg.plan != 0 && (len(pg.tenants) > 0 || pg.plan == w.plan) || slices.ContainsFunc(tenants, w.immovable)
		if fixed {
			o.stranded += pg.size
		}
		for _, p := range tenants {
			a, padded := w.allocation(p.id), p.end()-p.offset
			o.resident += padded
			if fixed {
				o.stranded -= padded
			}
			if !a.spillable || a.pins > 0 || slices.Contains(d.keeps, a) {
				continue
			}
			spillable += a.size
			if !fixed {
				o.surelyEvictable += padded
			}
			if a.size <= spillRoom && p.mode == tarn.Dedicated {
				o.evictable += pg.size
			} else if a.size <= spillRoom && (!fixed || padded >= d.bytes || d.keeps != nil) {
				// On a page that stays, it helps only by leaving a hole that the demand, or a part of it, fits.
				o.evictable += padded
			}
		}
	}
	if spillable > w.spillBudget-w.usage().Spilled {
		o.surelyEvictable = 0
	}
	return o
}

// guaranteed reports whether the run is one that the guarantee covers.
func (w *world) guaranteed() bool { return w.budget > 0 && !w.otherPools && !w.noRelocation }

// checkOutOfMemory checks a refusal that no fault or driver caused.
func (w *world) checkOutOfMemory(d demand, err error) {
	w.counts["out of memory"]++
	if !w.guaranteed() {
		return
	}
	o := w.occupancy(d)
	needed := o.resident + o.stranded + d.bytes
	// A resize that fails brings its buffer back after the error was made, and a fault in that may leave others spilled.
	displaced := int64(0)
	for _, a := range w.newlySpilled {
		if d.resizes && a != d.replaced && w.struck() && w.isSpilled(a) {
			displaced += core.AlignUp(a.size, alignment)
		}
	}
	if 100*(needed+displaced-o.surelyEvictable) <= 99*w.budget {
		w.failf("%d bytes fit in a budget of %d beside %+v, and were refused: %v", d.bytes, w.budget, o, err)
	}
	w.counts["refusals held to the guarantee"]++
	// A fault can turn a request that fits into one that does not, by using up the spill budget on other buffers.
	// And holes on a page that stays may have let one of several buffers come back, and be of no use to another stream's.
	oneMayFit := len(d.keeps) > 1 && slices.ContainsFunc(d.keeps, func(a *allocation) bool { return a.size <= o.stranded+o.evictable })
	if needed-o.evictable > w.budget && w.disturbances > d.since && !w.struck() && (o.stranded == 0 || !oneMayFit) {
		w.failf("%d bytes cannot fit in a budget of %d beside %+v, and yet buffers were disturbed", d.bytes, w.budget, o)
	}
}

// checkFigures checks what a refusal says of the memory.
func (w *world) checkFigures(spent *tarn.OutOfMemoryError) {
	// A retired page may be destroyed between the error's making and the call's return.
	want := w.usage()
	want.Reserved = min(max(spent.Usage.Reserved, want.Reserved), want.Reserved+w.justFreed)
	if spent.Usage != want {
		w.failf("the error gives the usage %+v, want %+v", spent.Usage, want)
	}
	if w.otherPools || w.noRelocation {
		return
	}
	if want := w.occupancy(demand{}).stranded; spent.Stranded != want {
		w.failf("%d bytes are stranded, and the error is: %v", want, spent)
	} else if want > 0 {
		w.counts["refusals with stranded bytes"]++
	}
}

// checkRefusal checks the error of a call that asked for a buffer, or for a plan's pages.
func (w *world) checkRefusal(d demand, err error) {
	w.tell("  refused: %v", err)
	_, full := errors.AsType[*tarn.PoolFullError](err)
	spent, isSpent := errors.AsType[*tarn.OutOfMemoryError](err)
	switch {
	case w.otherPools && (full || errors.Is(err, tarn.ErrTooBig)):
		w.counts["refusals by a layout"]++
	case w.deviceRefused(err):
		w.counts["refusals by the device"]++
	case isSpent && w.budget > 0:
		w.checkOutOfMemory(d, err)
	default:
		w.failf("an allocation failed: %v", err)
	}
	// A resize that fails brings its buffer back after the error was made.
	if isSpent && (!d.resizes || w.disturbances == d.since) {
		w.checkFigures(spent)
	}
}

// refused reports whether err says that an operation on some extents could not have the memory that it needed, and
// checks that it had reason to. The count of disturbances was since when the call began.
func (w *world) refused(err error, since int, named ...extent) bool {
	spent, isSpent := errors.AsType[*tarn.OutOfMemoryError](err)
	switch {
	case isTaint(err):
		return false
	case w.deviceRefused(err):
		return true
	case !isSpent || w.budget == 0:
		return false
	}
	d := demand{keeps: allocationsOf(named), since: since}
	for _, a := range d.keeps {
		if w.isSpilled(a) {
			d.bytes += core.AlignUp(a.size, alignment)
		}
	}
	if d.bytes == 0 {
		w.failf("all of %v are resident, and the error is: %v", named, err)
	}
	w.tell("  refused: %v", err)
	w.counts["operations whose buffers could not come back"]++
	w.checkOutOfMemory(d, err)
	w.checkFigures(spent)
	return true
}

// squeezeStep asks for all that the guarantee promises, or for a little more than can fit.
func (w *world) squeezeStep() {
	if !w.guaranteed() {
		return
	}
	var o *owner
	d := demand{}
	if len(w.owners) > 0 && w.oneIn(2) {
		o = pick(w.dice, w.owners...)
		d.replaced = o.allocation
	}
	taken := w.occupancy(d)
	size := (w.budget*99/100 - taken.resident - taken.stranded + taken.surelyEvictable*w.Int64N(2)) &^ (alignment - 1)
	if w.oneIn(4) {
		size = w.budget - taken.resident - taken.stranded + taken.evictable + 1
	}
	if size <= 0 || size > maxBuffer || w.scale != sparse && size > 128*kib {
		return
	}
	w.counts["requests at the limit"]++
	if s := w.stream(); o != nil {
		w.relocating(func() { o = w.resize(s, o, size) })
	} else {
		w.relocating(func() { o = w.alloc(s, request{size: size, mode: w.anyMode()}) })
	}
	if o != nil && !w.oneIn(4) {
		w.read(w.auditor, w.viewOf(o, pick(w.dice, o.reach...)))
		w.release(o)
	}
}
