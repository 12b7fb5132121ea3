package tarn_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/internal/testing/must"
)

func (f *fixture) account(name string, limit int64) *tarn.Account {
	f.t.Helper()
	a, err := f.svc.NewAccount(tarn.AccountConfig{Name: name, Limit: limit})
	f.ok(err)
	return a
}

func (f *fixture) streamOf(a *tarn.Account, priority tarn.Priority) *tarn.Stream {
	f.t.Helper()
	s, err := f.svc.OpenStream(tarn.StreamConfig{Account: a, Priority: priority})
	f.ok(err)
	return s
}

func (f *fixture) liveIn(a *tarn.Account) int64 {
	f.t.Helper()
	usage, err := a.Usage()
	f.ok(err)
	return usage.Live
}

func TestAnAccountIsHeldToItsLimitInEveryModeAndOnEveryStream(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{SpillBudget: GiB})
	a := f.account("acme", 10*MiB)
	first, second := f.streamOf(a, 0), f.streamOf(a, 0)
	f.release(f.alloc(first, 10*MiB))
	f.alloc(first.Window(tarn.Persistent), MiB+1)
	f.alloc(second.Window(tarn.Dedicated), 2*MiB)
	f.ok(first.Spill(f.alloc(second, 3*MiB, tarn.Spillable())))
	last := f.alloc(second, 4*MiB-1)
	f.equal("live bytes", f.liveIn(a), 10*MiB)
	for _, alloc := range []func(int64, ...tarn.AllocOption) (tarn.Buffer, error){
		first.Alloc, second.Alloc, first.TryAlloc, first.Window(tarn.Persistent).Alloc, first.Window(tarn.Dedicated).Alloc,
	} {
		_, err := alloc(1)
		full, ok := errors.AsType[*tarn.AccountFullError](err)
		if !ok || !errors.Is(err, tarn.ErrOutOfMemory) || full.Live != 10*MiB || !strings.Contains(err.Error(), `account "acme"`) {
			t.Errorf("got %v", err)
		}
	}
	f.alloc(f.s, 20*MiB)
	f.release(last)
	f.alloc(first, 4*MiB-1)
}

func TestAResizeIsChargedOnlyForTheNewSize(t *testing.T) {
	f := onHost.plain(t)
	a := f.account("acme", 8*MiB)
	streams := []*tarn.Stream{f.streamOf(a, 0), f.streamOf(a, 0)}
	b := f.filled(streams[0], MiB, 7)
	for i, size := range []int64{5 * MiB, 5*MiB + KiB, 8 * MiB, 7 * MiB, 8 * MiB} {
		b = f.keep(streams[(i+1)%2].Resize(b, size))
		f.equal("live bytes", f.liveIn(a), size)
		f.hasRoomFor(8*MiB-size, streams...)
	}
	f.is(errorOf(streams[0].Resize(b, 8*MiB+1)), tarn.ErrOutOfMemory)
	f.holds(f.view(b, 0, MiB), 7)

	other := f.account("other", 9*MiB)
	f.keep(f.streamOf(other, 0).Resize(b, 9*MiB))
	f.equal("bytes left with the first account", f.liveIn(a), 0)
	f.equal("bytes of the account that resized", f.liveIn(other), 9*MiB)
}

// The goroutines take their bytes from a count of their own first, so every request is within the limit.
func TestAnAccountIsChargedExactlyWhileItsStreamsRunAtOnce(t *testing.T) {
	const limit = 24 * MiB
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 2*limit + MiB})
	var all sync.WaitGroup
	for _, a := range []*tarn.Account{f.account("a", limit), f.account("b", limit)} {
		taken := new(atomic.Int64)
		for i := range uint64(4) {
			s, random := f.streamOf(a, 0), rand.New(rand.NewPCG(1, i))
			all.Go(func() {
				var held []tarn.Buffer
				for step := 0; step < 1000 || len(held) > 0; step++ {
					size := 1 + random.Int64N(2*MiB)
					if step < 1000 && taken.Add(size) <= limit {
						b, err := s.Alloc(size)
						if usage, _ := a.Usage(); err != nil || usage.Live > limit {
							t.Errorf("with %v: %v", usage, err)
							return
						}
						held = append(held, b)
						continue
					}
					if step < 1000 {
						taken.Add(-size)
					}
					if len(held) > 0 {
						_ = held[0].Release() // Close reports any that is left
						taken.Add(-held[0].Size())
						held = held[1:]
					}
				}
			})
		}
	}
	all.Wait()
}

