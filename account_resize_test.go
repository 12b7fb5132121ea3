package tarn_test

import (
	"errors"
	"io"
	"sync"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/internal/testing/must"
)

// holdByRead keeps a buffer from ending, as a move or a spill may at any time.
func (f *fixture) holdByRead(b tarn.Buffer) (end func()) {
	from, to := io.Pipe()
	read, s := make(chan error), f.stream("")
	go func() { read <- errors.Join(s.ReadTo(f.t.Context(), to, b), to.Close()) }()
	f.ok(errorOf(from.Read(make([]byte, 1))))
	return func() {
		f.ok(errorOf(io.Copy(io.Discard, from)))
		f.ok(<-read)
	}
}

// hasRoomFor checks that each of an account's streams can have just so many more bytes.
func (f *fixture) hasRoomFor(bytes int64, streams ...*tarn.Stream) {
	f.t.Helper()
	for _, s := range streams {
		f.is(errorOf(s.Alloc(bytes+1)), tarn.ErrOutOfMemory)
		f.release(f.alloc(s, bytes))
	}
}

// beginResize returns once the resize has its new buffer. The device must be held, so that it then waits for its copy.
func (f *fixture) beginResize(s *tarn.Stream, old tarn.Buffer, size int64) (finish func() (tarn.Buffer, error)) {
	before, done := f.report().Usage.Buffers, make(chan error, 1)
	var resized tarn.Buffer
	go func() {
		var err error
		resized, err = s.Resize(old, size)
		done <- err
	}()
	until(f.t, "the resize has its new buffer", func() bool { return f.report().Usage.Buffers > before })
	return func() (tarn.Buffer, error) {
		err := <-done
		return resized, err
	}
}

func TestAResizeIsChargedOnlyForTheNewSizeWhileTheOldBufferIsHeld(t *testing.T) {
	for _, lent := range []bool{false, true} {
		for resizer := range 3 {
			f := onHost.start(t, hardware{}, tarn.Config{Budget: 128 * MiB})
			a, filler := f.account("acme", 64*MiB), f.alloc(f.s.Window(tarn.Dedicated), 64*MiB)
			streams := []*tarn.Stream{f.streamOf(a, 0), f.streamOf(a, 0), f.streamOf(a, 0)}
			first := int64(16 * MiB)
			if lent {
				first = 60 * MiB
			}
			f.keep(streams[1].Resize(f.alloc(streams[1], first), 16*MiB))
			reserved := f.report().Usage.Reserved
			old := f.alloc(streams[0], 24*MiB, tarn.Zeroed())
			if borrowed := f.report().Usage.Reserved == reserved; borrowed != lent {
				t.Fatalf("the buffer was lent: %t, want %t", borrowed, lent)
			}
			f.release(filler)
			endRead := f.holdByRead(old)
			f.keep(streams[resizer].Resize(old, 40*MiB))
			f.equal("live bytes during the read", f.liveIn(a), 56*MiB)
			f.hasRoomFor(8*MiB, streams...)
			endRead()
			f.equal("live bytes after it", f.liveIn(a), 56*MiB)
			f.hasRoomFor(8*MiB, streams...)
		}
	}
}

func TestResizesThatOverlapLeaveAnAccountJustItsLimit(t *testing.T) {
	f := onHost.plain(t)
	acme := f.account("acme", 64*MiB)
	a, b, c := f.streamOf(acme, 0), f.streamOf(acme, 0), f.streamOf(acme, 0)
	x, y := f.alloc(a, 24*MiB, tarn.Zeroed()), f.alloc(b, 32*MiB, tarn.Zeroed())
	endRead := f.holdByRead(y)
	f.ok(a.Sync(t.Context()))
	f.faults.Hold()
	finishY, finishX := f.beginResize(c, y, 33*MiB), f.beginResize(b, x, 25*MiB)
	f.faults.Release()
	y, x = f.keep(finishY()), f.keep(finishX())
	endRead()
	f.hasRoomFor(6*MiB, a, b, c)

	f.release(x, y)
	f.ok(errors.Join(a.Close(), b.Close(), c.Close()))
	f.cleanup()
	f.hasRoomFor(64*MiB, f.streamOf(acme, 0))
}

