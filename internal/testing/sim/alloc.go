package sim

import (
	"errors"
	"slices"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/internal/core"
)

// request is the arguments of an allocation.
type request struct {
	size                   int64
	mode                   tarn.Mode
	try, zeroed, spillable bool
}

func (w *world) anyMode() tarn.Mode {
	if w.oneIn(6) {
		return pick(w.dice, tarn.Persistent, tarn.Dedicated)
	}
	return tarn.Auto
}

func (w *world) allocStep() {
	if len(w.owners) >= w.maxOwners {
		w.releaseStep()
	}
	s := w.stream()
	r := request{size: w.size(w.dice), mode: w.anyMode(), try: w.oneIn(10), zeroed: w.oneIn(3), spillable: w.oneIn(w.spillableEvery)}
	var o *owner
	if w.scale == sparse || w.budget > 0 {
		w.relocating(func() { o = w.alloc(s, r) })
	} else {
		o = w.alloc(s, r)
	}
	if o != nil && !r.zeroed && !s.recording() && !w.oneIn(4) {
		w.initialize(s, o)
	}
}

func (w *world) initialize(s stream, o *owner) {
	for _, e := range o.reach {
		w.write(s, w.viewOf(o, e), w.bytes(e.len))
	}
}

// alloc returns nil if the service refuses for a good reason.
func (w *world) alloc(s stream, r request) *owner {
	alloc, options := s.Window(r.mode).Alloc, []tarn.AllocOption{}
	if r.try {
		alloc = s.Window(r.mode).TryAlloc
	}
	if r.zeroed {
		options = append(options, tarn.Zeroed())
	}
	if r.spillable {
		options = append(options, tarn.Spillable())
	}
	w.tell("%s: alloc %+v, dry %t", s.Name(), r, w.dry(s))
	w.newest, w.asker = 0, s.Name()
	d := w.demandFor(r.size)
	b, err := alloc(r.size, options...)
	if r.try && w.disturbances > d.since {
		w.failf("TryAlloc added a page, or moved or spilled a buffer")
	}
	if err != nil {
		if w.newest != 0 && w.places[w.newest] != nil {
			w.allocation(w.newest).spillable = r.spillable // it could not be zeroed, and a capture keeps it for reuse
		}
		w.bury()
		excused := r.try && (errors.Is(err, tarn.ErrNoRoom) || errors.Is(err, tarn.ErrBusy)) || s.recording() && errors.Is(err, tarn.ErrCapture)
		if !excused && !w.atLimit(s, r.size, nil, err) {
			w.checkRefusal(d, err)
		}
		return nil
	}
	id := core.AllocationOf(core.Buffer(b)).ID
	a, served := w.allocation(id), w.places[id]
	switch {
	case served == nil || served.size != r.size || b.Size() != r.size || served.stream != s.Name() ||
		!w.mayServe(r, served.mode) && !w.madeDedicated(s, served):
		w.failf("%+v was served as %+v", r, served)
	case id == w.newest:
		a.spillable = r.spillable
	case s.capture == nil || a.holds != 1 || a.spillable != r.spillable || !slices.Contains(s.capture.held, a):
		w.failf("buffer %d was handed out again while it is in use", id)
	default:
		w.counts["buffers reused by a capture"]++
		s.capture.hand(a)
	}
	o := w.own(&owner{allocation: a, buffer: b, reach: a.extents()})
	for _, e := range o.reach {
		e.set(unspecified)
		e.written = false
		if r.zeroed && s.recording() {
			s.capture.record(w.fillOf(e, 0), nil)
		} else if r.zeroed {
			e.fill(0)
		}
	}
	if !r.zeroed && s.capture == nil {
		w.expectZeros(a, 0)
	}
	return o
}

// madeDedicated reports whether a real call in a dry run has been kept out of the dry run's pages.
func (w *world) madeDedicated(s stream, served *place) bool {
	return s.real && len(s.endDryRuns)+len(w.endDryRuns) > 0 && served.mode == tarn.Dedicated
}

func (w *world) mayServe(r request, served tarn.Mode) bool {
	asked := r.mode
	switch {
	case r.spillable:
		return served == tarn.Auto
	case asked == tarn.Dedicated || w.persistence == tarn.PersistenceEnabled:
		return served == asked
	case w.persistence == tarn.PersistenceDisabled:
		return served == tarn.Auto
	}
	return served == tarn.Persistent || served == asked && w.persistence == tarn.PersistenceSizeMatch
}
