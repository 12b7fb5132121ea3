package sim

import (
	"errors"
	"slices"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/internal/engine/staging"
)

var errAborted = errors.New("aborted on purpose")

// queued is an operation that the model follows only once it knows whether an abort has dropped it.
type queued struct {
	*command
	stream string
	output view
	// is recognizes its command on the device. It is nil for a copy on another stream, which is never dropped.
	is func(device.Command) bool
}

// residentView picks a view that no operation has to make room for.
func (w *world) residentView(others ...view) (view, bool) {
	v := w.apart(min(maxArg, staging.SmallWrite), others...)
	p := w.places[v.id].page
	return v, v.len > 0 && p != nil && !p.lazy
}

// abortStep queues work, with copies of its results on another stream, and then aborts it or closes its account. Just
// the operations whose commands the device has not seen must be dropped.
func (w *world) abortStep() {
	s, follower := w.stream(), w.stream()
	if len(w.owners) == 0 || s.recording() || w.dry(s) || w.capacity > 0 {
		return
	}
	a := w.accountOf[s.Name()]
	closes := a != nil && w.oneIn(6)
	follows := w.oneIn(2) && follower.Name() != s.Name() && !follower.recording() && !w.dry(follower) &&
		(!closes || w.accountOf[follower.Name()] != a)
	w.drain()
	var seen []device.Command
	w.device.sees = func(c device.Command) { seen = append(seen, c) }
	work := w.queueWork(s, follower, follows)
	w.device.sees = nil
	// Those that follow the last one that the device has seen were still held.
	firstDropped := slices.IndexFunc(work, func(q queued) bool {
		if q.is == nil {
			return false
		}
		at := slices.IndexFunc(seen, q.is)
		seen = seen[at+1:]
		return at < 0
	})
	if firstDropped < 0 {
		firstDropped = len(work)
	}
	if closes {
		w.closeAccount(a, func() { w.followAbort(work, firstDropped, tarn.ErrClosed) })
		return
	}
	w.tell("%s: abort from operation %d on", s.Name(), firstDropped)
	w.must(s.Abort(errAborted))
	undo := w.followAbort(work, firstDropped, errAborted)
	dropped := work[firstDropped:]
	for _, q := range dropped {
		w.read(w.auditor, q.output)
	}
	if follows {
		return
	}
	w.drain()
	undo()
	for _, q := range dropped {
		w.counts["old bytes kept by an abort"]++
		w.clearTaint(w.auditor, q.output)
	}
	for _, q := range dropped {
		w.read(w.auditor, q.output)
	}
}

func (w *world) queueWork(s, follower stream, follows bool) (work []queued) {
	for range w.between(1, 12) {
		v, ok := w.residentView()
		if !ok {
			continue
		}
		work = append(work, w.queueOne(s, v))
		if dst, ok := w.residentView(v); ok && follows && w.oneIn(2) {
			size := min(dst.len, v.len)
			dst, src := w.narrow(dst, 0, size), w.narrow(v, 0, size)
			w.tell("%s: copy from %v to %v", follower.Name(), src.extent, dst.extent)
			w.must(follower.Copy(dst.buffer, src.buffer))
			work = append(work, queued{command: w.copyOf(dst.extent, src.extent), stream: follower.Name(), output: dst})
		}
		// Another stream's flush leaves it to the scheduler how much of this one's work goes to the device.
		if w.oneIn(5) {
			w.must(pick(w.dice, s.Stream, follower.Stream, w.auditor).Flush())
		}
	}
	return work
}

func (w *world) queueOne(s stream, v view) queued {
	q := queued{stream: s.Name(), output: v}
	switch w.IntN(3) {
	case 0:
		pattern := pick(w.dice, w.Uint32()|1, w.Uint32()|1, doomedPattern)
		q.command = w.fillOf(v.extent, pattern)
		q.is = func(c device.Command) bool { return c.Op == device.Fill && c.Pattern == pattern }
		w.must(s.Fill32(v.buffer, pattern))
	case 1:
		data := w.bytes(v.len)
		q.command = &command{name: "write", outputs: []extent{v.extent}, apply: func(string, *root) { v.write(data) }}
		q.is = func(c device.Command) bool { return c.Op == device.Copy && w.device.uploads[c.Src.Buffer] }
		w.must(s.Write(v.buffer, data))
	default:
		q.command = w.stampOf(v.extent, 1)
		q.is = func(c device.Command) bool { return c.Op == device.Launch }
		w.must(s.Launch(q.kernel.Kernel, tarn.Grid{X: 1}, tarn.Out(v.buffer)))
	}
	w.tell("%s: %s to %v", s.Name(), q.name, v.extent)
	return q
}

// followAbort returns a function that gives the outputs of what was dropped their marks from before.
func (w *world) followAbort(work []queued, firstDropped int, cause error) (undo func()) {
	var before [][]mark
	for i, q := range work {
		before = append(before, slices.Clone(q.output.marks()))
		if i < firstDropped || q.is == nil {
			q.apply(q.stream, nil)
			continue
		}
		w.counts["operations dropped by an abort"]++
		q.taint(w.rejected(&root{op: q.name, stream: q.stream, cause: cause}))
	}
	if firstDropped > 0 && firstDropped < len(work) {
		w.counts["aborts of work that had partly reached the device"]++
	}
	return func() {
		for i := len(work) - 1; i >= firstDropped; i-- {
			copy(work[i].output.marks(), before[i])
		}
	}
}

// clearTaint needs every failure to have been found.
func (w *world) clearTaint(s *tarn.Stream, v view) {
	w.tell("%s: clear the taints of %v", s.Name(), v.extent)
	w.must(s.ClearTaint(v.buffer))
	marks := v.marks()
	for i, m := range marks {
		if m >= firstTaint {
			marks[i] = unspecified
		}
	}
}

func (w *world) clearTaintStep() {
	if len(w.owners) == 0 {
		return
	}
	s, v := w.stream(), w.viewWhere(func(a *allocation) bool { return slices.ContainsFunc(a.extents(), extent.tainted) })
	if s.recording() {
		w.expect(s.ClearTaint(v.buffer), tarn.ErrCapture)
		return
	}
	w.drain()
	if v.tainted() {
		w.counts["taints cleared"]++
	}
	w.clearTaint(s.Stream, v)
	if v, ok := w.residentView(); ok && !w.dry(s) && w.capacity == 0 && w.oneIn(2) {
		w.clearTooSoon(s, v)
	}
}

// clearTooSoon clears the taint of an aborted fill while the device has yet to fail the fill before it.
func (w *world) clearTooSoon(s stream, v view) {
	w.tell("%s: fail a fill of %v late, abort another, and clear its taint", s.Name(), v.extent)
	const forever = 1 << 30
	w.device.stalled = forever
	w.must(errors.Join(s.Fill32(v.buffer, doomedPattern), s.Flush(), s.Fill32(v.buffer, 1), s.Abort(errAborted), s.ClearTaint(v.buffer)))
	w.device.stalled = 0
	v.set(w.late(&root{op: "fill", stream: s.Name(), cause: devicetest.ErrInjected}))
	w.read(w.auditor, v)
	w.counts["taints cleared before an earlier failure was found"]++
}
