package actors_test

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
)

var errGone = errors.New("the client has gone")

// limit moves the launcher to a stream whose account has 8 bytes.
func (l *launcher) limit() *tarn.Account {
	l.t.Helper()
	account, err := l.svc.NewAccount(tarn.AccountConfig{Limit: 8})
	l.ok(err)
	l.stream, err = l.svc.OpenStream(tarn.StreamConfig{Account: account})
	l.ok(err)
	return account
}

func TestAllocWaitHoldsUpItsBatchAndNotItsStream(t *testing.T) {
	l := newLauncher(t)
	l.limit()
	b, hog := l.upload(1), l.own(l.ask(actors.Alloc{Size: 7}))
	made := actors.BufferFrom(0)
	for tag := range uint64(3) {
		l.send(actors.Tagged{Tag: tag, Request: batch(actors.AllocWait{Size: 7, Zeroed: true}, l.plus(b, b, 1), actors.Read{Buffer: b},
			actors.Read{Buffer: l.slice(made, 0, 1)}, actors.Release{Buffer: made})})
	}
	l.gives(l.ask(actors.Read{Buffer: b}), 1)
	l.root.Send(l.stream.PID(), actors.Release{Buffer: hog})
	for range 3 {
		reply := l.next()
		l.ok(reply.Err)
		l.gives(&reply.Replies[2], 2+byte(reply.Tag))
		l.gives(&reply.Replies[3], 0)
	}
	l.is(l.ask(actors.AllocWait{Size: 9}).Err, tarn.ErrOutOfMemory)
	l.buffers(1)
}

func TestWaitingBatchFailsIfADryRunOrACaptureBeginsMeanwhile(t *testing.T) {
	for _, c := range []struct {
		begin, end actors.Request
		want       error
	}{
		{actors.BeginDryRun{}, actors.EndDryRun{}, tarn.ErrInvalid},
		{batch(actors.PrepareCapture{}, actors.BeginCapture{}), actors.AbandonCapture{}, tarn.ErrCapture},
	} {
		l := newLauncher(t)
		b, replayed := l.upload(1), l.upload(1)
		graph := l.ask(l.capturing(replayed)).Replies
		g := graph[len(graph)-1].Graph
		account := l.limit()
		hog := l.own(l.ask(actors.Alloc{Size: 8}))
		waiting, stop := context.WithCancel(t.Context())
		l.send(batch(actors.AllocWait{Context: waiting, Size: 8}, l.plus(b, b, 1), actors.Replay{Graph: g}))
		l.ok(l.ask(c.begin).Err)
		stop()
		rest := l.next().Replies[1:]
		l.is(rest[0].Err, c.want)
		l.is(rest[1].Err, c.want)
		l.ok(l.ask(c.end).Err)
		l.is(l.ask(actors.Read{Buffer: b}).Err, c.want)
		l.is(l.ask(actors.Read{Buffer: replayed}).Err, c.want)
		l.ok(errors.Join(hog.Release(), g.Release(), account.Close()))
	}
}

func TestWaitingBatchEndsAndLeaksNothing(t *testing.T) {
	type ending struct {
		end func(*launcher, context.CancelFunc)
		// wait is the error of the allocation, and rest that of later work which does not use it.
		wait, rest error
	}
	for name, e := range map[string]ending{
		"context":       {func(_ *launcher, cancel context.CancelFunc) { cancel() }, context.Canceled, nil},
		"Abort message": {func(l *launcher, _ context.CancelFunc) { l.root.Send(l.stream.PID(), actors.Abort{Cause: errGone}) }, errGone, errGone},
		"Abort":         {func(l *launcher, _ context.CancelFunc) { l.ok(l.stream.Abort(errGone)) }, errGone, errGone},
		"Close message": {func(l *launcher, _ context.CancelFunc) { l.root.Send(l.stream.PID(), actors.Close{}) }, tarn.ErrClosed, tarn.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLauncher(t)
			b := l.upload(1)
			l.limit()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			first, second := actors.BufferFrom(0), actors.BufferFrom(1)
			l.send(batch(actors.Alloc{Size: 1}, actors.AllocWait{Context: ctx, Size: 8}, actors.Fill{Buffer: second}, l.plus(b, b, 1),
				actors.Release{Buffer: first}, actors.Release{Buffer: second}))
			l.ok(l.ask(actors.Flush{}).Err)
			e.end(l, cancel)
			l.each(l.next(), nil, e.wait, e.wait, e.rest, nil, e.wait)
			l.buffers(1)
			if waiters := <-l.svc.WatchWaiters(ctx); len(waiters) > 0 {
				t.Errorf("%v still wait", waiters)
			}
		})
	}
}

