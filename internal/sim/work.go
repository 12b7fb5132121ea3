package sim

import (
	"encoding/binary"
	"errors"
	"slices"
	"strconv"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/internal/queue"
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

func (c *command) taint(m mark) {
	for _, out := range c.outputs {
		out.set(m)
	}
}

// refusal reports whether err is the backend's refusal of memory that an operation needed.
func (w *world) refusal(err error) bool {
	return errors.Is(err, devicetest.ErrInjected) || w.capacity > 0 && errors.Is(err, tarn.ErrOutOfMemory)
}

// perhapsFaulty runs call, sometimes with a fault, and returns the root if the device failed one of its copies.
func (w *world) perhapsFaulty(op, stream string, call func()) *root {
	if !w.oneIn(w.faultEvery) {
		call()
		return nil
	}
	fault := pick(w.dice, devicetest.FailedCopy, devicetest.FailedCopy, devicetest.FailedMap, devicetest.RefusedCreate)
	if !w.inject(fault, call) {
		return nil
	}
	if w.counts["faults: "+fault.String()]++; fault != devicetest.FailedCopy {
		return nil
	}
	return &root{op: op, stream: stream, cause: devicetest.ErrInjected}
}

// issue makes a command's call, and follows it in the model.
func (w *world) issue(s stream, c *command, call func() error) {
	var err error
	polls := w.device.polls
	own := w.perhapsFaulty(c.name, s.Name(), func() {
		w.tell("%s: %s from %v to %v, dry %t, want %v", s.Name(), c.name, c.inputs, c.outputs, w.dry(s), c.rejection)
		err = call()
	})
	// Entering a full queue polls once, and so does filling a batch.
	if w.device.polls > polls+2 {
		w.counts["blocked steps"]++
	}
	if !w.refusal(err) {
		w.expect(err, c.rejection)
	}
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
		if own := w.perhapsFaulty("write", s.Name(), func() { w.write(s, v, data) }); own != nil {
			firstChunk := min(int64(len(data)), queue.ChunkSize-v.start%4)
			v.cut(0, firstChunk).set(w.late(own))
		}
	}
}

