package sim

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/errorgraph"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/staging"
)

func ended() context.Context {
	ctx, cancel := context.WithCancel(background)
	cancel()
	return ctx
}

func isTaint(err error) bool {
	var taint *tarn.TaintError
	return errors.As(err, &taint)
}

func (w *world) checkStep() {
	w.checkBackend()
	if len(w.allocations) != len(w.places) {
		w.failf("%d buffers are alive, want %d", len(w.places), len(w.allocations))
	}
	for _, a := range w.allocations {
		if w.places[a.id] == nil {
			w.failf("buffer %d ended while something holds it", a.id)
		}
	}
	w.checkSpills()
	w.checkAccounts()
	if w.scrutiny == eventsOnly {
		return
	}
	got, err := w.service.Usage()
	w.must(err)
	if got != w.usage() {
		w.failf("the usage is %+v, want %+v", got, w.usage())
	}
	if w.scrutiny == everything {
		w.checkContents()
	}
}

// checkBackend also stops the run for a problem that an event showed.
func (w *world) checkBackend() {
	if violations := w.faulty.Violations(); len(violations) > 0 || w.problem != "" {
		w.failf("the backend's contract was broken: %q", violations)
	}
}

func (w *world) usage() tarn.Usage {
	u := tarn.Usage{Buffers: int64(len(w.allocations)), Reserved: w.reserved}
	for _, a := range w.allocations {
		u.Live += a.size
		if w.isSpilled(a) {
			u.Spilled += a.size
		} else {
			u.Padding += core.AlignUp(a.size, alignment) - a.size
		}
		if a.pins > 0 {
			u.Pinned += a.size
		}
	}
	return u
}

// drain waits for all streams' work so far. Each Flush polls once, and leaves the device idle only if nothing is held.
func (w *world) drain() {
	for more := true; more; more = !w.device.idle() {
		w.must(w.auditor.Flush())
	}
	w.drains++
	w.closedUnflushed = false
}

// submitAll leaves no work held.
func (w *world) submitAll() {
	if w.closedUnflushed {
		w.drain()
	}
	w.must(w.auditor.Flush())
	for _, s := range w.streams {
		w.must(s.Flush())
	}
}

// checkContents checks every byte that an owner reaches. It reads each stretch of clean bytes, and has the service
// account for each stretch of tainted ones from its first byte to its last.
func (w *world) checkContents() {
	w.tell("check all contents")
	w.drain()
	for _, o := range w.owners {
		// Reading would give a lazy page its buffer and bring a spilled one back, and so leave none for other operations
		// to meet.
		absent := w.isAbsent(o.allocation)
		for _, e := range o.reach {
			for e.len > 0 {
				marks := e.marks()
				tainted := marks[0] >= firstTaint
				n := int64(slices.IndexFunc(marks, func(m mark) bool { return m >= firstTaint != tainted }))
				if n < 0 {
					n = e.len
				}
				v := w.viewOf(o, e.cut(0, n))
				switch {
				case tainted:
					n = w.leadingTaint(v)
				case absent && w.drains%8 != 0:
					w.must(w.auditor.Sync(background, v.buffer))
				default:
					w.read(w.auditor, v)
				}
				e = e.cut(n, e.len-n)
			}
		}
	}
}

// leadingTaint returns how many bytes the failure at the start of v taints.
func (w *world) leadingTaint(v view) int64 {
	first := w.checkTaints(w.auditor.ReadInto(background, make([]byte, v.len), v.buffer), v.extent)[0]
	if first.Start != v.start {
		w.failContentsf("%v is tainted only from byte %d", v.extent, first.Start)
	}
	return first.End - first.Start
}