const secret = 0xa5

func (f *fixture) blank(what string, s *tarn.Stream, b tarn.Buffer) {
	f.t.Helper()
	got, err := s.Read(f.t.Context(), b)
	f.ok(err)
	if bytes.IndexByte(got, secret) >= 0 {
		f.t.Errorf("%s shows another's bytes: %s", what, runLengths(got))
	}
}

func TestAnAccountNeverGetsMemoryWithAnothersBytes(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		for _, mode := range []tarn.Mode{tarn.Auto, tarn.Persistent, tarn.Dedicated} {
			f := p.start(t, hardware{}, tarn.Config{Budget: 8 * MiB})
			spy := f.streamOf(f.account("spy", 0), 0).Window(mode)
			for _, victim := range []*tarn.Stream{f.streamOf(f.account("victim", 0), 0), f.s} {
				f.release(f.filled(victim, 8*MiB, secret))
				kept := f.filled(victim, MiB, secret) // the rest of its page is a hole
				for _, size := range []int64{5 * MiB, 100} {
					b := f.alloc(spy, size)
					f.blank("a hole", spy, b)
					f.release(b)
				}
				f.release(kept, f.filled(victim, 6*MiB, secret))
				b := f.alloc(spy, 4*MiB)
				b = f.keep(spy.Resize(b, 6*MiB))
				f.blank("an empty page", spy, b)
				f.release(b)
			}
		}
	})
}

func TestAPlannedSlotIsClearedForAnAccount(t *testing.T) {
	f := onHost.plain(t)
	finish, err := f.svc.RecordPlan()
	f.ok(err)
	f.release(f.alloc(f.s, MiB))
	plan, err := finish(t.Context())
	f.ok(errors.Join(err, f.svc.UsePlan(plan)))
	f.release(f.filled(f.s, MiB, secret))
	spy := f.streamOf(f.account("spy", 0), 0)
	b := f.alloc(spy, MiB)
	f.ok(spy.Abort(errCancelled))
	f.blank("a planned slot", spy, b)
	f.equal("hits", f.report().Plan.Hits, 2)
}

// A kernel sees its arguments rounded up to whole words, and an empty one as a placeholder.
func TestAnAccountsKernelsSeeNothingThatOthersLeftOnTheWay(t *testing.T) {
	f := onWGPU.plain(t)
	spy := f.streamOf(f.account("spy", 0), 0)
	peek := func(what string, b tarn.Buffer) {
		out := f.filled(spy, 64*KiB, 0)
		f.ok(f.add(spy, out, b, 0))
		f.blank(what, spy, out)
	}
	for _, size := range []int64{9, 40*KiB + 1} {
		f.ok(f.s.Write(f.alloc(f.s, size+3), bytes.Repeat([]byte{secret}, int(size+3))))
		f.ok(f.s.Sync(t.Context()))
		b := f.alloc(spy, size)
		f.ok(spy.Write(b, make([]byte, size)))
		peek("the padding of a write", b)
	}

	f.ok(f.add(f.s, f.alloc(f.s, 64), f.view(f.filled(f.s, 64, secret), 4, 32), 0))
	f.ok(f.s.Sync(t.Context()))
	peek("scratch memory", f.view(f.filled(spy, 64, 0), 4, 5))

	swap := f.kernel(tarn.Source{Name: "swap", WGSL: `
		@group(0) @binding(0) var<storage, read_write> empty: array<u32>;
		@group(0) @binding(1) var<storage, read_write> x: array<u32>;
		@compute @workgroup_size(1) fn main() { let was = empty[0]; empty[0] = x[0]; x[0] = was; }`})
	f.ok(f.s.Launch(swap, oneGroup, tarn.InOut(f.alloc(f.s, 0)), tarn.InOut(f.filled(f.s, 4, secret))))
	f.ok(f.s.Sync(t.Context()))
	out := f.filled(spy, 4, 0)
	f.ok(spy.Launch(swap, oneGroup, tarn.InOut(f.alloc(spy, 0)), tarn.InOut(out)))
	f.blank("an empty argument", spy, out)
}

