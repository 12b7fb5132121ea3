package sim

import (
	"encoding/binary"
	"errors"
	"slices"
	"strconv"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device/devicetest"
)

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

func (w *world) stampOf(dst extent, x uint32) *command {
	c := w.launchOf(stampKernel)
	c.outputs = []extent{dst}
	c.apply = func(_ string, own *root) {
		if own != nil {
			c.taint(w.late(own))
		} else if x > 0 {
			stamp(x, dst.data())
			dst.set(specified)
		}
	}
	return c
}

func (w *world) stamp(s stream, dst view) {
	x := uint32(w.IntN(5))
	c := w.stampOf(dst.extent, x)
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
		w.stamp(s, w.apart(maxArg))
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
	if errors.Is(l.rejection, tarn.ErrReleased) {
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
	l.indirect = &grid
	if grid.tainted() {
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