func (w *world) readStep() {
	if len(w.owners) == 0 {
		return
	}
	s, v := w.stream(), w.view()
	switch {
	case s.recording():
		_, err := s.Read(background, v.buffer)
		w.expect(err, tarn.ErrCapture)
	case w.oneIn(20):
		_, err := s.Read(ended(), v.buffer)
		w.expect(err, context.Canceled)
	default:
		w.perhapsFaulty("read", s.Name(), []extent{v.extent}, func() { w.read(s.Stream, v) })
	}
}

func (w *world) read(s *tarn.Stream, v view) {
	w.tell("%s: read %v", s.Name(), v.extent)
	injected := w.faulty.Stats().Injected
	got, err := s.Read(background, v.buffer)
	switch {
	case w.deviceRefused(err) && !isTaint(err) && (w.capacity > 0 || w.faulty.Stats().Injected > injected):
		w.counts["reads that the device failed"]++
	case v.tainted():
		w.checkTaints(err, v.extent)
	case err != nil:
		w.failContentsf("%v has no taint, and reading it gave: %v", v.extent, err)
	default:
		w.checkBytes(v.extent, got)
		if v.len > 0 && w.isSpilled(v.allocation) {
			w.counts["reads from host memory"]++
		}
		if v.len > staging.ChunkSize {
			w.counts["reads of several chunks"]++
		}
	}
}

func (w *world) checkBytes(e extent, got []byte) {
	want, marks := e.data(), e.marks()
	if len(got) != len(want) {
		w.failf("%v has %d bytes", e, len(got))
	}
	for i := range want {
		if got[i] != want[i] && marks[i] == specified {
			w.failContentsf("byte %d of %v is %#x, want %#x", i, e, got[i], want[i])
		}
	}
	w.counts["right reads"]++
}

func (w *world) syncStep() {
	s := w.stream()
	var buffers []tarn.Buffer
	var extents []extent
	for range min(w.IntN(3), len(w.owners)) {
		v := w.view()
		buffers, extents = append(buffers, v.buffer), append(extents, v.extent)
	}
	w.tell("%s: sync %v", s.Name(), extents)
	switch err := s.Sync(background, buffers...); {
	case s.recording():
		w.expect(err, tarn.ErrCapture)
	case slices.ContainsFunc(extents, extent.tainted):
		w.checkTaints(err, extents...)
	default:
		w.must(err)
	}
}

// checkTaints checks that err reports failures, each on bytes of the extents that the model blames on it.
func (w *world) checkTaints(err error, extents ...extent) []errorgraph.Failure {
	var taint *tarn.TaintError
	if !errors.As(err, &taint) {
		w.failContentsf("%v is tainted, and the error is %v", extents, err)
	}
	for _, f := range taint.Failures {
		if !slices.ContainsFunc(extents, func(e extent) bool { return w.explains(e, f) }) {
			w.failContentsf("the model has no such taint in %v: %v", extents, &tarn.TaintError{Failures: []errorgraph.Failure{f}})
		}
		if len(f.Chain) > 0 {
			w.counts["errors with a chain"]++
		}
	}
	w.counts["right errors"]++
	return taint.Failures
}

func (w *world) explains(e extent, f errorgraph.Failure) bool {
	if f.Buffer != "buffer "+strconv.FormatUint(e.id, 10) || f.Start < e.start || f.End <= f.Start || f.End > e.start+e.len {
		return false
	}
	var certain []*root
	for _, m := range slices.Compact(slices.Clone(e.cut(f.Start-e.start, f.End-f.Start).marks())) {
		if m < firstTaint {
			return false
		}
		roots := w.taint(m).roots
		if !slices.ContainsFunc(roots, func(r *root) bool { return r.matches(f) }) {
			return false
		}
		if len(roots) == 1 {
			certain = append(certain, roots[0])
		}
	}
	for _, r := range certain {
		r.id = f.ID
	}
	return true
}

func (r *root) matches(f errorgraph.Failure) bool {
	return (r.id == 0 || r.id == f.ID) && r.op == f.Op && (r.stream == "" || r.stream == f.Stream) && errors.Is(f.Cause, r.cause)
}
