package tarn_test

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/device/host"
)

// blocking is a user's wrapper of a backend, in which the next call of one method can be made to block.
type blocking struct {
	*host.Backend
	optIn            bool
	method           atomic.Pointer[string]
	entered, unblock chan struct{}
}

func (b *blocking) Abilities() device.Abilities {
	abilities := b.Backend.Abilities()
	if b.optIn {
		abilities.Backend, abilities.QuickCalls = b, false
	}
	return abilities
}

func (b *blocking) enter(method string) {
	if p := b.method.Load(); p != nil && *p == method && b.method.CompareAndSwap(p, nil) {
		close(b.entered)
		<-b.unblock
	}
}

func (b *blocking) Compile(source device.Source) (device.Kernel, []device.Param, error) {
	b.enter("Compile")
	return b.Backend.Compile(source)
}

func (b *blocking) Create(kind device.Kind, size int64) (device.Buffer, error) {
	b.enter("Create")
	return b.Backend.Create(kind, size)
}

func (b *blocking) Destroy(id device.Buffer) {
	b.enter("Destroy")
	b.Backend.Destroy(id)
}

func (b *blocking) Submit(batch device.Batch) ([]device.Failure, error) {
	b.enter("Submit")
	return b.Backend.Submit(batch)
}

// onBlocking opens a fixture. Its fault injector objects to two calls at once, unless the wrapper opts in.
func onBlocking(t *testing.T, optIn bool, config tarn.Config) (*fixture, *blocking) {
	b := &blocking{Backend: host.New(host.Options{}), optIn: optIn, entered: make(chan struct{}), unblock: make(chan struct{})}
	f := &fixture{t: t, faults: devicetest.NewFaulty(b, devicetest.Options{}), kernels: map[string]*tarn.Kernel{}}
	config.Backend = f.faults
	var err error
	f.svc, err = tarn.Open(config)
	f.ok(err)
	t.Cleanup(func() { f.finish(config.Budget) })
	f.s = f.stream("main")
	return f, b
}

// during runs calls, which must return, while another call is stuck in a method of the backend.
func (b *blocking) during(f *fixture, method string, stuck, calls func() error) {
	f.t.Helper()
	b.method.Store(&method)
	outcome := concGo(stuck)
	<-b.entered
	err := f.returns(calls)
	close(b.unblock)
	f.ok(errors.Join(err, <-outcome))
}

func (f *fixture) returns(calls func() error) error {
	select {
	case err := <-concGo(calls):
		return err
	case <-time.After(concPatience):
		return errors.New("a call waited")
	}
}

func briefly(call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
	defer cancel()
	if err := call(ctx); !errors.Is(err, context.DeadlineExceeded) {
		return errors.Join(errors.New("the deadline was not what ended the call"), err)
	}
	return nil
}

// everyCall makes each call that needs nothing new of the driver, and leaves x full of threes.
func (f *fixture) everyCall(s *tarn.Stream, x tarn.Buffer) error {
	warm, errWarm := s.Alloc(64)
	zeroed, errZeroed := s.TryAlloc(64, tarn.Zeroed())
	future := f.svc.ActorSystem().Root.RequestFuture(s.PID(), actors.Launch{
		Kernel: f.kernel(addSource), Grid: oneGroup, Args: []tarn.Arg{tarn.In(x), tarn.Out(x), tarn.Uniform(uint32(0))},
	}, concPatience)
	err := errors.Join(errWarm, errZeroed, future.Wait(), warm.Release(), zeroed.Release(), s.Write(x, bytes.Repeat([]byte{1}, 64)))
	for range 100 {
		err = errors.Join(err, f.add(s, x, x, 0))
	}
	return errors.Join(err, f.add(s, x, x, 2), errorOf(f.svc.Usage()), errorOf(s.Report()), errorOf(f.svc.NewStream("")),
		briefly(func(ctx context.Context) error { return errorOf(s.Read(ctx, x)) }),
		briefly(func(ctx context.Context) error { return s.Sync(ctx) }), briefly(f.svc.Cleanup))
}

func TestFieldANobodyWaitsForTheCompiler(t *testing.T) {
	f, b := onBlocking(t, false, tarn.Config{})
	x, large := f.alloc(f.s, 64), f.alloc(f.s, 5*MiB)
	f.kernel(addSource)
	b.during(f, "Compile", func() error { return errorOf(f.svc.Compile(invertSource)) }, func() error {
		return errors.Join(f.everyCall(f.s, x), f.s.Write(large, bytes.Repeat([]byte{9}, 5*MiB)))
	})
	f.holds(x, 3)
	f.holds(large, 9)
}