func TestAbortTakesEffectWhenItIsSentAndSparesWhatFollows(t *testing.T) {
	l := newLauncher(t)
	a, b := l.upload(1), l.upload(1)
	l.ok(l.ask(actors.Sync{}).Err)
	l.jam()
	l.send(l.plus(a, a, 1))
	l.send(actors.Abort{Cause: errGone})
	l.send(l.plus(b, b, 1))
	l.faults.Release()
	l.is(l.next().Err, errGone)
	l.ok(l.next().Err)
	l.ok(l.next().Err)
	l.gives(l.ask(actors.Read{Buffer: b}), 2)
	reply := l.ask(batch(actors.Read{Buffer: a}, l.plus(b, b, 1), actors.Abort{}, actors.Abort{Cause: io.EOF}, actors.ClearTaint{Buffer: a},
		l.plus(a, a, 4), actors.Read{Buffer: a}))
	l.each(reply, errGone, io.EOF, tarn.ErrInvalid, nil, nil, nil, nil)
	l.gives(&reply.Replies[6], 5)
}

func TestAbortFinishesWithAWaitingBatchBeforeWhatFollows(t *testing.T) {
	l := newLauncher(t)
	b := l.upload(1)
	l.limit()
	l.own(l.ask(actors.Alloc{Size: 8}))
	for range 20 {
		l.root.Send(l.stream.PID(), batch(actors.AllocWait{Size: 8}, l.plus(b, b, 1)))
		l.ok(l.ask(actors.Sync{}).Err)
		reply := l.ask(batch(actors.Abort{Cause: errGone}, actors.Read{Buffer: b}, actors.Write{Buffer: b, Data: []byte{5}}))
		l.each(reply, nil, errGone, nil)
		l.gives(l.ask(actors.Read{Buffer: b}), 5)
	}
}

func TestEveryBatchIsAnsweredOnceAmidAbortsAndAClose(t *testing.T) {
	const senders, each = 3, 100
	l := newLauncher(t)
	l.limit()
	made := actors.BufferFrom(0)
	var running sync.WaitGroup
	for range senders {
		running.Go(func() {
			for i := range byte(each) {
				l.send(actors.Tagged{Tag: uint64(i), Request: batch(actors.AllocWait{Size: 5}, actors.Fill{Buffer: made, Pattern: uint32(i)},
					l.plus(made, made, 1), actors.AllocWait{Size: 3}, actors.Read{Buffer: made}, actors.Release{Buffer: made},
					actors.Release{Buffer: actors.BufferFrom(3)})})
				if i%25 == 10 {
					l.root.Send(l.stream.PID(), actors.Abort{Cause: errGone})
				}
			}
		})
	}
	running.Wait()
	l.root.Send(l.stream.PID(), actors.Close{})
	for range senders * each {
		reply := l.next()
		if reply.Err != nil && !errors.Is(reply.Err, errGone) && !errors.Is(reply.Err, tarn.ErrClosed) {
			t.Fatal(reply.Err)
		}
		if read := reply.Replies[4]; read.Err == nil && read.Data[0] != byte(reply.Tag)+1 {
			t.Fatalf("batch %d read %v", reply.Tag, read.Data)
		}
	}
	l.buffers(0)
}

func TestContextEndsAReadAndASync(t *testing.T) {
	l := newLauncher(t)
	b := l.upload(1)
	l.faults.Hold()
	ctx, cancel := context.WithCancel(t.Context())
	l.send(batch(l.plus(b, b, 1), actors.Read{Context: ctx, Buffer: b}, actors.Sync{Context: ctx}))
	l.ok(l.ask(actors.Usage{}).Err)
	cancel()
	l.each(l.next(), nil, context.Canceled, context.Canceled)
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestStuckOrPanickingReaderDoesNotKeepItsStream(t *testing.T) {
	l := newLauncher(t)
	b, other := l.upload(1), l.stream
	account := l.limit()
	entered, unstick := make(chan struct{}), make(chan struct{})
	defer close(unstick)
	stuck := actors.WriteFrom{Buffer: b, Reader: readerFunc(func([]byte) (int, error) {
		entered <- struct{}{}
		<-unstick
		return 0, io.EOF
	})}
	l.each(l.ask(batch(actors.WriteFrom{Buffer: b, Reader: readerFunc(func([]byte) (int, error) { panic("a bug") })}, actors.Read{Buffer: b})),
		tarn.ErrInvalid, tarn.ErrInvalid)

	l.send(stuck)
	l.send(actors.Read{Buffer: b})
	<-entered
	l.ok(l.stream.Abort(errGone))
	l.is(l.next().Err, errGone)
	l.is(l.next().Err, errGone)

	l.send(stuck)
	<-entered
	l.ok(account.Close())
	l.is(l.next().Err, tarn.ErrClosed)
	_, err := other.Read(t.Context(), b)
	l.is(err, tarn.ErrClosed)
}
