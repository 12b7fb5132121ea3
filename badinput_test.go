package tarn_test

import (
	"errors"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/tarn/tarn"
)

// uses calls every operation that takes a buffer with b.
func (f *fixture) uses(b tarn.Buffer) map[string]error {
	ctx, s, good := f.t.Context(), f.s, f.filled(f.s, 64, 0)
	return map[string]error{
		"Write": s.Write(b, nil), "Fill": s.Fill(b, 1), "Copy to": s.Copy(b, good), "Copy from": s.Copy(good, b),
		"Read": errorOf(s.Read(ctx, b)), "ReadInto": s.ReadInto(ctx, nil, b), "ReadAsync": <-s.ReadAsync(ctx, nil, b),
		"Sync": s.Sync(ctx, b), "Pin": errorOf(s.Pin(tarn.In(b))), "Launch from": f.add(s, good, b, 1),
		"Launch to": f.add(s, b, good, 1), "LaunchIndirect": s.LaunchIndirect(f.kernel(gridSource), b, tarn.Out(good)),
	}
}

func (f *fixture) allAre(results map[string]error, want error) {
	f.t.Helper()
	for name, err := range results {
		if !errors.Is(err, want) {
			f.t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}

func (f *fixture) stillWorks() {
	f.t.Helper()
	b := f.filled(f.s, KiB, 1)
	f.ok(f.add(f.s, b, b, 1))
	f.holds(b, 2)
}

func ownerCalls(b tarn.Buffer) map[string]error {
	return map[string]error{
		"Release": b.Release(), "Retain": errorOf(b.Retain()), "Slice": errorOf(b.Slice(0, 0)), "SoleOwner": errorOf(b.SoleOwner()),
	}
}

func TestBadHandleIsRefusedByEveryOperation(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		released := f.alloc(f.s, 64)
		view := f.view(released, 0, 64)
		f.release(released)
		successor := f.filled(f.s, 64, 7)
		for b, want := range map[tarn.Buffer]error{released: tarn.ErrReleased, view: tarn.ErrReleased, {}: tarn.ErrInvalid} {
			f.allAre(f.uses(b), want)
			f.allAre(ownerCalls(b), want)
		}
		other := onHost.plain(t)
		foreign := other.filled(other.s, 64, 8)
		f.allAre(f.uses(foreign), tarn.ErrForeign)
		other.holds(foreign, 8)
		f.holds(successor, 7)
		f.stillWorks()
	})
}

func TestBadSizesAndRangesAreRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		b, ctx := f.filled(f.s, 100, 3), t.Context()
		f.allAre(map[string]error{
			"a view past the end": errorOf(b.Slice(99, 2)), "an empty view past the end": errorOf(b.Slice(101, 0)),
			"a negative offset": errorOf(b.Slice(-1, 1)), "a negative size": errorOf(b.Slice(1, -1)),
			"a sum that overflows": errorOf(b.Slice(1, math.MaxInt64)), "a view past its view": errorOf(f.view(b, 0, 10).Slice(5, 6)),
			"a long read": f.s.ReadInto(ctx, make([]byte, 101), b), "a long write": f.s.Write(f.alloc(f.s, 100), make([]byte, 101)),
			"a long copy": f.s.Copy(f.alloc(f.s, 99), b),
		}, tarn.ErrRange)
		f.allAre(map[string]error{
			"the largest size": errorOf(f.s.Alloc(math.MaxInt64)), "a size that aligning overflows": errorOf(f.s.Alloc(math.MaxInt64 - 100)),
			"one byte too many": errorOf(f.s.Window(tarn.Dedicated).Alloc(GiB + 1)),
		}, tarn.ErrTooBig)
		f.allAre(map[string]error{
			"a negative size": errorOf(f.s.Alloc(-1)), "the smallest size": errorOf(f.s.TryAlloc(math.MinInt64)),
			"no such mode": errorOf(f.s.Window(9).Alloc(1)), "part of a value": errorOf(tarn.Download[float64](ctx, f.s, b)),
			"a pinned uniform": errorOf(f.s.Pin(tarn.Uniform(uint32(1)))), "no graph": f.s.Replay(nil),
			"the zero Graph": f.s.Replay(new(tarn.Graph)), "no observer": errorOf(f.svc.Observe(nil)),
			"no trace writer": errorOf(f.svc.RecordTrace(nil)), "no view writer": errorOf(f.svc.RecordView(nil)),
		}, tarn.ErrInvalid)
		long := strings.Repeat("x", 1025)
		f.allAre(map[string]error{"label": errorOf(f.s.Alloc(1, tarn.Label(long))), "name": errorOf(f.svc.NewStream(long))}, tarn.ErrLimit)
		f.holds(b, 3)
		f.stillWorks()
	})
}

