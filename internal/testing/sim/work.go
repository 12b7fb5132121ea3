package sim

import (
	"slices"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/internal/engine/staging"
)

// command is the model of a launch, copy or fill.
type command struct {
	name            string
	inputs, outputs []extent
	// updates counts the inputs, at the end, that are outputs too.
	updates int
	kernel  *kernel
	// rejection is the error that the call must return.
	rejection error
	// apply does the command's work. own is not nil if the device fails it.
	apply func(stream string, own *root)
}

func (c *command) named() []extent { return slices.Concat(c.inputs, c.outputs) }

func (c *command) taint(m mark) {
	for _, out := range c.outputs {
		out.set(m)
	}
}

// issue makes a command's call, and follows it in the model.
func (w *world) issue(s stream, c *command, call func() error) {
	var err error
	own := w.perhapsFaulty(c.name, s.Name(), c.named(), func() {
		w.tell("%s: %s from %v to %v, dry %t, want %v", s.Name(), c.name, c.inputs, c.outputs, w.dry(s), c.rejection)
		since := w.disturbances
		if err = call(); !w.refused(err, since, c.named()...) {
			w.expect(err, c.rejection)
		}
	})
	switch {
	case s.recording():
		s.capture.record(c, err)
	case w.dry(s):
		w.counts["commands dropped by a dry run"]++
	case err != nil:
		w.counts["rejections"]++
		c.taint(w.rejected(&root{op: c.name, stream: s.Name(), cause: err}))
	default:
		c.apply(s.Name(), own)
	}
}

func (w *world) writeStep() {
	if len(w.owners) == 0 {
		return
	}
	s, v := w.stream(), w.view()
	switch {
	case s.recording():
		w.expect(s.Write(v.buffer, w.bytes(v.len)), tarn.ErrCapture)
	case w.oneIn(30):
		w.expect(s.Write(v.buffer, w.bytes(v.len+1)), tarn.ErrRange)
	default:
		data := w.bytes(pick(w.dice, v.len, v.len, w.between(0, v.len)))
		if own := w.perhapsFaulty("write", s.Name(), []extent{v.extent}, func() { w.write(s, v, data) }); own != nil {
			firstChunk := min(int64(len(data)), staging.ChunkSize-v.start%4)
			v.cut(0, firstChunk).set(w.late(own))
		}
	}
}

func (w *world) write(s stream, v view, data []byte) {
	e := v.cut(0, int64(len(data)))
	w.tell("%s: write %v", s.Name(), e)
	since := w.disturbances
	if err := s.Write(v.buffer, data); w.refused(err, since, e) {
		e.set(w.rejected(&root{op: "write", stream: s.Name(), cause: err}))
	} else {
		w.must(err)
		e.write(data)
	}
	clear(data) // the caller may reuse it at once
	if e.len > staging.ChunkSize {
		w.counts["writes of several chunks"]++
	} else if e.len > staging.SmallWrite {
		w.counts["writes through staging"]++
	}
}

func (w *world) copyStep() {
	if len(w.owners) == 0 {
		return
	}
	s, dst, src := w.stream(), w.view(), w.view()
	if w.oneIn(4) {
		offset := min(w.between(0, 9), dst.len)
		src = w.narrow(dst, offset, dst.len-offset)
		if w.oneIn(2) {
			src, dst = dst, src
		}
	}
	c := &command{name: "copy", outputs: []extent{dst.extent}}
	switch spoil := w.oneIn(2 * w.faultEvery); {
	case spoil && src.len > dst.len:
		c.rejection, c.inputs = tarn.ErrRange, []extent{src.extent}
	case spoil && len(w.stale) > 0:
		c.rejection, src.buffer = tarn.ErrReleased, pick(w.dice, w.stale...)
	default:
		src = w.narrow(src, 0, min(src.len, dst.len))
		c = w.copyOf(dst.cut(0, src.len), src.extent)
	}
	w.issue(s, c, func() error { return s.Copy(dst.buffer, src.buffer) })
}

func (w *world) copyOf(to, from extent) *command {
	if to.overlaps(from) {
		w.counts["overlapping copies"]++
	}
	return &command{name: "copy", inputs: []extent{from}, outputs: []extent{to}, apply: func(_ string, own *root) {
		copy(to.data(), from.data())
		copy(to.marks(), from.marks())
		to.written = to.written || to.len > 0
		if own != nil {
			to.set(w.late(own))
		}
	}}
}

// overwriteStep has one stream write what another has yet to copy. The writer's flush lets it overtake the copy,
// unless it needs it.
func (w *world) overwriteStep() {
	s, writer := w.stream(), w.stream()
	if len(w.owners) == 0 || s.recording() || w.dry(s) || writer.recording() {
		return
	}
	dst := w.apart(maxArg)
	src := w.apart(dst.len, dst)
	dst = w.narrow(dst, 0, src.len)
	w.issue(s, w.copyOf(dst.extent, src.extent), func() error { return s.Copy(dst.buffer, src.buffer) })
	w.write(writer, src, w.bytes(src.len))
	w.must(writer.Flush())
	w.read(w.auditor, dst)
	w.counts["sources overwritten under a copy"]++
}

func (w *world) fillOf(e extent, pattern uint32) *command {
	return &command{name: "fill", outputs: []extent{e}, apply: func(stream string, _ *root) {
		e.fill(pattern)
		if pattern == doomedPattern {
			e.set(w.late(&root{op: "fill", stream: stream, cause: devicetest.ErrInjected}))
		}
	}}
}

func (w *world) fillStep() {
	if len(w.owners) == 0 {
		return
	}
	s, v, pattern := w.stream(), w.view(), w.Uint32()
	if w.oneIn(2 * w.faultEvery) {
		pattern = doomedPattern
	}
	w.fill(s, v, pattern)
}

func (w *world) fill(s stream, v view, pattern uint32) {
	w.issue(s, w.fillOf(v.extent, pattern), func() error { return s.Fill32(v.buffer, pattern) })
}

func (w *world) flushStep() {
	s := w.stream()
	w.tell("%s: flush", s.Name())
	w.must(s.Flush())
}

// floodStep queues more batches than a lane takes or, now and then, more operations than a stream does.
func (w *world) floodStep() {
	if w.scale != tiny || w.scrutiny == everything || len(w.owners) == 0 {
		return
	}
	if s := w.stream(); w.oneIn(8) && !s.recording() {
		w.overfill(s)
		return
	}
	flush := w.oneIn(2)
	for range 40 {
		w.launchStep()
		if flush {
			w.flushStep()
		}
	}
}

func (w *world) overfill(s stream) {
	const operations, stall = 2200, 1000
	v := w.apart(8)
	if p := w.places[v.id].page; p != nil && p.lazy && w.capacity > 0 || w.isSpilled(v.allocation) {
		return // there may be no room for it
	}
	w.tell("%s: fill %v %d times, on a stalled device", s.Name(), v.extent, operations)
	w.device.stalled = stall
	for range operations {
		w.must(s.Fill32(v.buffer, 1))
	}
	if !w.dry(s) {
		v.fill(1)
	}
	if w.device.stalled == 0 {
		w.counts["blocked steps"]++
	}
	w.device.stalled = 0
}
