package tarn_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/device/null"
	"github.com/tarn/tarn/device/wgpu"
)

// These tests cover features that meet rarely, and mistakes that would otherwise give wrong bytes.

func TestADryRunBeginsAndEndsAfterTheMessagesAlreadySent(t *testing.T) {
	f := onHost.plain(t)
	for _, begin := range []func() func(){f.s.BeginDryRun, f.svc.BeginDryRun} {
		for range 50 {
			b := f.filled(f.s, 4, 0)
			f.svc.ActorSystem().Root.Send(f.s.PID(), actors.Fill{Buffer: b, Pattern: 0x07070707})
			end := begin()
			f.svc.ActorSystem().Root.Send(f.s.PID(), actors.Fill{Buffer: b, Pattern: 0x09090909})
			end()
			f.holds(b, 7)
		}
	}
}

func TestRealWorkAvoidsTheOversizedPagesOfADryRun(t *testing.T) {
	f := onHost.start(t, hardware{capacity: 64 * MiB}, tarn.Config{})
	defer f.s.BeginDryRun()()
	f.release(f.alloc(f.s, GiB))
	f.holds(f.filled(f.s.Real(), MiB, 1), 1)
	f.holds(f.filled(f.stream("real"), 32*MiB, 2), 2)
}

func TestADryRunWithoutPagesLeavesRealHolesUsable(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 64 * MiB})
	f.release(f.alloc(f.s, 64*MiB))
	f.alloc(f.s, MiB)
	defer f.s.BeginDryRun()()
	f.holds(f.filled(f.s.Real(), 1024, 1), 1)
	f.holds(f.filled(f.stream("real"), MiB, 2), 2)
}

func TestResetPeakGivesADryRunItsOwnPeak(t *testing.T) {
	f := onHost.plain(t)
	f.release(f.alloc(f.s, 512*MiB))
	f.cleanup()
	f.svc.ResetPeak()
	defer f.s.BeginDryRun()()
	f.alloc(f.s, 64*MiB)
	f.equal("peak", f.report().Totals.PeakReserved, 64*MiB)
}

func TestMaterializingAndStagingReclaimBeforeTheyFail(t *testing.T) {
	f := onHost.start(t, hardware{capacity: 64 * MiB}, tarn.Config{})
	other := f.stream("other")
	spike := f.alloc(other, 40*MiB)
	end := f.s.BeginDryRun()
	b := f.alloc(f.s, 40*MiB)
	end()
	f.release(spike)
	survivor := f.filled(other, MiB, 1) // so the spike's page has to be compacted
	f.ok(f.s.Fill(b, 3))
	f.holds(survivor, 1)
	f.release(survivor)

	f.release(f.alloc(f.s, 16*MiB))
	f.faults.FailNext(devicetest.RefusedCreate, 3) // every attempt that comes before reclaiming
	f.holds(f.view(b, 0, 100*KiB), 3)
	f.equal("reserved", f.report().Usage.Reserved, 40*MiB)
}

func TestScratchMemoryGrowsTwiceInOneReplay(t *testing.T) {
	f := onHost.plain(t)
	slow := f.kernel(tarn.Source{Name: "slow", Host: func(_ tarn.Grid, args [][]byte) error {
		time.Sleep(5 * time.Millisecond)
		args[0][0]++
		return nil
	}})
	b := f.filled(f.s, 8*MiB, 0)
	f.ok(errors.Join(f.s.PrepareCapture(), f.s.BeginCapture()))
	for _, size := range []int64{1000, MiB, 4 * MiB} {
		f.ok(f.s.Launch(slow, oneGroup, tarn.InOut(f.view(b, 1, size))))
	}
	g, err := f.s.EndCapture()
	f.ok(err)
	f.ok(errors.Join(f.s.Replay(g), g.Release()))
	f.holds(f.view(b, 1, 1), 3)
}

func TestAReplayThatLosesTheDeviceStillLetsGoOfItsGraph(t *testing.T) {
	faults := devicetest.NewFaulty(null.New(null.Options{}), devicetest.Options{})
	svc, err := tarn.Open(tarn.Config{Backend: faults})
	if err != nil {
		t.Fatal(err)
	}
	f := &fixture{t: t, svc: svc}
	s := f.stream("")
	k, err := svc.Compile(tarn.Source{Params: []device.Param{{}}})
	b := f.alloc(s, 8*MiB)
	f.ok(errors.Join(err, s.PrepareCapture(), s.BeginCapture()))
	for _, size := range []int64{1000, MiB, 4 * MiB} {
		f.ok(s.Launch(k, oneGroup, tarn.InOut(f.view(b, 1, size))))
	}
	g, err := s.EndCapture()
	f.ok(err)
	faults.FailIf(devicetest.DeviceLoss, func(c device.Command) bool { return c.Src.Size == MiB })
	f.is(errors.Join(s.Replay(g), s.Flush()), tarn.ErrDeviceLost)
	f.ok(errors.Join(g.Release(), b.Release(), svc.Close()))
}

func TestALargeUnalignedLaunchIsNotStarvedBySmallOnes(t *testing.T) {
	f := onHost.plain(t)
	busy, k := f.stream("busy"), f.kernel(tarn.Source{Name: "slow", Host: func(tarn.Grid, [][]byte) error {
		time.Sleep(100 * time.Microsecond)
		return nil
	}})
	small, large := f.view(f.alloc(busy, 1000), 1, 100), f.view(f.alloc(f.s, 2*MiB), 1, MiB)
	f.ok(busy.Launch(k, oneGroup, tarn.InOut(small)))
	done := make(chan error, 1)
	go func() { done <- f.s.Launch(k, oneGroup, tarn.InOut(large)) }()
	for launches := 0; len(done) == 0; launches++ {
		f.ok(errors.Join(busy.Launch(k, oneGroup, tarn.InOut(small)), busy.Flush()))
		if launches == 2000 {
			t.Error("the large launch still waits after 2,000 small ones")
			break
		}
	}
	f.ok(<-done)
}

