package tarn_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
	"github.com/tarn/tarn/device/devicetest"
)

var errCancelled = errors.New("the request was cancelled")

func TestAbortTaintsWhatItDropsAndHarmsNothingElse(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		other := f.stream("other")
		x, launched, copied, filled, written := f.filled(f.s, KiB, 1), f.filled(f.s, KiB, 2), f.alloc(f.s, KiB), f.alloc(f.s, KiB), f.alloc(f.s, KiB)
		derived, independent := f.alloc(other, KiB), f.alloc(other, KiB)
		f.ok(f.s.Sync(t.Context()))
		f.ok(errors.Join(f.add(f.s, launched, x, 5), f.s.Copy(copied, x), f.s.Fill(filled, 1), f.s.Write(written, make([]byte, KiB))))
		f.ok(errors.Join(f.add(other, derived, launched, 1), f.add(other, independent, x, 1)))
		f.is(f.s.Abort(nil), tarn.ErrInvalid)
		f.ok(f.s.Abort(errCancelled))
		for _, b := range []tarn.Buffer{launched, copied, filled, written, derived} {
			_, err := other.Read(t.Context(), b)
			if !errors.As(err, new(*tarn.TaintError)) || !errors.Is(err, errCancelled) {
				t.Errorf("got %v", err)
			}
		}
		f.holds(x, 1)
		f.holds(independent, 2)
		f.ok(f.add(f.s, copied, x, 2))
		f.holds(copied, 3)

		f.ok(f.s.ClearTaint(f.view(launched, 0, 256)))
		f.holds(f.view(launched, 0, 256), 2)
		f.is(errorOf(f.s.Read(t.Context(), f.view(launched, 255, 2))), errCancelled)
	})
}

func TestClearingATaintDoesNotHideAFailureThatIsFoundLater(t *testing.T) {
	f := onHost.plain(t)
	x := f.filled(f.s, KiB, 1)
	f.ok(f.s.Sync(t.Context()))
	f.faults.Hold()
	f.faults.FailNext(devicetest.LateFailure, 1)
	f.ok(errors.Join(f.s.Launch(f.kernel(invertSource), oneGroup, tarn.InOut(x)), f.s.Flush()))
	f.ok(errors.Join(f.s.Launch(f.kernel(invertSource), oneGroup, tarn.InOut(x)), f.s.Abort(errCancelled), f.s.ClearTaint(x)))
	f.faults.Release()
	f.is(errorOf(f.s.Read(t.Context(), x)), devicetest.ErrInjected)
}

// No batch is seen to finish while the work is queued, so the count does not depend on how slowly that is done.
func TestFewOfAThousandAbortedLaunchesRun(t *testing.T) {
	for name, queue := range map[string]func(f *fixture, k *tarn.Kernel, outputs []tarn.Buffer){
		"calls": func(f *fixture, k *tarn.Kernel, outputs []tarn.Buffer) {
			for _, out := range outputs {
				f.ok(f.s.Launch(k, oneGroup, tarn.Out(out)))
			}
		},
		"more messages than the queue holds": func(f *fixture, k *tarn.Kernel, outputs []tarn.Buffer) {
			for i := range 5 * len(outputs) {
				f.svc.ActorSystem().Root.Send(f.s.PID(), actors.Launch{Kernel: k, Grid: oneGroup, Args: []tarn.Arg{tarn.Out(outputs[i%len(outputs)])}})
			}
		},
		"a replay": func(f *fixture, k *tarn.Kernel, outputs []tarn.Buffer) {
			f.ok(errors.Join(f.s.PrepareCapture(), f.s.BeginCapture()))
			for _, out := range outputs {
				f.ok(f.s.Launch(k, oneGroup, tarn.Out(out)))
			}
			g, err := f.s.EndCapture()
			f.ok(err)
			f.kept = append(f.kept, g)
			for range 5 {
				f.svc.ActorSystem().Root.Send(f.s.PID(), actors.Replay{Graph: g})
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := onHost.start(t, hardware{}, tarn.Config{FlushDelay: time.Millisecond})
			var ran atomic.Int64
			k := f.kernel(tarn.Source{Name: "slow", Host: func(tarn.Grid, [][]byte) error {
				time.Sleep(2 * time.Millisecond)
				ran.Add(1)
				return nil
			}})
			outputs := make([]tarn.Buffer, 1000)
			for i := range outputs {
				outputs[i] = f.alloc(f.s, 4)
			}
			f.faults.Hold()
			queue(f, k, outputs)
			f.ok(f.returns(func() error { return f.s.Abort(errCancelled) }))
			f.faults.Release()
			f.is(f.s.Sync(t.Context(), outputs[len(outputs)-1]), errCancelled)
			t.Logf("%d ran", ran.Load())
			f.atMost("launches that ran", ran.Load(), 199)
		})
	}
}

func TestAbortDoesNotDropTheZeroingOfANewBuffer(t *testing.T) {
	f := onHost.plain(t)
	f.release(f.filled(f.s, KiB, 9))
	f.ok(f.s.Sync(t.Context()))
	zeroed := f.alloc(f.s, KiB, tarn.Zeroed())
	f.ok(f.s.Abort(errCancelled))
	f.holds(zeroed, 0)
}
