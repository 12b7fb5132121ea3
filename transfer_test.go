package tarn_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tarn/tarn"
)

func noise(seed byte, size int64) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // it never fails
	return data
}

func TestOddRangesLeaveTheirNeighboursIntact(t *testing.T) {
	const size = 1003
	type span struct{ offset, size int64 }
	var spans []span
	for _, offset := range []int64{0, 1, 2, 3, 4, 255, 256} {
		for _, n := range []int64{0, 1, 2, 3, 4, 5, 258, size - offset} {
			spans = append(spans, span{offset, n})
		}
	}
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		before, b, after := f.filled(f.s, 255, 1), f.alloc(f.s, size), f.filled(f.s, 256, 2)
		model := noise(0, size)
		f.ok(f.s.Write(b, model))
		for i, sp := range spans {
			v, part := f.view(b, sp.offset, sp.size), model[sp.offset:sp.offset+sp.size]
			copy(part, noise(byte(i), sp.size))
			f.ok(f.s.Write(v, part))
			f.contains(b, model)
			f.contains(v, part)

			f.ok(f.s.Launch(f.kernel(invertSource), oneGroup, tarn.InOut(v)))
			for j := range part {
				part[j] = ^part[j]
			}
			f.contains(b, model)

			// The two ranges often overlap.
			to := int64(i) % (size - sp.size + 1)
			f.ok(f.s.Copy(f.view(b, to, size-to), v))
			copy(model[to:], part)
			f.contains(b, model)

			f.ok(f.s.Fill32(v, 0x04030201))
			copy(part, bytes.Repeat([]byte{1, 2, 3, 4}, size))
			f.contains(b, model)
			model = noise(byte(i), size)
			f.ok(f.s.Write(b, model))
		}
		f.holds(before, 1)
		f.holds(after, 2)
	})
}

func TestLargeTransfersCrossChunksAtOddOffsets(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		for _, size := range []int64{32*KiB + 1, 4*MiB - 3, 4 * MiB, 21*MiB + 2} {
			b, data := f.filled(f.s, size+5, 7), noise(1, size)
			f.ok(f.s.Write(f.view(b, 3, size+2), data))
			f.contains(f.view(b, 3, size), data)
			f.contains(b, slices.Concat([]byte{7, 7, 7}, data, []byte{7, 7}))
			f.release(b)
		}
	})
}

func TestWriteTakesItsBytesAtOnceAndFollowsQueuedWork(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		for _, size := range []int64{64, MiB} {
			a, b, data := f.filled(f.s, size, 1), f.alloc(f.s, size), bytes.Repeat([]byte{5}, int(size))
			f.ok(f.add(f.s, b, a, 1))
			f.ok(f.s.Write(a, data))
			clear(data)
			f.holds(b, 2)
			f.holds(a, 5)
		}
	})
}

func TestZeroByteBuffersWorkEverywhere(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		for _, mode := range []tarn.Mode{tarn.Auto, tarn.Persistent, tarn.Dedicated} {
			s := f.s.Window(mode)
			a, b := f.alloc(s, 0, tarn.Zeroed()), f.keep(tarn.Upload[float32](s, nil))
			f.ok(s.Write(a, nil))
			f.ok(s.Fill(a, 1))
			f.ok(s.Copy(b, a))
			f.ok(s.Sync(t.Context(), a, b))
			f.contains(f.view(b, 0, 0), nil)
			pin, err := s.Pin(tarn.InOut(a))
			f.ok(err)
			f.equal("pinned bytes", pin.Range.Size, 0)
			f.ok(pin.Unpin())
		}
		if usage := f.report().Usage; usage != (tarn.Usage{Buffers: 6}) {
			t.Errorf("usage is %+v", usage)
		}
	})
}

func TestAsyncReadSeesTheBufferAsItWas(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		for _, size := range []int64{100, 9 * MiB} {
			b := f.filled(f.s, size, 1)
			first, second := make([]byte, size), make([]byte, size-1)
			one := f.s.ReadAsync(t.Context(), first, b)
			f.ok(f.stream("writer").Fill(b, 2))
			two := f.s.ReadAsync(t.Context(), second, b)
			f.release(b)
			f.filled(f.s, size, 3)
			f.ok(<-two)
			f.ok(<-one)
			if bytes.Count(first, []byte{1}) != len(first) || bytes.Count(second, []byte{2}) != len(second) {
				t.Errorf("read %s, and then %s", runLengths(first), runLengths(second))
			}
		}
	})
}

func TestTypedValuesSurviveTheRoundTrip(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		got, err := tarn.Download[float32](t.Context(), f.s, f.view(f.keep(tarn.Upload(f.s, []float32{1, -2.5, 3})), 4, 8))
		f.ok(err)
		if !slices.Equal(got, []float32{-2.5, 3}) {
			t.Errorf("got %v", got)
		}
	})
}