func TestAKernelMayBeReleasedWhileItIsRecorded(t *testing.T) {
	f := onHost.plain(t)
	src, dst := f.filled(f.s, 64, 1), f.alloc(f.s, 64)
	for _, keep := range []bool{false, true} {
		k, err := f.svc.Compile(tarn.Source{Host: func(_ tarn.Grid, args [][]byte) error { copy(args[1], args[0]); return nil }})
		f.ok(errors.Join(err, f.s.PrepareCapture(), f.s.BeginCapture(), f.s.Launch(k, oneGroup, tarn.In(src), tarn.Out(dst)), k.Release()))
		if keep {
			g, err := f.s.EndCapture()
			f.ok(errors.Join(err, f.s.Replay(g), g.Release()))
			f.holds(dst, 1)
		}
		f.ok(f.s.AbandonCapture())
		f.awaitNoKernels()
	}
}

func TestALendersCaptureDoesNotKeepTheLoan(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 64 * MiB})
	f.release(f.alloc(f.s, 64*MiB))
	f.alloc(f.s, MiB)
	f.ok(f.s.PrepareCapture())
	borrower := f.stream("borrower")
	for range 10 {
		f.release(f.alloc(borrower, 20*MiB))
	}
	f.equal("live", f.report().Usage.Live, MiB)
}

func TestCleanupHeedsItsContextWhileAPlanWaitsForRoom(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 64 * MiB})
	finish, err := f.svc.RecordPlan()
	f.ok(err)
	f.faults.Hold()
	f.release(f.filled(f.s, 40*MiB, 1))
	plan, err := finish(t.Context())
	f.ok(err)
	used := make(chan error)
	go func() { used <- f.svc.UsePlan(plan) }()
	for f.report().Totals.Submits == 0 {
		time.Sleep(time.Millisecond)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	f.is(f.svc.Cleanup(ctx), context.DeadlineExceeded)
	f.faults.Release()
	f.ok(<-used)
}

func TestAnObserversPanicStopsTheServiceAndNotTheProcess(t *testing.T) {
	svc, err := tarn.Open(tarn.Config{Backend: onHost.backend(t)})
	if err != nil {
		t.Fatal(err)
	}
	s, errStream := svc.NewStream("")
	b, errAlloc := s.Alloc(4)
	_, err = svc.Observe(func(e tarn.Event) {
		if e.Kind == tarn.BufferReleased {
			panic("in the observer")
		}
	})
	if err := errors.Join(errStream, errAlloc, err, b.Release()); err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(errorOf(s.Alloc(4)), svc.Close()); !errors.Is(err, tarn.ErrInternal) {
		t.Errorf("got %v", err)
	}
}

func TestAFrameworksFailureTaintsWhatItShouldHaveWritten(t *testing.T) {
	f, cause := onHost.plain(t), errors.New("the framework's kernel failed")
	b := f.filled(f.s, 64, 1)
	in, err := f.s.Pin(tarn.In(b))
	f.ok(errors.Join(err, in.Fail(cause)))
	f.holds(b, 1)
	out, err := f.s.Pin(tarn.Out(f.view(b, 32, 32)))
	f.ok(err)
	f.is(out.Fail(nil), tarn.ErrInvalid)
	f.ok(out.Fail(cause))
	f.is(out.Unpin(), tarn.ErrReleased)
	f.is(f.s.Sync(t.Context(), b), cause)
	f.holds(f.view(b, 0, 32), 1)
	f.equal("pinned", f.report().Usage.Pinned, 0)
}

func TestAUniformOfTheWrongWidthIsRefused(t *testing.T) {
	f := onHost.plain(t)
	for i, c := range []struct {
		wgsl        string
		right, wide tarn.Arg
	}{
		{"f32", tarn.Uniform(float32(2)), tarn.Uniform(2.0)},
		{"vec3f", tarn.Uniform([4]float32{}), tarn.Uniform([3]float64{})},
	} {
		k := f.kernel(tarn.Source{Name: fmt.Sprint(i), Host: func(tarn.Grid, [][]byte) error { return nil },
			WGSL: "@group(0) @binding(0) var<uniform> u: " + c.wgsl + "; @compute @workgroup_size(1) fn main() {}"})
		f.ok(f.s.Launch(k, oneGroup, c.right))
		f.is(f.s.Launch(k, oneGroup, c.wide), tarn.ErrInvalid)
	}
}

func TestClosingAWindowLeavesItsStreamOpen(t *testing.T) {
	f := onHost.plain(t)
	f.is(f.s.Window(tarn.Persistent).Close(), tarn.ErrInvalid)
	f.is(f.s.Real().Close(), tarn.ErrInvalid)
	f.holds(f.filled(f.s, 4, 1), 1)
}

func TestABackendThatDidNotOpenIsRefused(t *testing.T) {
	if _, err := tarn.Open(tarn.Config{Backend: (*wgpu.Backend)(nil)}); !errors.Is(err, tarn.ErrInvalid) {
		t.Errorf("got %v", err)
	}
}