func TestFieldAWorkGoesOnBesideACompilerThatAllowsIt(t *testing.T) {
	f, b := onBlocking(t, true, tarn.Config{})
	b.during(f, "Compile", func() error { return errorOf(f.svc.Compile(invertSource)) }, func() error {
		x := f.filled(f.s, MiB, 1)
		f.ok(f.add(f.s, x, x, 2))
		f.holds(x, 3)
		return nil
	})
}

func TestNoLaunchOrAllocationWaitsForAnotherCallersDriverCall(t *testing.T) {
	for method, call := range map[string]func(f *fixture, other *tarn.Stream, b tarn.Buffer) error{
		"Submit":  func(_ *fixture, s *tarn.Stream, b tarn.Buffer) error { return errors.Join(s.Fill(b, 1), s.Flush()) },
		"Create":  func(f *fixture, s *tarn.Stream, _ tarn.Buffer) error { return f.alloc(s, 8*MiB).Release() },
		"Destroy": func(_ *fixture, s *tarn.Stream, b tarn.Buffer) error { return errors.Join(b.Release(), s.Flush()) },
	} {
		t.Run(method, func(t *testing.T) {
			f, b := onBlocking(t, false, tarn.Config{FlushDelay: -1})
			other, x := f.stream("other"), f.filled(f.s, 64, 0)
			own := f.alloc(other.Window(tarn.Dedicated), 64)
			f.kernel(addSource)
			b.during(f, method, func() error { return errors.Join(call(f, other, own), errorOf(f.svc.Usage())) },
				func() error { return f.everyCall(f.s, x) })
			f.holds(x, 3)
		})
	}
}

func TestAStreamGoesOnWhileItsPageIsBeingMovedAndKeepsWhatItWrites(t *testing.T) {
	f, b := onBlocking(t, false, tarn.Config{FlushDelay: -1})
	f.release(f.alloc(f.s, 32*MiB))
	moving, small := f.filled(f.s, MiB, 1), f.alloc(f.s, 64)
	f.ok(f.s.Sync(t.Context()))
	b.during(f, "Submit", func() error { return f.svc.Cleanup(t.Context()) }, func() error {
		return errors.Join(f.s.Fill(moving, 2), f.s.Fill(small, 3), f.alloc(f.s, 64).Release())
	})
	f.holds(moving, 2)
	f.equal("moves while it was written", f.report().Totals.Moves, 0)
	f.cleanup()
	f.holds(moving, 2)
	f.equal("moves", f.report().Totals.Moves, 1)
}

func TestFieldBADeadlineHoldsWhileTheDriverBlocks(t *testing.T) {
	for _, method := range []string{"Submit", "Create"} {
		f, b := onBlocking(t, false, tarn.Config{FlushDelay: -1})
		x := f.filled(f.s, 64, 1)
		b.method.Store(&method)
		err := f.returns(func() error { return briefly(func(ctx context.Context) error { return errorOf(f.s.Read(ctx, x)) }) })
		close(b.unblock)
		f.ok(err)
		f.holds(x, 1)
	}
}

func TestFieldCALostReplyLeaksNothing(t *testing.T) {
	f := onHost.plain(t)
	root := f.svc.ActorSystem().Root
	timedOut := actor.NewFuture(f.svc.ActorSystem(), 0)
	f.is(timedOut.Wait(), actor.ErrTimeout)
	stopped := root.Spawn(actor.PropsFromFunc(func(actor.Context) {}))
	f.ok(root.StopFuture(stopped).Wait())
	for _, sender := range []*actor.PID{timedOut.PID(), stopped} {
		root.RequestWithCustomSender(f.s.PID(), actors.Alloc{Size: 8}, sender)
		root.RequestWithCustomSender(f.s.PID(), actors.Batch{Requests: []actors.Request{
			actors.Alloc{Size: 8}, actors.Flush{}, actors.Upload{Data: []byte{1}},
		}}, sender)
	}
	f.ok(f.s.Flush())
	f.equal("buffers", f.report().Usage.Buffers, 0)

	// A reply that has been received is its receiver's, wherever that sends it on to.
	answer, err := root.RequestFuture(f.s.PID(), actors.Upload{Data: []byte{5}}, concPatience).Result()
	f.ok(err)
	root.Send(stopped, answer)
	f.holds(f.keep(answer.(*actors.Reply).Buffer, nil), 5)
}

