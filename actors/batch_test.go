package actors_test

import (
	"bytes"
	"errors"
	"testing"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
)

func batch(requests ...actors.Request) actors.Batch { return actors.Batch{Requests: requests} }

func (l *launcher) slice(b tarn.Buffer, offset, size int64) tarn.Buffer {
	l.t.Helper()
	view, err := b.Slice(offset, size)
	l.ok(err)
	return view
}

// each checks the error of every request of a batch.
func (l *launcher) each(reply *actors.Reply, want ...error) {
	l.t.Helper()
	if len(reply.Replies) != len(want) {
		l.t.Fatalf("got %d replies and %v, want %d", len(reply.Replies), reply.Err, len(want))
	}
	for i, r := range reply.Replies {
		if !errors.Is(r.Err, want[i]) {
			l.t.Fatalf("request %d, a %T, gave %v, want %v", i, r.Request, r.Err, want[i])
		}
	}
}

func TestWholeRequestIsOneBatchThatCanBeSentAgain(t *testing.T) {
	l := newLauncher(t)
	in, out, grown, grid := actors.BufferFrom(0), actors.BufferFrom(1), actors.BufferFrom(3), actors.BufferFrom(5)
	indirect := l.plus(l.slice(l.slice(grown, 2, 4), 2, 2), l.slice(in, 1, 2), 0)
	indirect.Indirect = grid
	request := batch(
		actors.Upload{Data: []byte{1, 2, 3}}, actors.Alloc{Size: 3, Spillable: true}, l.plus(out, in, 10), actors.Resize{Buffer: out, Size: 6},
		actors.Copy{Dst: l.slice(grown, 3, 1), Src: l.slice(in, 0, 1)}, actors.Upload{Data: tarn.AsBytes([]uint32{20, 1, 1})}, indirect,
		actors.Spill{Buffer: grown}, actors.Prefetch{Buffer: grown}, actors.Sync{Buffers: []tarn.Buffer{in, grown}}, actors.Read{Buffer: grown},
		actors.Release{Buffer: in}, actors.Release{Buffer: grown}, actors.Release{Buffer: grid},
	)
	for range 2 {
		reply := l.ask(request)
		l.ok(reply.Err)
		l.gives(&reply.Replies[10], 11, 12, 13, 1, 22, 23)
		for i, r := range reply.Replies {
			if r.Buffer != (tarn.Buffer{}) {
				t.Errorf("reply %d has %v", i, r.Buffer)
			}
		}
		l.buffers(0)
	}
}

func TestRequestWithAPlaceholderHoldsTheRestFromWhenItIsSent(t *testing.T) {
	l := newLauncher(t)
	a, stale := l.upload(1), l.upload(0)
	l.ok(stale.Release())
	l.jam()
	out := actors.BufferFrom(0)
	l.send(batch(actors.Alloc{Size: 1}, actors.Copy{Dst: out, Src: stale}, l.plus(out, a, 1), actors.Release{Buffer: a},
		actors.Read{Buffer: out}, actors.Release{Buffer: out}))
	l.ok(l.add.Release())
	l.faults.Release()
	reply := l.next()
	l.each(reply, nil, tarn.ErrReleased, nil, nil, nil, nil)
	l.gives(&reply.Replies[4], 2)
	l.buffers(1)
}

func TestUsersOfAFailedAllocationFailWithItsCauseAndTaintTheirOutputs(t *testing.T) {
	l := newLauncher(t)
	kept := l.upload(1)
	missing, made := actors.BufferFrom(0), actors.BufferFrom(1)
	reply := l.ask(batch(actors.Alloc{Size: 1 << 60}, actors.Alloc{Size: 1}, l.plus(made, missing, 1), actors.Copy{Dst: kept, Src: missing},
		actors.Read{Buffer: missing}, actors.Read{Buffer: made}, actors.Release{Buffer: missing}, actors.Release{Buffer: made}))
	big := tarn.ErrTooBig
	l.each(reply, big, nil, big, big, big, big, big, nil)
	err := l.ask(actors.Read{Buffer: kept}).Err
	if _, tainted := errors.AsType[*tarn.TaintError](err); !tainted || !errors.Is(err, big) {
		t.Errorf("the copy's output gave %v", err)
	}
	l.buffers(1)
}

