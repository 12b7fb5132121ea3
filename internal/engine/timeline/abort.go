package timeline

import "github.com/tarn/tarn/internal/core"

// Abort drops the stream's launches, copies, fills and writes that are in no batch yet, as if each had failed with a
// cause. Its reads stay, and learn of that like any others.
func (t *Timeline) Abort(s *Stream, cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.shared.Err() != nil {
		return
	}
	for e := s.held; e != nil; e = e.next {
		if e.runs && e.read == nil && !e.zeroes {
			t.fail(e, cause)
		}
	}
	t.flush()
	// A caller that waits for room in the stream's queue is about to be rejected.
	t.waiters.remove(func(w *Waiter) bool {
		full := w.patient && w.until == finished && !w.mark.finished() && w.mark.entry.stream == s
		if full {
			w.signal <- struct{}{}
		}
		return full
	})
}

// ClearTaint is the step that forgets the failures now known in the range that op writes. Those that are still to be
// found in earlier work will taint it again.
func (t *Timeline) ClearTaint(s *Stream, op *core.Op, w *Waiter) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.accept(s, op.Accesses, w); err != nil || !mayBeTainted(op) {
		return err
	}
	t.follow(s, op)
	if t.unfinished == 0 {
		return nil
	}
	t.updateIndex()
	for _, m := range t.index.marks[op.Accesses[0].Allocation.ID] {
		if !m.finished() && m.entry.void {
			m.entry.uncovered = true
		}
	}
	return nil
}