func TestAResizeIsChargedInFullIfItsBufferIsPinnedMeanwhile(t *testing.T) {
	f := onHost.plain(t)
	acme := f.account("acme", 32*MiB)
	a, b := f.streamOf(acme, 0), f.streamOf(acme, 0)
	x := f.alloc(a, 24*MiB, tarn.Zeroed())
	f.ok(a.Sync(t.Context()))
	f.faults.Hold()
	finish, pinned := f.beginResize(b, x, 30*MiB), make(chan error, 1)
	var pin *tarn.Pin
	go func() {
		var err error
		pin, err = a.Pin(tarn.In(x))
		pinned <- err
	}()
	until(t, "the buffer is pinned", func() bool { return f.report().Usage.Pinned > 0 })
	f.faults.Release()
	f.ok(<-pinned)
	f.is(errorOf(finish()), tarn.ErrOutOfMemory)
	f.hasRoomFor(8*MiB, a, b)
	f.ok(pin.Unpin())
}

func TestAResizeFailsIfItsBufferIsRetainedMeanwhile(t *testing.T) {
	for _, first := range []bool{true, false} {
		f := onHost.plain(t)
		acme := f.account("acme", 32*MiB)
		s := f.streamOf(acme, 0)
		x := f.filled(s, 24*MiB, 7)
		if original := x; !first {
			x = f.keep(original.Retain())
			f.release(original)
		}
		f.ok(s.Sync(t.Context()))
		f.faults.Hold()
		finish := f.beginResize(s, x, 30*MiB)
		other := f.keep(x.Retain())
		f.faults.Release()
		f.is(errorOf(finish()), tarn.ErrInvalid)
		f.holds(other, 7)
		f.hasRoomFor(8*MiB, s)

		f.release(other)
		x = f.keep(s.Resize(x, 30*MiB))
		f.holds(must.Get(x.Slice(0, 24*MiB)), 7)
		f.hasRoomFor(2*MiB, s)
	}
}

func TestNothingComesToKeepABufferThatAResizeHasStoppedChargingFor(t *testing.T) {
	for name, keep := range map[string]func(tarn.Buffer) []actors.Request{
		"a pin": func(x tarn.Buffer) []actors.Request { return []actors.Request{actors.Pin{Arg: tarn.Out(x)}} },
		"a recording": func(x tarn.Buffer) []actors.Request {
			return []actors.Request{actors.PrepareCapture{}, actors.BeginCapture{}, actors.Fill{Buffer: x}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := onHost.plain(t)
			acme := f.account("acme", 32*MiB)
			s, busy := f.streamOf(acme, 0), f.streamOf(acme, 0)
			x, y := f.alloc(s, 24*MiB), f.filled(busy, MiB, 1)
			f.ok(busy.Sync(t.Context()))
			f.faults.Hold()
			finish := f.beginResize(busy, y, 2*MiB)
			future := f.svc.ActorSystem().Root.RequestFuture(busy.PID(), actors.Batch{Requests: keep(x)}, concPatience)
			f.keep(s.Resize(x, 28*MiB))
			f.faults.Release()
			f.keep(finish())
			answer, err := future.Result()
			f.ok(err)
			reply, _ := answer.(*actors.Reply)
			f.is(reply.Err, tarn.ErrReleased)
			f.equal("live bytes of the service", f.report().Usage.Live, 30*MiB)
		})
	}
}

func TestABufferStaysChargedWhileItsRecordingBecomesAGraph(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 64 * MiB, SpillBudget: 8 * MiB})
	acme := f.account("acme", 32*MiB)
	s := f.streamOf(acme, 0)
	x, spilled := f.alloc(s, 8*MiB), f.filled(f.s, 4*MiB, 1, tarn.Spillable())
	f.ok(f.s.Spill(spilled))
	f.cleanup()
	f.ok(errors.Join(f.s.PrepareCapture(), f.s.BeginCapture(), f.s.Fill(x, 1), f.s.Fill(spilled, 2)))
	reserved, ended := f.report().Usage.Reserved, make(chan error)
	f.faults.Hold()
	var graph *tarn.Graph
	go func() {
		var err error
		graph, err = f.s.EndCapture()
		ended <- err
	}()
	until(t, "the spilled buffer is on its way back", func() bool { return f.report().Usage.Reserved > reserved })
	f.keep(s.Resize(x, 12*MiB))
	f.faults.Release()
	f.ok(<-ended)
	f.hasRoomFor(12*MiB, s)
	f.ok(graph.Release())
	f.hasRoomFor(20*MiB, s)
}

