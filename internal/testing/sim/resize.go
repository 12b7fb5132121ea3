package sim

import (
	"slices"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/internal/core"
)

func (w *world) resizeStep() {
	if len(w.owners) == 0 {
		return
	}
	s, o := w.stream(), pick(w.dice, w.owners...)
	if w.oneIn(20) && o.owners == 1 && o.buffer.Size() == o.size && !s.recording() {
		_, errView := s.Resize(w.narrow(w.viewOf(o, o.reach[0]), 0, o.reach[0].len).buffer, 1)
		w.expect(errView, tarn.ErrInvalid)
		_, errNegative := s.Resize(o.buffer, -1)
		w.expect(errNegative, tarn.ErrInvalid)
		_, errHuge := s.Resize(o.buffer, maxBuffer+1)
		w.expect(errHuge, tarn.ErrTooBig)
	}
	size := pick(w.dice, w.size(w.dice), w.size(w.dice), w.between(0, o.size), o.size, o.size+w.between(1, o.size/4+300))
	var resized *owner
	w.relocating(func() { resized = w.resize(s, o, min(size, maxBuffer)) })
	if resized != nil && !s.recording() && w.oneIn(3) {
		w.read(w.auditor, w.viewOf(resized, pick(w.dice, resized.reach...)))
	}
}

// resize returns the new owner, or nil if the service refuses for a good reason.
func (w *world) resize(s stream, o *owner, size int64) *owner {
	w.tell("%s: resize #%d from %d to %d, dry %t", s.Name(), o.id, o.size, size, w.dry(s))
	old, was, d := o.allocation, *w.places[o.id], w.demandFor(size)
	d.resizes = true
	// A pin, a graph or a capture keeps the old buffer beside the new one.
	if old.holds == old.owners {
		d.replaced = old
	}
	w.asker, old.resized = "", true
	b, err := s.Resize(o.buffer, size)
	old.resized = err == nil
	switch {
	case s.recording():
		w.expect(err, tarn.ErrCapture)
		return nil
	case o.owners > 1 || o.buffer.Size() != o.size:
		w.expect(err, tarn.ErrInvalid)
		return nil
	case err != nil:
		w.bury()
		if w.atLimit(s, size, old, err) {
			return nil
		}
		if was.spilled {
			d.since = w.disturbances // a buffer that a fault had left spilled is brought back all the same
		}
		w.checkResizeRefusal(d, was.spilled, err)
		// One fault cannot fail both the resize and the way back.
		if !was.spilled && !old.spillable && w.isSpilled(old) && w.guaranteed() && !w.movesFailLate {
			w.failf("a resize that failed left buffer %d in host memory: %v", old.id, err)
		}
		return nil
	}
	a := w.allocation(core.AllocationOf(core.Buffer(b)).ID)
	now := w.places[a.id]
	if a.id != w.newest || now.size != size || b.Size() != size || now.spilled || now.mode != was.mode && !w.madeDedicated(s, now) {
		w.failf("%+v was resized to %d bytes as %+v", was, size, now)
	}
	w.countResize(&was, now)
	a.spillable = old.spillable
	old.leavePlace()
	a.written = old.written && size > 0
	a.inherit(old, w.scale != sparse)
	w.expectZeros(a, old.size)
	resized := w.own(&owner{allocation: a, buffer: b, reach: a.extents()})
	w.disown(o)
	return resized
}

func (w *world) checkResizeRefusal(d demand, wasSpilled bool, err error) {
	w.counts["resizes refused"]++
	if !wasSpilled {
		w.checkRefusal(d, err)
	} else if !w.deviceRefused(err) && !w.otherPools {
		w.expect(err, tarn.ErrOutOfMemory)
		w.checkOutOfMemory(d, err)
	}
}

func (w *world) countResize(was, now *place) {
	switch {
	case was.size == 0 || now.size == 0:
		w.counts["resizes from or to 0 bytes"]++
	case was.spilled:
		w.counts["resizes of spilled buffers"]++
	case was.page != now.page || was.offset != now.offset:
		w.counts["resizes by a copy"]++
	case now.end() > was.end():
		w.counts["buffers grown in place"]++
	case now.end() < was.end():
		w.counts["buffers shrunk in place"]++
	}
}

// inherit gives an allocation the contents of the one that it replaces. Unless it is modelled whole, it has the old
// one's samples as far as they reach, and one at the end of what it has gained.
func (a *allocation) inherit(old *allocation, whole bool) {
	const maxSamples = 4
	a.samples = nil
	add := func(offset, size int64) {
		a.samples = append(a.samples, &sample{offset, make([]byte, size), slices.Repeat([]mark{unspecified}, int(size))})
	}
	if whole {
		add(0, a.size)
	}
	for _, s := range old.samples {
		if size := min(int64(len(s.data)), a.size-s.offset); !whole && size > 0 {
			add(s.offset, size)
		}
	}
	if start := max(old.size, a.size-sampleSize); !whole && start < a.size && len(a.samples) < maxSamples {
		add(start, a.size-start)
	}
	if a.samples == nil {
		add(0, 0)
	}
	for _, to := range a.samples {
		for _, from := range old.samples {
			if at := from.offset - to.offset; at >= 0 && at < int64(len(to.data)) {
				copy(to.data[at:], from.data)
				copy(to.marks[at:], from.marks)
			}
		}
	}
}