func TestMemoryIsClearedOnlyWhenItChangesHands(t *testing.T) {
	f := onHost.plain(t)
	var cleared, fresh atomic.Int64
	f.faults.FailIf(devicetest.SlowCompletion, func(c device.Command) bool {
		if c.Op == device.Fill {
			cleared.Add(c.Dst.Size)
		}
		fresh.Or(int64(c.Fresh))
		return false
	})
	a := f.account("a", 0)
	first, second, other := f.streamOf(a, 0), f.streamOf(a, 0), f.streamOf(f.account("b", 0), 0)
	for i, c := range []struct {
		s    *tarn.Stream
		want int64
	}{{first, 32 * MiB}, {first, 0}, {second, 0}, {first, 0}, {other, 32 * MiB}, {f.s, 0}, {other, 32 * MiB}} {
		b := f.alloc(c.s, 32*MiB)
		if c.s != f.s {
			f.ok(f.add(c.s, f.view(b, 0, KiB), f.view(b, KiB, KiB), 1))
		}
		f.ok(c.s.Sync(t.Context(), b))
		f.release(b)
		if got := cleared.Swap(0); got != c.want {
			t.Errorf("allocation %d cleared %d bytes, want %d", i+1, got, c.want)
		}
	}
	f.equal("outputs that may go by way of others' spare buffers", fresh.Load(), 0)
}

func TestClosingAnAccountEndsAllThatItHas(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{SpillBudget: GiB})
	a := f.account("acme", 16*MiB)
	s, closed := f.streamOf(a, 0), f.streamOf(a, 0)
	weights, result := f.filled(f.s, KiB, 1), f.filled(f.s, KiB, 9)
	x, spilled, orphan := f.filled(s, KiB, 2), f.alloc(s, MiB, tarn.Spillable()), f.alloc(closed.Window(tarn.Dedicated), 8*MiB)
	retained := f.keep(x.Retain())
	view := f.view(retained, 0, 4)
	f.ok(errors.Join(closed.Close(), s.Spill(spilled)))
	g := f.capture(s, func() { f.ok(f.add(s, x, weights, 1)) })
	pin, err := s.Pin(tarn.In(weights))
	f.ok(err)
	waiting := f.waitFor(t.Context(), s, 15*MiB, 1)
	f.ok(f.add(s, result, x, 1))

	f.ok(errors.Join(a.Close(), a.Close()))
	f.is((<-waiting).err, tarn.ErrClosed)
	for _, b := range []tarn.Buffer{x, retained, view, spilled, orphan} {
		f.is(errorOf(f.s.Read(t.Context(), b)), tarn.ErrReleased)
		f.is(errorOf(b.Retain()), tarn.ErrReleased)
		f.is(b.Release(), tarn.ErrReleased)
	}
	f.is(f.s.Replay(g), tarn.ErrReleased)
	f.is(pin.Unpin(), tarn.ErrReleased)
	f.is(errorOf(s.Alloc(1)), tarn.ErrClosed)
	f.is(errorOf(f.svc.OpenStream(tarn.StreamConfig{Account: a})), tarn.ErrClosed)
	f.is(errorOf(f.s.Read(t.Context(), result)), tarn.ErrClosed)
	f.holds(weights, 1)
	usage := f.report().Usage
	usage.Reserved = 0
	if want := (tarn.Usage{Buffers: 2, Live: 2 * KiB}); usage != want {
		t.Errorf("the service has %+v, want %+v", usage, want)
	}
}

func TestAnothersGraphOutlivesTheAccountWhoseBufferItNames(t *testing.T) {
	f := onHost.plain(t)
	a := f.account("acme", 0)
	x, out := f.filled(f.streamOf(a, 0), KiB, 4), f.alloc(f.s, KiB)
	retained := f.keep(x.Retain())
	g := f.capture(f.s, func() { f.ok(f.add(f.s, out, x, 1)) })
	f.ok(errors.Join(f.s.Sync(t.Context()), a.Close()))
	f.is(f.s.Fill(retained, 0), tarn.ErrReleased)
	f.ok(f.s.Replay(g))
	f.holds(out, 5)
	f.ok(g.Release())
	f.equal("live bytes", f.liveIn(a), 0)
}

func TestAnAccountClosesWhileItsHandlesAreRetainedAndReleased(t *testing.T) {
	f := onHost.plain(t)
	for range 200 {
		a := f.account("", 0)
		s := f.streamOf(a, 0)
		x := f.alloc(s, KiB)
		var all sync.WaitGroup
		for range 3 {
			all.Go(func() {
				for b, err := x.Retain(); err == nil; b, err = x.Retain() {
					_, _ = s.Alloc(100) // the account ends this one
					_ = b.Release()     // or else the account has
				}
			})
		}
		f.ok(a.Close())
		all.Wait()
		f.equal("live buffers", f.report().Usage.Buffers, 0)
	}
}

