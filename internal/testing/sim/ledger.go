package sim

import (
	"slices"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/internal/core"
)

// ledger is main memory as the service's events tell it.
type ledger struct {
	pages    map[uint64]*page
	places   map[uint64]*place
	reserved int64
	// justFreed is the bytes of the pages that have ended since any other event.
	justFreed int64
	// disturbances counts the pages added and the buffers moved or spilled.
	disturbances int
	// newlySpilled has the allocations that the step in hand has spilled.
	newlySpilled []*allocation
}

type page struct {
	size    int64
	lazy    bool
	tenants []*place
	stream  string // that last allocated in it
	// plan numbers the plan that the page is for, or is 0.
	plan uint32
	// account had the last buffer that came to the page, and occupied is where its buffers have been since it took over.
	account  *account
	occupied []span
	// restoredFor has the accounts that may have written to it since then, in a restore that failed.
	restoredFor []*account
}

type place struct {
	id           uint64
	page         *page // nil for 0 bytes, and while it is spilled
	spilled      bool
	offset, size int64
	mode         tarn.Mode
	stream       string // that asked for it
	// inherited is where the same account had been in the page before it.
	inherited []span
}

func (p *place) end() int64 { return p.offset + core.AlignUp(p.size, alignment) }

func (p *place) leave() {
	if p.page != nil {
		p.page.tenants = slices.DeleteFunc(p.page.tenants, func(other *place) bool { return other == p })
	}
}

// observe runs inside the service, so it notes problems instead of stopping the run.
func (w *world) observe(e tarn.Event) {
	w.tell("    event %+v", e)
	defer w.steerInjection(e)
	freed := w.justFreed
	w.justFreed = 0
	switch e.Kind {
	case tarn.PageReserved, tarn.PageCreated:
		if w.pages[e.Page] == nil {
			w.pages[e.Page] = &page{size: e.Size}
			w.reserved += e.Size
			w.disturbances++
		} else {
			w.counts["materialized pages"]++
		}
		w.pages[e.Page].lazy = e.Kind == tarn.PageReserved
		if w.budget > 0 && w.reserved > w.budget {
			w.note("%d bytes are reserved, over the budget of %d", w.reserved, w.budget)
		}
	case tarn.PageDestroyed, tarn.PageDropped:
		if p := w.pages[e.Page]; p == nil || len(p.tenants) > 0 && !w.closing {
			w.note("page %d ended, and is unknown or in use", e.Page)
		}
		delete(w.pages, e.Page)
		w.reserved, w.justFreed = w.reserved-e.Size, freed+e.Size
	case tarn.BufferAllocated:
		w.born(e)
		p := &place{id: e.Buffer, size: e.Size, mode: e.Mode, stream: e.Stream}
		w.places[e.Buffer] = p
		if e.Size > 0 && w.settle(p, e) {
			if last := p.page.stream; last != "" && last != e.Stream && p.page.plan == 0 {
				if len(p.page.tenants) > 1 {
					w.counts["holes lent by another stream"]++
					return
				}
				w.counts["adoptions"]++
			}
			p.page.stream = e.Stream
		}
	case tarn.BufferMoved:
		w.disturbances++
		w.moved(e)
	case tarn.BufferSpilled:
		w.disturbances++
		w.spilled(e)
	case tarn.BufferRestored:
		w.restored(e)
	case tarn.BufferReleased:
		w.places[e.Buffer].leave()
		delete(w.places, e.Buffer)
	}
}

func (w *world) settle(p *place, e tarn.Event) bool {
	p.page, p.offset = w.pages[e.Page], e.Offset
	if p.page == nil || p.offset%alignment != 0 || p.offset < 0 || p.end() > p.page.size {
		w.note("buffer %d is misaligned or outside any page: %+v", e.Buffer, e)
		return false
	}
	for _, other := range p.page.tenants {
		if p.offset < other.end() && other.offset < p.end() {
			w.note("%+v overlaps the %d bytes at %d", e, other.size, other.offset)
		}
	}
	w.occupy(p)
	p.page.tenants = append(p.page.tenants, p)
	return true
}

func (w *world) moved(e tarn.Event) {
	w.counts["moves"]++
	p, a := w.places[e.Buffer], w.allocation(e.Buffer)
	if a == nil || p.spilled || a.pins > 0 || p.mode != tarn.Auto || w.noRelocation {
		w.note("buffer %d moved, and must not", e.Buffer)
		return
	}
	a.leavePlace()
	if w.movesFailLate && !p.page.lazy {
		w.counts["moves that failed late"]++
		w.failMove(a)
	}
	p.leave()
	w.settle(p, e)
}

// failMove taints all of an allocation. Until the service finds that failure, it blames those that it knew of.
func (w *world) failMove(a *allocation) {
	own := &root{op: "move", cause: devicetest.ErrInjected}
	after := map[mark]mark{}
	for _, all := range a.extents() {
		marks := all.marks()
		for i, m := range marks {
			if after[m] == specified {
				roots := []*root{own}
				if m >= firstTaint {
					roots = append(roots, w.taint(m).roots...)
				}
				after[m] = w.late(roots...)
			}
			marks[i] = after[m]
		}
	}
}