func TestShrinkingABufferThatIsHeldServesTheAccountsWaiter(t *testing.T) {
	for _, size := range []int64{MiB, 0} {
		f := onHost.plain(t)
		acme := f.account("acme", 32*MiB)
		a, b := f.streamOf(acme, 0), f.streamOf(acme, 0)
		x := f.filled(a, 24*MiB, 1)
		endRead := f.holdByRead(x)
		waiter := f.waitFor(t.Context(), b, 16*MiB, 1)
		f.keep(a.Resize(x, size))
		f.served(waiter)
		f.equal("live bytes", f.liveIn(acme), 16*MiB+size)
		endRead()
	}
}

// awaitParked returns once a call on the stream is waiting for something.
func (f *fixture) awaitParked(s *tarn.Stream) {
	f.t.Helper()
	until(f.t, "the stream's call waits", func() bool { return errors.Is(errorOf(s.TryAlloc(-1)), tarn.ErrBusy) })
}

// occupy keeps a stream's turn, in the observer of an empty allocation, until leave is called or the test ends.
func (f *fixture) occupy(s *tarn.Stream) (leave func() error) {
	f.t.Helper()
	inTurn, left := make(chan struct{}), make(chan struct{})
	stop, err := f.svc.Observe(func(e tarn.Event) {
		if e.Kind == tarn.BufferAllocated && e.Size == 0 {
			close(inTurn)
			<-left
		}
	})
	f.ok(err)
	empty := concGo(func() error { return must.Get(s.Alloc(0)).Release() })
	<-inTurn
	leave = sync.OnceValue(func() error {
		defer stop()
		close(left)
		return <-empty
	})
	f.t.Cleanup(func() { f.ok(leave()) })
	return leave
}

// consulting is a backend that asks before it creates a page.
type consulting struct {
	*host.Backend
	ask func(size int64) error
}

func (c *consulting) Create(kind device.Kind, size int64) (device.Buffer, error) {
	if kind == device.Main && c.ask != nil {
		if err := c.ask(size); err != nil {
			return 0, err
		}
	}
	return c.Backend.Create(kind, size)
}

func TestAShrinkThatFallsBackToItsOwnSliceIsChargedAgain(t *testing.T) {
	backend := &consulting{Backend: host.New(host.Options{})}
	f, err := startOn(t, backend, backend, tarn.Config{Budget: 32 * MiB})
	f.ok(err)
	acme := f.account("acme", 16*MiB)
	a, b := f.streamOf(acme, 0), f.streamOf(acme, 0)
	x, filler := f.filled(a.Window(tarn.Dedicated), 8*MiB, 7), f.alloc(f.s.Window(tarn.Dedicated), 24*MiB)
	pin, err := a.Pin(tarn.In(x))
	f.ok(err)

	// The buffer goes to host memory to make room for a page that the driver refuses. While it comes back, a request
	// that is beyond the limit takes back the quota that the resize was given.
	refusals := make(chan error, 1)
	backend.ask = func(size int64) error {
		if size < 8*MiB {
			return device.ErrOutOfMemory
		}
		backend.ask = nil
		refusals <- errorOf(a.TryAlloc(16 * MiB))
		return nil
	}
	// The resize is charged while the buffer is pinned, and then waits for its stream until the pin has ended.
	leave := f.occupy(a)
	resized := concGo(func() (err error) {
		x, err = b.Resize(x, 2*MiB)
		return err
	})
	f.awaitParked(b)
	f.ok(errors.Join(pin.Unpin(), leave(), <-resized))
	f.holds(f.keep(x, nil), 7)
	f.equal("requests that were made while it came back", int64(len(refusals)), 1)
	f.is(<-refusals, tarn.ErrOutOfMemory)

	f.release(filler)
	f.hasRoomFor(14*MiB, a, b)
}
