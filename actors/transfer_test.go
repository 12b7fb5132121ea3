package actors_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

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
