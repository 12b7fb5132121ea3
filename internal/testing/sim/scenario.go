package sim

import "github.com/tarn/tarn"

// These steps set up hazards that chance alone would seldom reach.

// temporaryStep reuses memory whose earlier owner's work has yet to run, or to fail.
func (w *world) temporaryStep() {
	s, size := w.stream(), pick[int64](w.dice, 64, 1001)
	first := w.alloc(s, request{size: size})
	if first == nil {
		return
	}
	w.fill(s, w.viewOf(first, first.reach[0]), pick(w.dice, w.Uint32(), doomedPattern))
	w.release(first)
	if len(w.owners) >= w.maxOwners {
		w.releaseStep()
	}
	if second := w.alloc(s, request{size: size}); second != nil && w.oneIn(2) && !w.patient {
		w.read(w.auditor, w.viewOf(second, second.reach[0]))
	}
}

// handoverStep has one stream write memory on which another still has work for its earlier owner. The writer's flush
// lets it overtake that work, unless it needs it.
func (w *world) handoverStep() {
	s, writer, size := w.stream(), w.stream(), pick[int64](w.dice, 64, 1001)
	if s.recording() || writer.recording() {
		return
	}
	if len(w.owners) >= w.maxOwners {
		w.releaseStep()
	}
	first := w.alloc(s, request{size: size})
	if first == nil {
		return
	}
	w.fill(s, w.viewOf(first, first.reach[0]), w.Uint32())
	w.release(first)
	second := w.alloc(s, request{size: size})
	if second == nil {
		return
	}
	w.initialize(writer, second)
	w.must(writer.Flush())
	w.drain()
	w.read(w.auditor, w.viewOf(second, second.reach[0]))
	w.counts["handovers"]++
}

// compactionStep leaves a new stream's pages sparse, and cleans up while the writes of what is left in them are held.
// They have a low priority, so a move overtakes them unless it needs them.
func (w *world) compactionStep() {
	if w.scale != sparse {
		return
	}
	s := w.openStreamAt(tarn.PriorityLow)
	w.must(s.SetLayout(tarn.Layout{}))
	var made, kept []*owner
	for range 8 {
		if o := w.alloc(s, request{size: w.between(100*kib, 300*kib)}); o != nil {
			made = append(made, o)
		}
	}
	for _, o := range made {
		if w.oneIn(3) {
			w.initialize(s, o)
			kept = append(kept, o)
		} else {
			w.release(o)
		}
	}
	w.cleanupStep()
	for _, o := range kept {
		w.read(w.auditor, w.viewOf(o, pick(w.dice, o.reach...)))
		w.release(o)
	}
	w.closeStream(len(w.streams) - 1)
	w.counts["compactions under held writes"]++
}