func TestMisusedPlaceholdersAreErrors(t *testing.T) {
	l := newLauncher(t)
	made, invalid := actors.BufferFrom(0), tarn.ErrInvalid
	read := func(index int) actors.Read { return actors.Read{Buffer: actors.BufferFrom(index)} }
	l.each(l.ask(batch(
		actors.Alloc{Size: 4}, read(1), read(1), read(-1), read(1<<62), read(6), actors.Alloc{Size: -1},
		actors.Replay{Graph: actors.GraphFrom(0)}, actors.ReleaseGraph{Graph: actors.GraphFrom(-5)},
		actors.Fill{Buffer: l.slice(made, 2, 3)}, actors.Release{Buffer: l.slice(made, 0, 1)}, actors.Launch{Args: []tarn.Arg{tarn.Out(made)}},
		actors.Release{Buffer: made}, actors.Release{Buffer: made}, actors.Fill{Buffer: made},
	)), nil, invalid, invalid, invalid, invalid, invalid, invalid, invalid, invalid, tarn.ErrRange, invalid, invalid, nil, tarn.ErrReleased, tarn.ErrReleased)
	l.is(l.ask(read(0)).Err, invalid)
	l.is(l.stream.Fill(made, 0), invalid)
	l.is(made.Release(), invalid)
	l.is(l.stream.Replay(actors.GraphFrom(0)), invalid)
	_, err := l.slice(made, 0, 4).Slice(2, 3)
	l.is(err, tarn.ErrRange)
	if got := l.slice(made, 8, 4).String(); got != "4 bytes at offset 8 of the buffer of request 0" {
		t.Errorf("a view prints as %q", got)
	}
	l.buffers(0)
}

// capturing adds 3 to b by way of a temporary, in a graph that request 11 makes. Its warm-up is a dry run.
func (l *launcher) capturing(b tarn.Buffer, then ...actors.Request) actors.Batch {
	warm, recorded := actors.BufferFrom(2), actors.BufferFrom(7)
	return batch(append([]actors.Request{
		actors.PrepareCapture{}, actors.BeginDryRun{}, actors.Alloc{Size: 1}, l.plus(b, warm, 2), actors.Release{Buffer: warm}, actors.EndDryRun{},
		actors.BeginCapture{}, actors.Alloc{Size: 1}, l.plus(recorded, b, 1), l.plus(b, recorded, 2), actors.Release{Buffer: recorded},
		actors.EndCapture{},
	}, then...)...)
}

func TestBatchCapturesReplaysAndReleasesAGraph(t *testing.T) {
	l := newLauncher(t)
	b, g := l.upload(1), actors.GraphFrom(11)
	reply := l.ask(l.capturing(b, actors.Replay{Graph: g}, actors.Replay{Graph: g}, actors.ReleaseGraph{Graph: g}, actors.Read{Buffer: b}))
	l.ok(reply.Err)
	l.gives(&reply.Replies[15], 7)
	if reply.Replies[11].Graph != nil {
		t.Error("the reply has a graph that was released")
	}
	l.buffers(1)

	kept := l.ask(l.capturing(b)).Replies[11].Graph
	reply = l.ask(batch(actors.Replay{Graph: kept}, actors.ReleaseGraph{Graph: kept}, actors.Read{Buffer: b}))
	l.gives(&reply.Replies[2], 10)
	l.buffers(1)

	capture := tarn.ErrCapture
	l.each(l.ask(batch(actors.PrepareCapture{}, actors.BeginCapture{}, actors.AbandonCapture{}, actors.EndCapture{},
		actors.Replay{Graph: actors.GraphFrom(3)}, actors.ReleaseGraph{Graph: actors.GraphFrom(3)})), nil, nil, nil, capture, capture, capture)
}

func TestBatchThatNobodyHearsOfLeaksNothing(t *testing.T) {
	for name, sender := range map[string]func(*launcher) *actor.PID{
		"no sender":   func(*launcher) *actor.PID { return nil },
		"dead letter": func(l *launcher) *actor.PID { return l.svc.ActorSystem().NewLocalPID("gone") },
	} {
		t.Run(name, func(t *testing.T) {
			l := newLauncher(t)
			b := l.upload(1)
			l.root.RequestWithCustomSender(l.stream.PID(), l.capturing(b, actors.Replay{Graph: actors.GraphFrom(11)}, actors.AllocWait{Size: 8},
				actors.Resize{Buffer: actors.BufferFrom(13), Size: 16}, actors.Pin{Arg: tarn.In(actors.BufferFrom(14))}), sender(l))
			l.gives(l.ask(actors.Read{Buffer: b}), 4)
			l.buffers(1)
		})
	}
}

func TestBatchThatClosesItsStreamStillReleases(t *testing.T) {
	l := newLauncher(t)
	made := actors.BufferFrom(0)
	reply := l.ask(batch(actors.Upload{Data: []byte{5}}, actors.Read{Buffer: made}, actors.Close{}, actors.Fill{Buffer: made}, actors.Release{Buffer: made}))
	l.each(reply, nil, nil, nil, tarn.ErrClosed, nil)
	l.gives(&reply.Replies[1], 5)
	l.is(l.ask(actors.Flush{}).Err, tarn.ErrClosed)
	l.is(l.stream.Close(), tarn.ErrClosed)
	l.buffers(0)
}