func TestAnAccountClosesWithItsActor(t *testing.T) {
	for name, end := range map[string]func(*actor.RootContext, *actor.PID){
		"stop":  (*actor.RootContext).Stop,
		"crash": func(root *actor.RootContext, pid *actor.PID) { root.Send(pid, errCancelled) },
	} {
		t.Run(name, func(t *testing.T) {
			f := onHost.start(t, hardware{}, tarn.Config{Budget: MiB})
			root, a := f.svc.ActorSystem().Root, f.account("acme", 0)
			pid := root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
				if err, ok := ctx.Message().(error); ok {
					panic(err)
				}
			}))
			f.ok(a.CloseWith(pid))
			b := f.alloc(f.streamOf(a, 0), MiB)
			waiting := f.waitFor(t.Context(), f.s, MiB, 1)
			end(root, pid)
			f.release(f.served(waiting))
			f.is(b.Release(), tarn.ErrReleased)

			f.ok(root.StopFuture(pid).Wait())
			late := f.account("late", 0)
			f.alloc(f.streamOf(late, 0), MiB)
			f.ok(late.CloseWith(pid))
			until(t, "the account of an actor that had already stopped is closed", func() bool { return f.liveIn(late) == 0 })
		})
	}
}

func TestBadAccountsAreRefused(t *testing.T) {
	f, other := onHost.plain(t), onHost.plain(t)
	f.is(errorOf(f.svc.NewAccount(tarn.AccountConfig{Limit: -1})), tarn.ErrInvalid)
	f.is(errorOf(f.svc.NewAccount(tarn.AccountConfig{Name: strings.Repeat("x", 1025)})), tarn.ErrLimit)
	f.is(errorOf(f.svc.OpenStream(tarn.StreamConfig{Account: other.account("", 0)})), tarn.ErrForeign)
	f.is(errorOf(f.svc.OpenStream(tarn.StreamConfig{Account: new(tarn.Account)})), tarn.ErrInvalid)
	f.is(f.account("", 0).CloseWith(nil), tarn.ErrInvalid)
	var none *tarn.Account
	f.is(errors.Join(none.Close(), errorOf(none.Usage())), tarn.ErrInvalid)
}

func TestAResizeIsChargedInFullWhileACaptureKeepsTheOldBuffer(t *testing.T) {
	f := onHost.plain(t)
	a := f.account("acme", 8*MiB)
	s, recorder := f.streamOf(a, 0), f.streamOf(a, 0)
	b := f.filled(s, 7*MiB, 1)
	f.ok(errors.Join(recorder.PrepareCapture(), recorder.BeginCapture(), recorder.Fill(b, 2)))
	f.is(errorOf(s.Resize(b, 8*MiB)), tarn.ErrOutOfMemory)
	f.ok(recorder.AbandonCapture())
	f.keep(s.Resize(b, 8*MiB))
}

func TestClosingAnAccountEndsTheGraphsAndPinsOfAStreamThatHasNoBuffers(t *testing.T) {
	f := onHost.plain(t)
	a, weights := f.account("acme", 0), f.filled(f.s, KiB, 1)
	recorder, pinner := f.streamOf(a, 0), f.streamOf(a, 0)
	g := f.capture(recorder, func() { f.ok(recorder.Fill(weights, 2)) })
	pin, err := pinner.Pin(tarn.In(weights))
	f.ok(errors.Join(err, recorder.Close(), pinner.Close()))
	f.cleanup()
	f.cleanup()
	f.ok(a.Close())
	f.is(f.s.Replay(g), tarn.ErrReleased)
	f.is(pin.Unpin(), tarn.ErrReleased)
}

func TestStreamsThatComeAndGoCauseNoRefusalWithinTheLimit(t *testing.T) {
	f := onHost.plain(t)
	acme := f.account("acme", MiB)
	streams, done := []*tarn.Stream{f.streamOf(acme, 0), f.streamOf(acme, 0)}, make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < 1000 && err == nil; i++ {
			s := must.Get(f.svc.OpenStream(tarn.StreamConfig{Account: acme}))
			b, refusal := s.Alloc(1)
			err = errors.Join(refusal, b.Release(), s.Close())
		}
		done <- err
	}()
	defer func() { f.ok(<-done) }()
	for i := 0; len(done) == 0; i++ {
		b, err := streams[i%2].Alloc(MiB - KiB)
		f.ok(errors.Join(err, b.Release()))
	}
}
