package sim

import (
	"errors"
	"slices"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device/devicetest"
)

// injection is the fault that the call in hand is to meet.
type injection struct {
	fault devicetest.Fault
	// delay is how many events must pass first, so that the fault can strike halfway through making room.
	delay int
	// If onlySpills is set, no other event counts, so that the fault strikes while bytes are in host memory.
	onlySpills bool
	// awaited has the allocations that an operation must first make room for. The fault is called off once they
	// are resident, since the model could not otherwise tell whose copy had failed.
	awaited []*allocation
	// before is how often the fault had been injected when the call began.
	before int64
	armed  bool
}

// inject makes the backend fail one chance of a fault within call, and reports whether there was one.
func (w *world) inject(in injection, call func()) bool {
	w.tell("with a %v after %d events, only spills %t:", in.fault, in.delay, in.onlySpills)
	in.before, in.armed = w.faulty.Injected(in.fault), true
	copies := in.fault == devicetest.FailedCopy // these fail when submitted, so they need a batch of their own
	if copies {
		w.submitAll()
	}
	if in.delay == 0 {
		w.faulty.FailNext(in.fault, 1)
	}
	w.injection = in
	call()
	w.injection = injection{}
	if copies {
		w.submitAll()
	}
	w.faulty.FailNext(in.fault, 0)
	injected := w.faulty.Injected(in.fault) > in.before
	w.faulted = w.faulted || injected
	return injected
}

// struck reports whether the call in hand may have met a fault.
func (w *world) struck() bool {
	in := &w.injection
	return w.movesFailLate || in.armed && w.faulty.Injected(in.fault) > in.before
}

// steerInjection follows each event.
func (w *world) steerInjection(e tarn.Event) {
	in := &w.injection
	if in.delay > 0 && (!in.onlySpills || e.Kind == tarn.BufferSpilled) {
		if in.delay--; in.delay == 0 {
			w.faulty.FailNext(in.fault, 1)
		}
	}
	if in.awaited != nil && !slices.ContainsFunc(in.awaited, w.isAbsent) {
		w.faulty.FailNext(in.fault, 0)
		in.delay, in.awaited = 0, nil
	}
}

func (w *world) anyFault() injection {
	return injection{fault: pick(w.dice, devicetest.FailedCopy, devicetest.FailedCopy, devicetest.FailedMap, devicetest.RefusedCreate)}
}

// relocating runs a call whose only copies are the service's own, and sometimes makes those fail.
func (w *world) relocating(call func()) {
	switch n := w.IntN(5 + w.faultEvery); {
	case n < 4:
		in := w.anyFault()
		in.delay = pick(w.dice, 0, 0, 0, 1, 2, 3, 4)
		if w.inject(in, call) && in.fault == devicetest.FailedCopy {
			w.counts["moves called off"]++
		}
	case n == 4:
		w.tell("with copies that fail late:")
		w.submitAll()
		w.movesFailLate, w.faulted = true, true
		call()
		w.movesFailLate = false
	case w.oneIn(4):
		in := injection{fault: devicetest.RefusedCreate, delay: 1, onlySpills: true}
		if w.oneIn(2) {
			in.fault = devicetest.FailedCopy
		}
		w.inject(in, call)
	default:
		call()
	}
}

// perhapsFaulty runs an operation on some extents, sometimes with a fault. It returns the root if the device failed one
// of the operation's own copies.
func (w *world) perhapsFaulty(op, stream string, named []extent, call func()) *root {
	if !w.oneIn(w.faultEvery) {
		call()
		return nil
	}
	in := w.anyFault()
	all := allocationsOf(named)
	if slices.ContainsFunc(all, w.isSpilled) || in.fault == devicetest.FailedCopy && slices.ContainsFunc(all, w.isAbsent) {
		in.awaited, in.delay = all, w.IntN(3)
		if w.inject(in, call) {
			w.counts["faults in bringing buffers back"]++
		}
		return nil
	}
	if in.fault == devicetest.FailedCopy {
		// Making room for scratch memory has copies of its own too.
		w.device.full = func() { w.faulty.FailNext(in.fault, 0) }
		defer func() { w.device.full = nil }()
	}
	if !w.inject(in, call) {
		return nil
	}
	w.counts["faults: "+in.fault.String()]++
	if in.fault != devicetest.FailedCopy {
		return nil
	}
	return &root{op: op, stream: stream, cause: devicetest.ErrInjected}
}

// deviceRefused reports whether err is an injected fault, or the backend's refusal of memory.
func (w *world) deviceRefused(err error) bool {
	return errors.Is(err, devicetest.ErrInjected) || w.capacity > 0 && errors.Is(err, tarn.ErrOutOfMemory)
}