func TestTagsComeBack(t *testing.T) {
	l := newLauncher(t)
	reply := l.ask(&actors.Tagged{Tag: 7, Request: &actors.Real{Request: batch(actors.Tagged{Tag: 8, Request: actors.Flush{}}, actors.Flush{})}})
	l.ok(reply.Err)
	if _, ok := reply.Request.(actors.Batch); !ok || reply.Tag != 7 || reply.Replies[0].Tag != 8 || reply.Replies[1].Tag != 0 ||
		reply.Replies[0].Request != (actors.Flush{}) {
		t.Errorf("got %+v", reply)
	}
	loop, realLoop := &actors.Tagged{}, &actors.Real{}
	loop.Request, realLoop.Request = loop, realLoop
	for _, bad := range []actors.Request{nil, (*actors.Tagged)(nil), (*actors.Real)(nil), loop, realLoop, batch(actors.Real{}), batch(actors.Real{Request: batch()})} {
		if reply := l.ask(actors.Tagged{Tag: 9, Request: bad}); reply.Tag != 9 || !errors.Is(reply.Err, tarn.ErrInvalid) {
			t.Errorf("a %T was answered with tag %d and %v", bad, reply.Tag, reply.Err)
		}
	}
}

func TestDryRunsDropAllButRealRequests(t *testing.T) {
	l := newLauncher(t)
	b := l.upload(0)
	reply := l.ask(batch(actors.BeginDryRun{}, l.plus(b, b, 1), actors.Real{Request: l.plus(b, b, 2)}, actors.Alloc{Size: 1 << 20, Mode: tarn.Dedicated},
		actors.Report{}, actors.Release{Buffer: actors.BufferFrom(3)}))
	l.ok(reply.Err)
	var lazy int64
	for _, pool := range reply.Replies[4].Report.Pools {
		for _, page := range pool.Pages {
			if page.Lazy {
				lazy += page.Size
			}
		}
	}
	if lazy != 1<<20 {
		t.Errorf("%d bytes are lazy", lazy)
	}
	l.ok(l.ask(actors.Real{Request: batch(l.plus(b, b, 4))}).Err)
	l.ok(l.ask(batch(actors.EndDryRun{}, l.plus(b, b, 8))).Err)
	l.gives(l.ask(actors.Read{Buffer: b}), 14)

	defer l.stream.BeginDryRun()()
	l.is(l.ask(actors.EndDryRun{}).Err, tarn.ErrInvalid)
}

func TestMessagesForTheRemainingMethods(t *testing.T) {
	l := newLauncher(t)
	l.is(l.ask(actors.TryAlloc{Size: 1}).Err, tarn.ErrNoRoom)
	l.ok(l.ask(actors.SetLayout{}).Err)
	b := l.upload(1, 2, 3)
	if label := l.own(l.ask(actors.TryAlloc{Size: 1, Label: "tried"})).Label(); label != "tried" {
		t.Errorf("the label is %q", label)
	}
	if _, inUse := errors.AsType[*tarn.PoolsInUseError](l.ask(actors.SetLayout{}).Err); !inUse {
		t.Error("pools that are in use were replaced")
	}
	if usage := l.ask(actors.Usage{}).Usage; usage.Live != 4 || usage.Buffers != 2 {
		t.Errorf("the usage is %+v", usage)
	}

	into := make([]byte, 2)
	l.gives(l.ask(actors.ReadInto{Buffer: b, Data: into}), 1, 2)
	if into[1] != 2 {
		t.Errorf("the read left %v", into)
	}

	pinned, cause := l.ask(actors.Pin{Arg: tarn.InOut(b)}), errors.New("the framework failed")
	l.ok(pinned.Err)
	if pinned.Pin.Range.Size != 3 {
		t.Errorf("the pin has %+v", pinned.Pin.Range)
	}
	l.ok(pinned.Pin.Fail(cause))
	var out bytes.Buffer
	l.each(l.ask(batch(actors.ReadTo{Buffer: b, Writer: &out}, actors.ClearTaint{Buffer: b},
		actors.WriteFrom{Buffer: l.slice(b, 1, 1), Reader: bytes.NewReader([]byte{9})}, actors.ReadTo{Buffer: b, Writer: &out})), cause, nil, nil, nil)
	if !bytes.Equal(out.Bytes(), []byte{1, 9, 3}) {
		t.Errorf("the writer got %v", out.Bytes())
	}
}
