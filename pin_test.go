package tarn_test

import (
	"runtime"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/device/wgpu"
)

func TestPinGivesTheAddressWithEarlierWorkSubmitted(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		places := f.watch()
		f.alloc(f.s, 1)
		b := f.filled(f.s, 100, 1, tarn.Label("b"))
		f.equal("submits before the pin", f.report().Totals.Submits, 0)
		pin, err := f.s.Pin(tarn.InOut(f.view(b, 10, 20)))
		f.ok(err)
		f.equal("submits", f.report().Totals.Submits, 1)
		f.equal("offset", pin.Range.Offset, places.last["b"].Offset+10)
		f.equal("size", pin.Range.Size, 20)
		f.ok(f.s.Sync(t.Context()))

		want := "1×100"
		switch backend := f.inner.(type) {
		case *host.Backend:
			mine := backend.Bytes(pin.Range.Buffer)[pin.Range.Offset:][:pin.Range.Size]
			for i := range mine {
				mine[i]++
			}
			want = "1×10 2×20 1×70"
		case *wgpu.Backend:
			if backend.NativeBuffer(pin.Range.Buffer) == 0 {
				t.Error("the pin names no native buffer")
			}
		}
		f.ok(pin.Unpin())
		f.is(pin.Unpin(), tarn.ErrReleased)
		f.is(new(tarn.Pin).Unpin(), tarn.ErrReleased)
		if got := runLengths(f.read(b)); got != want {
			t.Errorf("read %s, want %s", got, want)
		}
	})
}

func TestOutPinClearsTaints(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		b := f.alloc(f.s, KiB)
		f.spoil(f.s, b)
		f.is(errorOf(f.s.Pin(tarn.InOut(b))), tarn.ErrCompile)
		f.equal("bytes pinned by the refusal", f.report().Usage.Pinned, 0)
		pin, err := f.s.Pin(tarn.Out(b))
		f.ok(err)
		f.ok(pin.Unpin())
		f.ok(f.s.Sync(t.Context(), b))
	})
}

func TestUnpinnedMemoryLastsUntilItsFences(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		b := f.alloc(f.s.Window(tarn.Dedicated), KiB)
		pin, err := f.s.Pin(tarn.Out(b))
		f.ok(err)
		f.release(b)
		fence := make(chan struct{})
		f.ok(pin.UnpinAfter(fence))
		f.cleanup()
		f.equal("pinned bytes before the framework's fence", f.report().Usage.Pinned, KiB)

		f.faults.Hold()
		for close(fence); f.report().Usage.Buffers > 0; {
			runtime.Gosched()
		}
		f.equal("bytes before the device's fence", f.faults.Stats().LiveMainBytes, KiB)
		f.faults.Release()
		f.cleanup()
		f.equal("bytes after both", f.faults.Stats().LiveMainBytes, 0)
	})
}
