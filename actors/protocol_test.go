package actors_test

import (
	"reflect"
	"runtime"
	"slices"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
)

func pointerTo(r actors.Request) actors.Request {
	p := reflect.New(reflect.TypeOf(r))
	p.Elem().Set(reflect.ValueOf(r))
	return p.Interface().(actors.Request)
}

func TestEveryMessageWorksAsAValueAndAsAPointer(t *testing.T) {
	for name, form := range map[string]func(actors.Request) actors.Request{
		"value": func(r actors.Request) actors.Request { return r }, "pointer": pointerTo,
	} {
		t.Run(name, func(t *testing.T) {
			l := newLauncher(t)
			do := func(r actors.Request) *actors.Reply {
				t.Helper()
				sent := form(r)
				reply := l.ask(sent)
				l.ok(reply.Err)
				if !reflect.DeepEqual(reply.Request, sent) {
					t.Fatalf("%T was answered as %T", sent, reply.Request)
				}
				return reply
			}
			var events []tarn.Event
			stop, err := l.svc.Observe(func(e tarn.Event) { events = append(events, e) })
			l.ok(err)
			dirty := l.upload(9, 9, 9)
			do(actors.Release{Buffer: dirty})
			a := l.own(do(actors.Alloc{Size: 3, Zeroed: true, Label: "a"}))
			b := l.own(do(actors.Upload{Data: []byte{1, 2, 3}, Label: "b", Mode: tarn.Dedicated}))
			stop()
			if e := events[len(events)-1]; e.Label != "b" || e.Mode != tarn.Dedicated || e.Stream != "work" {
				t.Errorf("the upload was announced as %+v", e)
			}
			l.gives(do(actors.Read{Buffer: a}), 0, 0, 0)
			do(actors.Write{Buffer: a, Data: []byte{7}})
			l.gives(do(actors.Read{Buffer: a}), 7, 0, 0)
			do(actors.Copy{Dst: a, Src: b})
			do(l.plus(a, a, 10))
			l.gives(do(actors.Read{Buffer: a}), 11, 12, 13)
			do(actors.Fill{Buffer: b, Pattern: 0x060504})
			indirect := l.plus(a, b, 0)
			indirect.Indirect = l.upload(tarn.AsBytes([]uint32{20, 1, 1})...)
			do(indirect)
			do(actors.Sync{Buffers: []tarn.Buffer{a}})
			l.gives(do(actors.Read{Buffer: a}), 24, 25, 26)

			l.ok(l.stream.PrepareCapture())
			l.ok(l.stream.BeginCapture())
			do(l.plus(a, a, 1))
			g, err := l.stream.EndCapture()
			l.ok(err)
			do(actors.Replay{Graph: g})
			l.ok(g.Release())
			do(actors.Flush{})
			l.gives(&do(actors.Batch{Requests: []actors.Request{form(actors.Read{Buffer: a})}}).Replies[0], 25, 26, 27)
			l.buffers(3)

			cold := l.own(do(actors.Upload{Data: []byte{1, 2, 3}, Spillable: true}))
			do(actors.Spill{Buffer: cold})
			l.spilled(3)
			do(actors.Prefetch{Buffer: cold})
			l.spilled(0)
			l.gives(do(actors.Read{Buffer: l.own(do(actors.Resize{Buffer: cold, Size: 2}))}), 1, 2)
		})
	}
}

func TestFlushSubmitsAndSyncWaitsWithoutHoldingUpLaterReplies(t *testing.T) {
	l := newLauncher(t)
	l.faults.Hold()
	l.upload(1)
	l.ok(l.ask(actors.Flush{}).Err)
	if report, err := l.svc.Report(); err != nil || report.Totals.Submits != 1 {
		t.Errorf("%d batches were submitted (%v)", report.Totals.Submits, err)
	}
	l.send(actors.Sync{})
	if reply := l.ask(actors.Flush{}); reply.Request != (actors.Flush{}) {
		t.Errorf("%T was answered before the device had finished", reply.Request)
	}
	l.faults.Release()
	l.ok(l.next().Err)
}

func TestMessagesAndCallsOfOneSenderKeepTheirOrder(t *testing.T) {
	l := newLauncher(t)
	b := l.upload(0)
	const rounds = 200
	for i := range byte(rounds) {
		l.send(actors.Write{Buffer: b, Data: []byte{i}})
		l.send(l.plus(b, b, 1))
		if i%10 == 0 {
			if got, err := l.stream.Read(t.Context(), b); err != nil || got[0] != i+1 {
				t.Fatalf("round %d read %v (%v)", i, got, err)
			}
		}
	}
	for i := range byte(rounds) {
		if write, ok := l.next().Request.(actors.Write); !ok || write.Data[0] != i {
			t.Fatalf("reply %d is out of order", i)
		}
		l.ok(l.next().Err)
	}
}

func TestBuffersMayBeReleasedStraightAfterSending(t *testing.T) {
	l := newLauncher(t)
	a, b := l.upload(1), l.upload(0)
	l.jam()
	l.send(l.plus(b, a, 1))
	l.send(actors.Read{Buffer: b})
	l.ok(a.Release())
	l.ok(b.Release())
	l.buffers(3)
	l.faults.Release()
	l.ok(l.next().Err)
	l.gives(l.next(), 2)
	l.buffers(1)
}

