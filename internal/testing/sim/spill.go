package sim

import (
	"errors"
	"slices"

	"github.com/tarn/tarn"
)

func (w *world) isSpilled(a *allocation) bool {
	p := w.places[a.id]
	return p != nil && p.spilled
}

// isAbsent reports whether an allocation is spilled, or lies on a lazy page.
func (w *world) isAbsent(a *allocation) bool {
	p := w.places[a.id]
	return p != nil && (p.spilled || p.page != nil && p.page.lazy)
}

// spilled follows a BufferSpilled event.
func (w *world) spilled(e tarn.Event) {
	p, a := w.places[e.Buffer], w.allocation(e.Buffer)
	if a == nil || p.page == nil || a.pins > 0 || !a.spillable && !a.resized && (p.mode != tarn.Auto || w.noRelocation) {
		w.note("buffer %d was spilled, and must not be", e.Buffer)
		return
	}
	switch {
	case a.resized:
		w.counts["resizes by way of host memory"]++
	case a.spillable:
		w.counts["spills"]++
	default:
		w.counts["moves by way of host memory"]++
	}
	a.leavePlace()
	p.leave()
	p.page, p.spilled = nil, true
	w.newlySpilled = append(w.newlySpilled, a)
}

// restored follows a BufferRestored event.
func (w *world) restored(e tarn.Event) {
	p := w.places[e.Buffer]
	if !p.spilled {
		w.note("buffer %d came back, and was not spilled", e.Buffer)
		return
	}
	w.counts["restores"]++
	p.spilled = false
	w.settle(p, e)
}

// checkSpills checks what a step has left in host memory. Only a fault may leave there what was merely passing through.
func (w *world) checkSpills() {
	if w.faulted || w.movesFailLate {
		w.allowFailedRestores()
	}
	for _, a := range w.newlySpilled {
		a.mayBePassing = a.resized || w.faulted || w.capacity > 0
		switch spilled := w.budgetedSpills(); {
		case !w.isSpilled(a) || a.resized:
		case w.faulted || w.capacity > 0:
			if !a.spillable {
				w.counts["buffers that a fault left spilled"]++
			}
		case !a.spillable:
			w.failf("buffer %d is not spillable, and was left in host memory", a.id)
		case spilled > w.spillBudget:
			w.failf("%d bytes are spilled, over the budget of %d", spilled, w.spillBudget)
		}
	}
	w.newlySpilled, w.faulted = nil, false
}

// budgetedSpills returns the bytes that surely count against the spill budget. What a fault has left in host memory
// on its way through does not.
func (w *world) budgetedSpills() (bytes int64) {
	for _, a := range w.allocations {
		if !a.mayBePassing && w.isSpilled(a) {
			bytes += a.size
		}
	}
	return bytes
}

// viewWhere picks a view, and favours one whose allocation is wanted. There must be a buffer.
func (w *world) viewWhere(wanted func(*allocation) bool) view {
	v := w.view()
	for tries := 0; tries < 4 && !wanted(v.allocation); tries++ {
		v = w.view()
	}
	return v
}

func (w *world) spillStep() {
	if len(w.owners) == 0 {
		return
	}
	s, v := w.stream(), w.viewWhere(func(a *allocation) bool { return a.spillable })
	w.relocating(func() { w.spill(s, v) })
}

func (w *world) spill(s stream, v view) {
	w.tell("%s: spill %v", s.Name(), v.extent)
	a, since := v.allocation, w.disturbances
	resident := a.size > 0 && !w.isSpilled(a)
	full := resident && w.budgetedSpills()+a.size > w.spillBudget
	mayBeFull := resident && w.usage().Spilled+a.size > w.spillBudget
	err := s.Spill(v.buffer)
	switch {
	case s.recording():
		w.expect(err, tarn.ErrCapture)
	case !a.spillable:
		w.expect(err, tarn.ErrInvalid)
	case full || mayBeFull && errors.Is(err, tarn.ErrOutOfMemory):
		w.expect(err, tarn.ErrOutOfMemory)
		w.counts["spills past the spill budget"]++
	case resident && a.pins > 0:
		w.expect(err, tarn.ErrBusy)
		w.counts["spills of pinned buffers"]++
	case w.deviceRefused(err):
		w.counts["spills that the device failed"]++
	default:
		w.must(err)
		if a.size > 0 && !w.isSpilled(a) {
			w.failf("buffer %d is still resident", a.id)
		}
	}
	if err != nil && w.disturbances > since && w.capacity == 0 && !w.deviceRefused(err) {
		w.failf("a spill disturbed buffers, and then gave: %v", err)
	}
}

func (w *world) prefetchStep() {
	if len(w.owners) == 0 {
		return
	}
	s, v := w.stream(), w.viewWhere(w.isSpilled)
	w.relocating(func() {
		w.tell("%s: prefetch %v", s.Name(), v.extent)
		since, was := w.disturbances, w.isSpilled(v.allocation)
		err := s.Prefetch(v.buffer)
		switch {
		case s.recording():
			w.expect(err, tarn.ErrCapture)
		case was && w.refused(err, since, v.extent):
			w.counts["prefetches refused"]++
		default:
			w.must(err)
		}
		if w.isSpilled(v.allocation) != (was && err != nil) {
			w.failf("buffer %d was spilled: %t, and is spilled: %t, after: %v", v.id, was, w.isSpilled(v.allocation), err)
		}
	})
}

// allocationsOf lists each once.
func allocationsOf(extents []extent) (all []*allocation) {
	for _, e := range extents {
		if !slices.Contains(all, e.allocation) {
			all = append(all, e.allocation)
		}
	}
	return all
}