func TestBadLaunchIsRefusedAndTaintsItsOutput(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.start(t, hardware{maxBinding: MiB}, tarn.Config{})
		limits, add := f.svc.Device().Limits, f.kernel(addSource)
		src, dst := f.filled(f.s, KiB, 1), f.alloc(f.s, KiB)
		in, out, n := tarn.In(src), tarn.Out(dst), tarn.Uniform(uint32(1))
		released, err := f.svc.Compile(addSource)
		f.ok(err)
		f.ok(released.Release())
		f.is(released.Release(), tarn.ErrReleased)
		launch := func(k *tarn.Kernel, grid tarn.Grid, args ...tarn.Arg) func() error {
			return func() error { return f.s.Launch(k, grid, args...) }
		}
		for name, c := range map[string]struct {
			want error
			call func() error
		}{
			"too few arguments":      {tarn.ErrInvalid, launch(add, oneGroup, in, out)},
			"too many arguments":     {tarn.ErrInvalid, launch(add, oneGroup, in, out, n, n)},
			"the zero Arg":           {tarn.ErrInvalid, launch(add, oneGroup, tarn.Arg{}, out, n)},
			"a uniform for storage":  {tarn.ErrInvalid, launch(add, oneGroup, n, out, n)},
			"an output for an input": {tarn.ErrInvalid, launch(add, oneGroup, out, out, n)},
			"an int":                 {tarn.ErrInvalid, launch(add, oneGroup, in, out, tarn.Uniform(1))},
			"a pointer in a struct":  {tarn.ErrInvalid, launch(add, oneGroup, in, out, tarn.Uniform(struct{ P [1]*uint32 }{}))},
			"an empty uniform":       {tarn.ErrInvalid, launch(add, oneGroup, in, out, tarn.UniformBytes(nil))},
			"a short uniform":        {tarn.ErrRange, launch(add, oneGroup, in, out, tarn.Uniform(uint16(1)))},
			"a long uniform":         {tarn.ErrLimit, launch(add, oneGroup, in, out, tarn.UniformBytes(make([]byte, limits.MaxUniform+1)))},
			"a large binding":        {tarn.ErrLimit, launch(add, oneGroup, tarn.In(f.alloc(f.s, MiB+1)), out, n)},
			"a large grid":           {tarn.ErrLimit, launch(add, tarn.Grid{X: 1, Z: limits.MaxGrid + 1}, in, out, n)},
			"no kernel":              {tarn.ErrInvalid, launch(nil, oneGroup, in, out, n)},
			"the zero Kernel":        {tarn.ErrInvalid, launch(new(tarn.Kernel), oneGroup, in, out, n)},
			"a released kernel":      {tarn.ErrReleased, launch(released, oneGroup, in, out, n)},
			"a foreign kernel":       {tarn.ErrForeign, launch(onHost.plain(t).kernel(addSource), oneGroup, in, out, n)},
			"broken WGSL":            {tarn.ErrCompile, launch(f.kernel(brokenSource), oneGroup, out)},
			"a short indirect grid":  {tarn.ErrRange, func() error { return f.s.LaunchIndirect(add, f.view(src, 0, 11), in, out, n) }},
		} {
			f.ok(f.s.Fill(dst, 0))
			f.allAre(map[string]error{name: c.call(), name + ", then a read": errorOf(f.s.Read(t.Context(), dst))}, c.want)
		}
		f.holds(src, 1)
		f.stillWorks()
	})
}

func TestGraphOfAnotherServiceIsRefused(t *testing.T) {
	f, other := onHost.plain(t), onHost.plain(t)
	f.is(f.s.Replay(other.capture(other.s, func() {})), tarn.ErrForeign)
}

func (f *fixture) streamCalls(s *tarn.Stream) map[string]error {
	return map[string]error{
		"Alloc": errorOf(s.Alloc(1)), "TryAlloc": errorOf(s.TryAlloc(0)), "Upload": errorOf(tarn.Upload(s, []byte{1})),
		"Flush": s.Flush(), "Sync": s.Sync(f.t.Context()), "SetLayout": s.SetLayout(tarn.Layout{}), "Usage": errorOf(s.Usage()),
		"Report": errorOf(s.Report()), "PrepareCapture": s.PrepareCapture(), "BeginCapture": s.BeginCapture(),
		"EndCapture": errorOf(s.EndCapture()), "AbandonCapture": s.AbandonCapture(), "Replay": s.Replay(nil), "Close": s.Close(),
	}
}

func TestEveryCallAfterCloseIsRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		ctx, b, k, closed := t.Context(), f.filled(f.s, 64, 1), f.kernel(invertSource), f.stream("closed")
		g := f.capture(f.s, func() {})
		work := func(s *tarn.Stream) map[string]error {
			return map[string]error{
				"Write": s.Write(b, []byte{9}), "Fill": s.Fill(b, 9), "Copy": s.Copy(b, b), "Read": errorOf(s.Read(ctx, b)),
				"ReadAsync": <-s.ReadAsync(ctx, nil, b), "Launch": s.Launch(k, oneGroup, tarn.InOut(b)), "Pin": errorOf(s.Pin(tarn.In(b))),
			}
		}
		f.ok(closed.Close())
		f.allAre(f.streamCalls(closed), tarn.ErrClosed)
		f.allAre(work(closed), tarn.ErrClosed)
		f.holds(b, 1)

		pin, err := f.s.Pin(tarn.In(b))
		f.ok(err)
		if leak, ok := errors.AsType[*tarn.LeakError](f.svc.Close()); !ok || leak.Bytes != 64 {
			t.Errorf("Close reported %v", leak)
		}
		svc := f.svc
		f.allAre(f.streamCalls(f.s), tarn.ErrClosed)
		f.allAre(work(f.s), tarn.ErrClosed)
		f.allAre(ownerCalls(b), tarn.ErrClosed)
		f.allAre(map[string]error{
			"NewStream": errorOf(svc.NewStream("")), "Compile": errorOf(svc.Compile(addSource)), "Cleanup": svc.Cleanup(ctx),
			"SetLayout": svc.SetLayout(tarn.Layout{}), "Usage": errorOf(svc.Usage()), "Report": errorOf(svc.Report()),
			"RecordPlan": errorOf(svc.RecordPlan()), "UsePlan": svc.UsePlan(nil), "WriteProfile": svc.WriteProfile(io.Discard),
			"RecordTrace": errorOf(svc.RecordTrace(io.Discard)), "RecordView": errorOf(svc.RecordView(io.Discard)),
			"Kernel.Release": k.Release(), "Graph.Release": g.Release(), "Unpin": pin.Unpin(), "Close": svc.Close(),
		}, tarn.ErrClosed)
		svc.BeginDryRun()()
		f.s.BeginDryRun()()
	})
}
