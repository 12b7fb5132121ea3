package tarn_test

// Ways in which memory that fits was once refused, or far too much was reserved. Those that need many gigabytes are
// in package bench.

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tarn/tarn"
)

func TestFieldFASmallBufferDoesNotKeepALargePage(t *testing.T) {
	for _, c := range []struct {
		released, first, second int64
		mode                    tarn.Mode
	}{{67, 34, 34, tarn.Auto}, {90, 11, 12, tarn.Persistent}, {90, 11, 12, tarn.Dedicated}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			onBoth(t, func(t *testing.T, p platform) {
				f := p.start(t, hardware{}, tarn.Config{Budget: 100 * MiB})
				f.release(f.alloc(f.s, c.released*MiB))
				first := f.filled(f.s, c.first*MiB, 1)
				second := f.filled(f.s.Window(c.mode), c.second*MiB, 2)
				f.holds(first, 1)
				f.holds(second, 2)
				report := f.report()
				f.equal("bytes that went by way of the host", report.Totals.BytesSpilled, c.first*MiB)
				f.equal("bytes left on the host", report.Usage.Spilled, 0)
			})
		})
	}
}

func TestFieldGSmallBuffersDoNotKeepLargePagesAcrossStreams(t *testing.T) {
	for _, inTurn := range []bool{true, false} {
		f := onHost.start(t, hardware{}, tarn.Config{Budget: GiB})
		var streams []*tarn.Stream
		var large, small []tarn.Buffer
		for i := range byte(8) {
			streams = append(streams, f.stream(""))
			large = append(large, f.alloc(streams[i], 128*MiB))
			if inTurn {
				f.release(large[i])
				small = append(small, f.filled(streams[i], MiB, i))
			}
		}
		for i := byte(0); !inTurn && i < 8; i++ {
			f.release(large[i])
			small = append(small, f.filled(streams[i], MiB, i))
		}
		f.release(f.alloc(f.s, 128*MiB))
		f.cleanup()
		f.atMost("reserved bytes after a cleanup", f.report().Usage.Reserved, 9*MiB)
		for i, b := range small {
			f.holds(b, byte(i))
		}
	}
}

func TestFieldIAHopelessRequestIsRefusedAtOnceAndDisturbsNothing(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 64 * MiB})
	other := f.stream("other")
	live, cached := f.filled(f.s, 24*MiB, 1), f.filled(other, 32*MiB, 2)
	f.release(cached)
	f.faults.Hold() // a request that waited for this work would never return
	f.ok(other.Fill(live, 3))
	f.ok(other.Flush())
	before := f.report()
	for _, size := range []int64{65 * MiB, 41 * MiB} {
		for _, mode := range []tarn.Mode{tarn.Auto, tarn.Persistent, tarn.Dedicated} {
			f.is(errorOf(f.s.Window(mode).Alloc(size)), tarn.ErrOutOfMemory)
		}
	}
	if after := f.report(); after.Usage != before.Usage || after.Totals != before.Totals {
		t.Errorf("the refusals changed\n%v\ninto\n%v", before, after)
	}
	f.faults.Release()
	f.holds(live, 3)
}

func TestTheErrorSaysWhatIsStrandedAndByWhat(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 64 * MiB})
	f.release(f.alloc(f.s, 40*MiB))
	pin, err := f.s.Pin(tarn.In(f.filled(f.s, MiB, 1, tarn.Label("shared"))))
	f.ok(err)
	f.alloc(f.s.Window(tarn.Persistent), KiB, tarn.Label("bias"))
	_, err = f.s.Alloc(50 * MiB)
	refusal, ok := errors.AsType[*tarn.OutOfMemoryError](err)
	want := []tarn.Stranding{
		{Reason: "pinned", Label: "shared", Pages: 1, Bytes: 39 * MiB}, {Reason: "persistent", Label: "bias", Pages: 1, Bytes: 255 * KiB},
	}
	if !ok || !slices.Equal(refusal.StrandedBy, want) || !strings.Contains(err.Error(), `stranded by "pinned shared": 39 MiB`) {
		t.Fatalf("got %v", err)
	}
	f.equal("stranded bytes", refusal.Stranded, 39*MiB+255*KiB)
	f.ok(pin.Unpin())
	f.alloc(f.s, 50*MiB)
}

// Each graph is two layers deep, and its temporaries are far larger than its input and output.
func TestFieldKGraphsOfOneStreamShareTheirTemporaries(t *testing.T) {
	const unit, width = KiB, 256
	ascending := []int64{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}
	descending := slices.Clone(ascending)
	slices.Reverse(descending)
	hold := func(t *testing.T, p platform, batches []int64) int64 {
		f := p.plain(t)
		var replays, checks []func()
		for _, batch := range batches {
			in, out := f.filled(f.s, batch*unit, 0), f.alloc(f.s, batch*unit)
			g := f.capture(f.s, func() {
				first, second := f.alloc(f.s, batch*unit*width), f.alloc(f.s, batch*unit*width)
				f.ok(f.s.Fill(first, 0))
				f.ok(f.s.Copy(f.view(first, first.Size()-in.Size(), in.Size()), in))
				f.ok(f.add(f.s, second, first, byte(batch)))
				f.ok(f.s.Copy(out, f.view(second, second.Size()-out.Size(), out.Size())))
				f.release(first, second)
			})
			replays = append(replays, func() {
				f.ok(f.s.Fill(in, 100))
				f.ok(f.s.Replay(g))
			})
			checks = append(checks, func() { f.holds(out, 100+byte(batch)) })
		}
		for _, step := range slices.Concat(replays, checks) {
			step()
		}
		return f.report().Usage.Reserved
	}
	onBoth(t, func(t *testing.T, p platform) {
		largest := hold(t, p, []int64{16})
		for _, order := range [][]int64{ascending, descending, {7, 2, 12, 1, 9, 15, 4, 16, 3, 11, 14, 6, 8, 13, 5, 10}} {
			reserved := hold(t, p, order)
			t.Logf("%v: %.2f times the largest", order, float64(reserved)/float64(largest))
			if reserved > largest*3/2 {
				t.Errorf("in the order %v the graphs hold %d bytes, and the largest alone %d", order, reserved, largest)
			}
		}
	})
}

func TestFieldMRecordingFindsTheRoomThatTheWarmUpHad(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.start(t, hardware{}, tarn.Config{Budget: 64 * MiB})
		f.release(f.alloc(f.s, 64*MiB))
		x, second := f.filled(f.s, MiB, 1), f.stream("second")
		g := f.capture(second, func() {
			temporary := f.alloc(second, MiB)
			f.ok(f.add(second, temporary, x, 1))
			f.ok(f.add(second, x, temporary, 1))
			f.release(temporary)
		})
		f.ok(second.Replay(g))
		f.holds(x, 5)
	})
}

func TestAGraphKeepsWhatAnotherStreamPutInABufferDuringItsRecording(t *testing.T) {
	f := onHost.plain(t)
	other, out := f.stream("other"), f.alloc(f.s, KiB)
	toggle := f.capture(f.s, func() {
		state := f.alloc(f.s, KiB)
		f.ok(errors.Join(other.Fill(state, 0), f.s.Launch(f.kernel(invertSource), oneGroup, tarn.InOut(state)), f.s.Copy(out, state)))
		f.release(state)
	})
	overwrite := f.capture(f.s, func() { f.release(f.filled(f.s, KiB, 7)) })
	f.ok(errors.Join(f.s.Replay(toggle), f.s.Replay(overwrite), f.s.Replay(toggle)))
	f.holds(out, 0)
}