// waitsForRoom returns once a stream's call is waiting.
func waitsForRoom(s *tarn.Stream) {
	for b, err := s.TryAlloc(0); err == nil; b, err = s.TryAlloc(0) {
		_ = b.Release() // it has no bytes
		time.Sleep(100 * time.Microsecond)
	}
}

func TestFieldDOneStreamsReclaimLeavesOthersToGrow(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 128 * MiB})
	f.faults.Hold()
	f.release(f.filled(f.stream("busy").Window(tarn.Dedicated), 80*MiB, 1))
	var large tarn.Buffer
	outcome := concGo(func() (err error) {
		large, err = f.s.Alloc(100 * MiB)
		return err
	})
	waitsForRoom(f.s)
	for f.report().Totals.Submits == 0 {
		time.Sleep(100 * time.Microsecond)
	}
	other := f.stream("other")
	f.ok(f.returns(func() error {
		f.alloc(other, 256)
		f.alloc(other, 20*MiB)
		return nil
	}))
	// This would fit now, but only in the room that the first stream is waiting for.
	greedy := concGo(func() error { return errorOf(other.Alloc(20 * MiB)) })
	waitsForRoom(other)
	f.faults.Release()
	f.ok(<-outcome)
	f.is(<-greedy, tarn.ErrOutOfMemory)
	f.release(large)
}

func TestFieldEAWriteOrReplayThatCloseCutsShortIsTainted(t *testing.T) {
	f := onHost.plain(t)
	writer, replayer := f.stream("writer"), f.stream("replayer")
	written, replayed := f.filled(writer, 48*MiB, 1), f.filled(replayer, 64, 1)
	g := f.capture(replayer, func() {
		for range 3000 {
			f.ok(replayer.Fill(replayed, 2))
		}
	})
	f.ok(replayer.Sync(t.Context()))
	f.faults.Hold()
	write := concGo(func() error { return writer.Write(written, make([]byte, 48*MiB)) })
	replay := concGo(func() error { return replayer.Replay(g) })
	waitsForRoom(writer)
	waitsForRoom(replayer)
	for f.report().Unfinished <= 2048 {
		time.Sleep(100 * time.Microsecond)
	}
	f.ok(errors.Join(writer.Close(), replayer.Close()))
	f.is(<-write, tarn.ErrClosed)
	f.is(<-replay, tarn.ErrClosed)
	f.faults.Release()
	f.holds(f.view(written, 0, KiB), 0)
	f.is(f.s.Sync(t.Context(), f.view(written, 48*MiB-1, 1)), tarn.ErrClosed)
	f.is(f.s.Sync(t.Context(), replayed), tarn.ErrClosed)
}

// framework is a backend whose device other code uses too.
type framework struct{ *host.Backend }

func (framework) Abilities() device.Abilities {
	return device.Abilities{Shared: func() bool { return true }}
}

func TestNothingIsHeldBackOnASharedDevice(t *testing.T) {
	faults := devicetest.NewFaulty(framework{host.New(host.Options{})}, devicetest.Options{})
	svc, err := tarn.Open(tarn.Config{Backend: faults, FlushDelay: -1})
	f := &fixture{t: t, svc: svc, faults: faults, kernels: map[string]*tarn.Kernel{}}
	f.ok(err)
	defer f.finish(0)
	f.s = f.stream("main")
	x := f.alloc(f.s, 64)
	faults.Hold()
	for range 10 * 64 {
		f.ok(f.add(f.s, x, x, 1))
	}
	f.equal("submits", f.report().Totals.Submits, 10)
}

func TestFlushDoesNotWaitForALargeReadToBeReceived(t *testing.T) {
	f := onHost.plain(t)
	b := f.filled(f.s, 40*MiB, 1)
	f.faults.Hold()
	read := f.s.ReadAsync(t.Context(), make([]byte, b.Size()), b)
	f.ok(f.returns(f.s.Flush))
	f.faults.Release()
	f.ok(<-read)
}

func TestAcceptedWorkNeedsNoStagingThatWasNotPrepared(t *testing.T) {
	f := onHost.plain(t)
	b := f.filled(f.s, 40*KiB, 0)
	f.holds(b, 0)
	for i := range int64(40) {
		f.ok(f.s.Write(f.view(b, i*KiB, KiB), bytes.Repeat([]byte{1}, KiB)))
		f.faults.SetRates(devicetest.Rates{devicetest.RefusedCreate: 1})
	}
	f.holds(b, 1)
}
