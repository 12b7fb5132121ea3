package tarn_test

import (
	"errors"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/dynamic"
)

func (f *fixture) streamHas(s *tarn.Stream, buffers, live int64) tarn.Usage {
	f.t.Helper()
	usage, err := s.Usage()
	if err != nil || usage.Buffers != buffers || usage.Live != live {
		f.t.Fatalf("the stream has %+v (%v), want %d buffers of %d bytes", usage, err, buffers, live)
	}
	return usage
}

// lend has the fixture's stream borrow 8 MiB, less a byte, in a page of 32 MiB. The lender has 4 MiB there.
func (f *fixture) lend() (lender *tarn.Stream, own, borrowed tarn.Buffer) {
	f.t.Helper()
	lender = f.stream("lender")
	own = f.keep(lender.Resize(f.filled(lender, 32*MiB, 1), 4*MiB))
	f.ok(lender.Sync(f.t.Context()))
	borrowed = f.filled(f.s, 8*MiB-1, 2, tarn.Label("borrowed"))
	f.equal("pages", f.report().Totals.PagesCreated, 1)
	return lender, own, borrowed
}

func TestABorrowedBufferCountsForTheStreamThatAsked(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 33 * MiB})
	lender, own, borrowed := f.lend()
	pin, err := f.s.Pin(tarn.In(borrowed))
	f.ok(err)
	if got := f.streamHas(f.s, 1, 8*MiB-1); got.Reserved != 0 || got.Padding != 1 || got.Pinned != 8*MiB-1 {
		t.Errorf("the borrower has %+v", got)
	}
	if got := f.streamHas(lender, 1, 4*MiB); got.Reserved < 32*MiB || got.Padding != 0 || got.Pinned != 0 {
		t.Errorf("the lender has %+v", got)
	}
	f.ok(pin.Unpin())
	for _, e := range f.observe().take(tarn.BufferAllocated) {
		if (e.Stream == "main") != (e.Label == "borrowed") {
			t.Errorf("an observer hears %+v", e)
		}
	}
	refusal, ok := errors.AsType[*tarn.OutOfMemoryError](errorOf(f.s.Alloc(32 * MiB)))
	if !ok || refusal.Streams[0] != (tarn.Holder{Name: "main", Buffers: 1, Bytes: 8*MiB - 1}) {
		t.Errorf("got the refusal %v", refusal)
	}
	f.release(borrowed)
	f.streamHas(f.s, 0, 0)
	f.streamHas(lender, 1, 4*MiB)
	f.holds(own, 1)
}

func TestALenderMayChangeItsLayoutAndABorrowerMayNot(t *testing.T) {
	f, layout := onHost.plain(t), tarn.Layout{Preset: dynamic.ExclusiveClasses}
	lender, own, borrowed := f.lend()
	for s, live := range map[*tarn.Stream]int64{f.s: 8*MiB - 1, lender: 4 * MiB} {
		if inUse, ok := errors.AsType[*tarn.PoolsInUseError](s.SetLayout(layout)); !ok || inUse.Buffers != 1 || inUse.Live != live {
			t.Errorf("got %v, want the stream's own %d bytes", inUse, live)
		}
	}
	f.release(own)
	f.ok(lender.SetLayout(layout))
	f.holds(f.filled(lender, 8*MiB, 3), 3)
	f.cleanup()
	f.holds(borrowed, 2)
	f.release(borrowed)
	f.ok(f.s.SetLayout(layout))
	f.cleanup()
	f.atMost("reserved bytes", f.report().Usage.Reserved, 16*MiB)
}

func TestABorrowedBufferOutlivesBothStreams(t *testing.T) {
	f := onHost.plain(t)
	lender, own, borrowed := f.lend()
	f.release(own)
	f.ok(errors.Join(lender.Close(), f.s.Close()))
	f.s = f.stream("reader")
	f.cleanup()
	f.holds(borrowed, 2)
	f.equal("live bytes", f.report().Usage.Live, 8*MiB-1)
	f.release(borrowed)
	f.cleanup()
	if report := f.report(); report.Usage != (tarn.Usage{}) || len(report.Streams) != 1 {
		t.Errorf("%+v is left, in %d streams", report.Usage, len(report.Streams))
	}
}
