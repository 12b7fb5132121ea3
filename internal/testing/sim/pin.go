package sim

import (
	"slices"

	"github.com/tarn/tarn"
)

type pin struct {
	*tarn.Pin
	extent
	stream string
	writes bool
}

func (w *world) pinStep() {
	if n := len(w.pins); n > 0 && (n == 3 || w.oneIn(2)) {
		w.unpin(w.IntN(n))
		return
	}
	if len(w.owners) == 0 {
		return
	}
	s, v, which := w.stream(), w.view(), w.IntN(3)
	reads, writes := which != 1, which != 0
	w.tell("%s: pin %v, reads %t, writes %t", s.Name(), v.extent, reads, writes)
	since := w.disturbances
	p, err := s.Pin([]func(tarn.Buffer) tarn.Arg{tarn.In, tarn.Out, tarn.InOut}[which](v.buffer))
	switch {
	case s.recording():
		w.expect(err, tarn.ErrCapture)
		return
	case w.refused(err, since, v.extent):
		return
	case err != nil && reads:
		w.checkTaints(err, v.extent)
		return
	}
	w.must(err)
	w.counts["pins"]++
	v.holds++
	v.pins++
	w.pins = append(w.pins, &pin{p, v.extent, s.Name(), writes})
	if reads && v.tainted() {
		w.pinnedTaint(v.extent, writes)
		return
	}
	w.must(s.Sync(background, v.buffer))
	there := w.memory.Bytes(p.Range.Buffer)[p.Range.Offset:][:p.Range.Size]
	if reads {
		w.checkBytes(v.extent, there)
	}
	if writes {
		copy(there, w.bytes(v.len))
		v.write(there)
	}
}

// pinnedTaint follows a pin that was granted before the failure in its input was found.
func (w *world) pinnedTaint(e extent, writes bool) {
	for _, m := range e.marks() {
		if m >= firstTaint && w.taint(m).certainFrom <= w.drains {
			w.failf("%v was pinned with a taint that the service knows", e)
		}
	}
	if writes {
		e.set(w.outcome([]extent{e}, nil))
	}
}

func (w *world) unpin(at int) {
	p := w.pins[at]
	w.tell("unpin %v", p.extent)
	w.must(p.Unpin())
	w.forgetPin(at)
}

// forgetPin follows the end of a pin.
func (w *world) forgetPin(at int) {
	p := w.pins[at]
	w.expect(p.Unpin(), tarn.ErrReleased)
	p.holds--
	p.pins--
	w.pins = slices.Delete(w.pins, at, at+1)
	w.bury()
}
