package wgpu

import (
	"math/bits"

	"github.com/tarn/tarn/device"
)

// wgpu tracks whole buffers, so it makes a launch wait for the one before if they write to the same page, even to
// different slices. The wait takes longer than a small kernel does, and leaves most of the GPU idle.
//
// A burst is a stretch of launches that need not wait: none reads what another writes, and all their outputs are small
// and fresh. Each output goes to a spare buffer of its own, while the pages are only read. A few more launches
// then write the spares back, so that no other command can tell.

// minSaved is how many waits a burst must save to pay for its own compute pass and the writing back.
const minSaved = 16

// BurstLaunches counts the launches submitted so far that ran side by side with their neighbours, as part of a burst.
// Any goroutine may call it.
func (b *Backend) BurstLaunches() int64 { return b.burstLaunches.Load() }

// recordInBursts records commands, with the stretches that are worth it as bursts.
func (b *Backend) recordInBursts(commands []device.Command) {
	s := &b.spares
	for first := 0; first < len(commands); {
		n, waits := b.findBurst(commands[first:])
		end := first + max(n, 1)
		if n >= minSaved && b.prepareBurst(n) {
			b.recordBurst(commands[first:end], first)
		} else {
			for i := first; i < end; i++ {
				b.rec.leaveOut(i, b.record(&commands[i], i))
			}
		}
		// A launch finds its bind group in the cache only if it gets the spares that it had last time. So they are
		// counted from the last launch that had to wait, wherever batches happen to begin and end.
		s.first = s.spareOf(len(s.outputs))
		if waits {
			s.first = 0
		}
		first = end
	}
}

// findBurst returns how many of the first commands make a burst, and gives each of their outputs the next spare.
// It also says whether the burst ends at a launch that has to wait for it.
func (b *Backend) findBurst(commands []device.Command) (n int, waits bool) {
	s := &b.spares
	s.outputs, s.bounds, s.current, s.kernels = s.outputs[:0], s.bounds[:0], 0, s.kernels[:0]
	var k *kernel
	for i := range commands {
		c := &commands[i]
		if c.Op != device.Launch || len(s.outputs) == maxSpares {
			return i, false
		}
		if i == 0 || c.Kernel != commands[i-1].Kernel {
			k = b.kernels[c.Kernel]
		}
		if k == nil || !b.suitsBurst(c, k) || !s.addLaunch(c.Args, k.params) {
			return i, true
		}
		s.kernels = append(s.kernels, k)
	}
	return len(commands), false
}

// suitsBurst reports whether all the outputs of a launch can have spares.
func (b *Backend) suitsBurst(c *device.Command, k *kernel) bool {
	if c.Fresh == 0 || c.Indirect.Buffer != 0 || len(c.Args) != len(k.params) {
		return false
	}
	limits := &b.info.Limits
	for i, arg := range c.Args {
		if arg.Size <= 0 {
			return false
		}
		if k.params[i].Binding != device.ReadWriteStorage {
			continue
		}
		if c.Fresh>>i&1 == 0 || arg.Size > spareSize || arg.Offset&(limits.BindAlignment-1) != 0 {
			return false
		}
		if page, err := b.find(arg, device.Main, device.Main); err != nil || page.size > limits.MaxBinding {
			return false
		}
	}
	return true
}

func overlap(a, b device.Range) bool {
	return a.Buffer == b.Buffer && a.Offset < b.Offset+b.Size && b.Offset < a.Offset+a.Size
}

func covers(a, b device.Range) bool {
	return a.Buffer == b.Buffer && a.Offset <= b.Offset && b.Offset+b.Size <= a.Offset+a.Size
}

// addLaunch gives spares to a launch's outputs, unless there are too few or it depends on the burst so far.
func (s *spares) addLaunch(args []device.Range, params []device.Param) bool {
	outputs := s.outputs
	var replaced uint64
	for i, arg := range args {
		output := params[i].Binding == device.ReadWriteStorage
		for overlapped := s.overlappedOutputs(arg); overlapped != 0; overlapped &= overlapped - 1 {
			j := bits.TrailingZeros64(overlapped)
			if !output || !covers(arg, outputs[j]) {
				return false
			}
			replaced |= 1 << j
		}
		if !output {
			continue
		}
		// Through a spare, a kernel would not see what it wrote by another parameter.
		if len(outputs) == maxSpares || overlapsAny(arg, args[:i]) || overlapsAny(arg, args[i+1:]) {
			return false
		}
		outputs = append(outputs, arg)
	}
	// Of two outputs to one place, the later stays.
	s.current &^= replaced
	for j := len(s.outputs); j < len(outputs); j++ {
		s.current |= 1 << j
		s.extendBounds(outputs[j])
	}
	s.outputs = outputs
	return true
}

// overlappedOutputs returns the current outputs that r overlaps.
func (s *spares) overlappedOutputs(r device.Range) (overlapped uint64) {
	if !overlapsAny(r, s.bounds) {
		return 0
	}
	for rest := s.current; rest != 0; rest &= rest - 1 {
		if j := bits.TrailingZeros64(rest); overlap(r, s.outputs[j]) {
			overlapped |= 1 << j
		}
	}
	return overlapped
}

// extendBounds makes the bounds cover an output.
func (s *spares) extendBounds(output device.Range) {
	if n := len(s.bounds); n == 0 || s.bounds[n-1].Buffer != output.Buffer {
		s.bounds = append(s.bounds, output)
		return
	}
	bound := &s.bounds[len(s.bounds)-1]
	start, end := min(bound.Offset, output.Offset), max(bound.Offset+bound.Size, output.Offset+output.Size)
	bound.Offset, bound.Size = start, end-start
}

func overlapsAny(r device.Range, others []device.Range) bool {
	for i := range others {
		if overlap(r, others[i]) {
			return true
		}
	}
	return false
}

// prepareBurst gets all that the burst just found needs, if it is worth it. Otherwise the launches run as they would have.
func (b *Backend) prepareBurst(launches int) bool {
	s := &b.spares
	writeBacks := s.writeBacks()
	if s.kernel == nil || launches-writeBacks < minSaved || len(s.places)/placesSize+writeBacks > maxWriteBacks || b.prepareSpares() != nil {
		return false
	}
	for i, k := range s.kernels {
		s.kernels[i] = b.burstVariant(k)
		if s.kernels[i] == nil {
			return false
		}
	}
	return true
}

// recordBurst takes the launches of the burst just found, and the index of the first in its batch.
func (b *Backend) recordBurst(launches []device.Command, index int) {
	// wgpu lets only a buffer's first use in a pass go without a wait.
	b.outsidePass()
	s, output := &b.spares, 0
	for i := range launches {
		c, k := &launches[i], s.kernels[i]
		s.args = append(s.args[:0], c.Args...)
		for j := range s.args {
			if k.params[j].Binding == device.ReadWriteStorage {
				s.args[j].Buffer, s.args[j].Offset = s.buffers[s.spareOf(output)], 0
				output++
			}
		}
		b.rec.leaveOut(index+i, b.dispatch(k, c.Grid, s.args))
	}
	b.recordWriteBacks()
	b.rec.burstLaunches += int64(len(launches))
}