func (w *world) write(s stream, v view, data []byte) {
	e := v.cut(0, int64(len(data)))
	w.tell("%s: write %v", s.Name(), e)
	if err := s.Write(v.buffer, data); w.refusal(err) {
		e.set(w.rejected(&root{op: "write", stream: s.Name(), cause: err}))
	} else {
		w.must(err)
		e.write(data)
	}
	clear(data) // the caller may reuse it at once
	if e.len > queue.ChunkSize {
		w.counts["writes of several chunks"]++
	} else if e.len > queue.SmallWrite {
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
		if src = w.narrow(dst, offset, dst.len-offset); w.oneIn(2) {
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
		to := dst.cut(0, src.len)
		if c.inputs, c.outputs = []extent{src.extent}, []extent{to}; to.overlaps(src.extent) {
			w.counts["overlapping copies"]++
		}
		c.apply = func(_ string, own *root) {
			copy(to.data(), src.data())
			if copy(to.marks(), src.marks()); own != nil {
				to.set(w.late(own))
			}
		}
	}
	w.issue(s, c, func() error { return s.Copy(dst.buffer, src.buffer) })
}

func (w *world) fillOf(e extent, pattern uint32) *command {
	return &command{name: "fill", outputs: []extent{e}, apply: func(stream string, _ *root) {
		if e.fill(pattern); pattern == doomedPattern {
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
	w.issue(s, w.fillOf(v.extent, pattern), func() error { return s.Fill32(v.buffer, pattern) })
}

func (w *world) flushStep() {
	s := w.stream()
	w.tell("%s: flush", s.Name())
	w.must(s.Flush())
}

// floodStep submits more batches than the queue takes.
func (w *world) floodStep() {
	if w.scale != tiny || w.scrutiny == everything {
		return
	}
	for range 40 {
		w.launchStep()
		w.flushStep()
	}
}

// apart picks a view of at most limit bytes that overlaps none of the others.
func (w *world) apart(limit int64, others ...view) view {
	v := w.view()
	if slices.ContainsFunc(others, func(other view) bool { return v.overlaps(other.extent) }) {
		limit = 0
	}
	if v.len > limit {
		return w.narrow(v, 0, limit)
	}
	return v
}

const maxArg = 8 * kib

func (w *world) launchOf(name string) *command {
	return &command{name: "kernel " + strconv.Quote(name), kernel: w.kernels[name]}
}

func (w *world) stamp(s stream) {
	c, dst, x := w.launchOf(stampKernel), w.apart(maxArg), uint32(w.IntN(5))
	c.outputs = []extent{dst.extent}
	c.apply = func(_ string, own *root) {
		if own != nil {
			c.taint(w.late(own))
		} else if x > 0 {
			stamp(x, dst.data())
			dst.set(specified)
		}
	}
	w.issue(s, c, func() error { return s.Launch(c.kernel.Kernel, tarn.Grid{X: x}, tarn.Out(dst.buffer)) })
}

// launch is a call of a mix kernel.
type launch struct {
	*command
	mixing
	a, b, dst, extra view
	indirect         *view
	x                uint32
	// cause is why the device will fail it.
	cause error
}

func (w *world) launchStep() {
	if len(w.owners) == 0 {
		return
	}
	s := w.stream()
	if w.oneIn(6) {
		w.stamp(s)
		return
	}
	l := &launch{dst: w.apart(maxArg), x: 1 + uint32(w.IntN(3))}
	l.extra = w.apart(pick[int64](w.dice, 0, 0, maxArg), l.dst)
	l.a, l.b = w.apart(maxArg, l.dst, l.extra), w.apart(pick[int64](w.dice, 0, 20, maxArg), l.dst, l.extra)
	l.mixing = mixing{
		A: uint32(l.a.len), B: uint32(l.b.len), Dst: uint32(l.dst.len), Extra: uint32(l.extra.len),
		Salt: w.Uint32(), Keep: uint32(w.IntN(2)),
	}
	name := pick(w.dice, mixKernel, mixKernel, untypedKernel)
	if l.b.len > 0 && w.oneIn(3) {
		name = uniformKernel
		w.counts["buffers bound as uniforms"]++
	}
	l.command = w.launchOf(name)
	if !s.recording() && w.oneIn(6) {
		w.makeIndirect(s, l)
	}
	args := []tarn.Arg{{}, tarn.In(l.a.buffer), tarn.In(l.b.buffer), tarn.Out(l.dst.buffer), tarn.Out(l.extra.buffer)}
	if w.oneIn(w.faultEvery) {
		w.spoil(l, args)
	}
	args[0] = tarn.Uniform(l.mixing)
	l.inputs, l.outputs = []extent{l.a.extent, l.b.extent}, []extent{l.dst.extent, l.extra.extent}
	if l.rejection == tarn.ErrReleased { //nolint:errorlint // this is the model's own value
		l.inputs = l.inputs[1:]
	}
	if l.Keep == 1 {
		args[3], l.inputs, l.updates = tarn.InOut(l.dst.buffer), append(l.inputs, l.dst.extent), 1
	}
	if l.dst.len > 0 && l.dst.start%32 != 0 {
		w.counts["misaligned outputs"]++
	}
	l.apply = func(stream string, own *root) { w.applyLaunch(l, stream, own) }
	if l.indirect == nil {
		w.issue(s, l.command, func() error { return s.Launch(l.kernel.Kernel, tarn.Grid{X: l.x}, args...) })
		return
	}
	l.inputs = append(l.inputs, l.indirect.extent)
	w.issue(s, l.command, func() error { return s.LaunchIndirect(l.kernel.Kernel, l.indirect.buffer, args...) })
}

func (w *world) makeIndirect(s stream, l *launch) {
	const gridSize = 12
	grid := w.apart(gridSize, l.dst, l.extra)
	if grid.len < gridSize {
		return
	}
	w.counts["indirect launches"]++
	if l.indirect = &grid; grid.tainted() {
		return
	}
	if l.Keep == 1 && l.Extra == 0 && w.oneIn(3) {
		l.x = 0
	}
	le := binary.LittleEndian
	w.write(s, grid, le.AppendUint32(le.AppendUint32(le.AppendUint32(nil, l.x), 1), 1))
}

func (w *world) spoil(l *launch, args []tarn.Arg) {
	switch how := w.IntN(8); {
	case how == 0:
		l.command = w.launchOf(brokenKernel)
		l.rejection = tarn.ErrUnsupported
	case how == 1 && len(w.stale) > 0:
		args[1], l.rejection = tarn.In(pick(w.dice, w.stale...)), tarn.ErrReleased
	case how == 2 && l.indirect == nil:
		l.x, l.rejection = 1<<20, tarn.ErrLimit
	case how <= 3:
		l.command, l.cause = w.launchOf(refusedKernel), devicetest.ErrInjected
	case how == 4:
		l.command, l.cause = w.launchOf(lateKernel), devicetest.ErrInjected
	case l.x > 0:
		l.Planted = w.unique()
		l.cause = plantedError(l.Planted)
	}
}

func (w *world) applyLaunch(l *launch, stream string, own *root) {
	if own == nil && l.cause != nil {
		own = &root{op: l.name, stream: stream, cause: l.cause}
	}
	if m := w.outcome(l.inputs, own); m != specified {
		if own == nil && w.taint(m).certainFrom > w.drains {
			w.counts["followers of a late failure"]++
		}
		l.taint(m)
	} else if l.x > 0 {
		l.mix(l.x, l.a.data(), l.b.data(), l.dst.data(), l.extra.data())
		l.mixMarks(l.a.marks(), l.b.marks(), l.dst.marks())
		l.extra.set(specified)
	}
}
