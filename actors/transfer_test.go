package actors_test

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
)

func TestReaderIsNotCalledAgainAfterItsContextEnds(t *testing.T) {
	l := newLauncher(t)
	b := l.upload(1, 2, 3)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var calls atomic.Int32
	l.is(l.stream.WriteFrom(ctx, b, readerFunc(func([]byte) (int, error) {
		calls.Add(1)
		cancel()
		return 1, nil
	})), context.Canceled)
	if n := calls.Load(); n != 1 {
		t.Errorf("the method called its reader %d times", n)
	}

	// What the reader has after the reply may belong to the next request.
	ctx, cancel = context.WithCancel(t.Context())
	defer cancel()
	answered, called := make(chan struct{}), make(chan struct{}, 3)
	l.is(l.ask(actors.WriteFrom{Context: ctx, Buffer: b, Reader: readerFunc(func([]byte) (int, error) {
		called <- struct{}{}
		cancel()
		<-answered
		return 1, nil
	})}).Err, context.Canceled)
	<-called
	close(answered)
	select {
	case <-called:
		t.Error("the message called its reader after the reply")
	case <-time.After(50 * time.Millisecond):
	}
}

// receiverFunc is a process that takes its messages on their sender's goroutine.
type receiverFunc struct {
	actor.Process
	receive func()
}

func (r receiverFunc) SendUserMessage(*actor.PID, any) { r.receive() }

func TestTransferSentWhileItsAccountClosesIsRefused(t *testing.T) {
	l := newLauncher(t)
	b := l.upload(1)
	account, system := l.limit(), l.svc.ActorSystem()

	// The account closes its streams in order, so it gets no further while the first is delivering a reply.
	busy, free := make(chan struct{}), make(chan struct{})
	slow, _ := system.ProcessRegistry.Add(receiverFunc{receive: func() { close(busy); <-free }}, "slow")
	first, unstick := l.stream, make(chan struct{})
	defer close(unstick)
	letGo := sync.OnceFunc(func() { close(free) })
	defer letGo()
	var err error
	l.stream, err = l.svc.OpenStream(tarn.StreamConfig{Account: account})
	l.ok(err)
	l.root.RequestWithCustomSender(first.PID(), actors.Flush{}, slow)
	<-busy

	stuck := actors.WriteFrom{Buffer: b, Reader: readerFunc(func([]byte) (int, error) {
		<-unstick
		return 0, io.EOF
	})}
	l.send(stuck)
	closed := make(chan error, 1)
	go func() { closed <- account.Close() }()
	l.is(l.next().Err, tarn.ErrClosed)
	l.is(l.ask(stuck).Err, tarn.ErrClosed)
	letGo()
	l.ok(<-closed)
}