func TestKernelsAndGraphsMayBeReleasedStraightAfterSending(t *testing.T) {
	l := newLauncher(t)
	b := l.upload(1)
	l.ok(l.stream.PrepareCapture())
	l.ok(l.stream.BeginCapture())
	l.ok(l.ask(actors.Fill{Buffer: b, Pattern: 5}).Err)
	g, err := l.stream.EndCapture()
	l.ok(err)
	l.jam()
	l.send(actors.Replay{Graph: g})
	l.send(l.plus(b, b, 1))
	l.ok(g.Release())
	l.ok(l.add.Release())
	l.faults.Release()
	l.ok(l.next().Err)
	l.ok(l.next().Err)
	l.gives(l.ask(actors.Read{Buffer: b}), 6)
}

func TestBatchGoesOnPastAFailure(t *testing.T) {
	l := newLauncher(t)
	a, b := l.upload(1), l.upload(0)
	reply := l.ask(actors.Batch{Requests: []actors.Request{
		actors.Read{Buffer: b}, actors.Alloc{Size: -1}, l.plus(b, a, 1), actors.Release{Buffer: a}, actors.Fill{Buffer: a},
		actors.Batch{}, actors.Read{Buffer: b},
	}})
	l.is(reply.Err, tarn.ErrInvalid)
	for i, want := range []error{nil, tarn.ErrInvalid, nil, nil, tarn.ErrReleased, tarn.ErrInvalid, nil} {
		l.is(reply.Replies[i].Err, want)
	}
	l.gives(&reply.Replies[0], 0)
	l.gives(&reply.Replies[6], 2)
	l.ok(l.ask(actors.Batch{}).Err)
}

func TestMalformedMessagesAreAnsweredAndDoNothing(t *testing.T) {
	l := newLauncher(t)
	b := l.upload(1)
	fill := actors.Fill{Buffer: b, Pattern: 9}
	for _, message := range []any{
		nil, "hello", 7, (*actors.Alloc)(nil), (*actors.Batch)(nil), &actors.Reply{}, actors.Launch{}, actors.Read{}, actors.Release{},
		actors.Replay{}, actors.Batch{Requests: []actors.Request{fill, nil}}, actors.Batch{Requests: []actors.Request{fill, (*actors.Fill)(nil)}},
	} {
		l.root.Send(l.stream.PID(), message)
		l.is(l.ask(message).Err, tarn.ErrInvalid)
	}
	l.is(l.ask(actors.Batch{Requests: slices.Repeat([]actors.Request{fill}, actors.MaxRequests+1)}).Err, tarn.ErrLimit)
	l.gives(l.ask(actors.Read{Buffer: b}), 1)
}

func TestOverflowIsBusyButReleasesGetThrough(t *testing.T) {
	l := newLauncher(t)
	b, spare := l.upload(1), l.upload(1)
	l.jam()
	l.send(actors.Batch{Requests: slices.Repeat([]actors.Request{actors.Flush{}}, actors.MaxRequests-2)})
	l.is(l.ask(actors.Batch{Requests: []actors.Request{actors.Fill{Buffer: b}, actors.Flush{}}}).Err, tarn.ErrBusy)
	l.send(l.plus(b, b, 1))
	l.is(l.ask(l.plus(b, b, 10)).Err, tarn.ErrBusy)
	l.send(actors.Release{Buffer: spare})
	l.buffers(2)

	// Without a sender there is nobody to tell, so the request waits and is not lost.
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		l.root.Send(l.stream.PID(), l.plus(b, b, 100))
	}()
	for range 100 {
		runtime.Gosched()
	}
	l.faults.Release()
	<-sent
	for range 3 {
		l.ok(l.next().Err)
	}
	l.gives(l.ask(actors.Read{Buffer: b}), 102)
}

func TestTryAllocIsBusyWhileTheStreamWaitsForTheDevice(t *testing.T) {
	l := newLauncher(t)
	l.jam()
	for {
		b, err := l.stream.TryAlloc(0)
		if err != nil {
			l.is(err, tarn.ErrBusy)
			return
		}
		l.ok(b.Release())
		runtime.Gosched()
	}
}

func TestRequestsWithoutASenderRunAndLeakNothing(t *testing.T) {
	l := newLauncher(t)
	b := l.upload(1)
	for _, request := range []actors.Request{
		actors.Alloc{Size: 8}, actors.Batch{Requests: []actors.Request{actors.Upload{Data: []byte{1}}, l.plus(b, b, 1)}},
		actors.Read{Buffer: b}, actors.Alloc{Size: -1},
	} {
		l.root.Send(l.stream.PID(), request)
	}
	l.gives(l.ask(actors.Read{Buffer: b}), 2)
	l.buffers(1)
}

func TestFailuresComeBackInReplies(t *testing.T) {
	l := newLauncher(t)
	b := l.upload(1)
	l.is(l.ask(l.plus(b, b, 1<<20)).Err, tarn.ErrLimit)
	l.is(l.ask(actors.Sync{Buffers: []tarn.Buffer{b}}).Err, tarn.ErrLimit)
	if reply := l.ask(actors.Read{Buffer: b}); reply.Data != nil || reply.Err == nil {
		t.Errorf("a tainted buffer gave %v and %v", reply.Data, reply.Err)
	}
}
