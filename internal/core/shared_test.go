package core_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/tarn/tarn/internal/core"
)

func TestCancelGivesTheCallsErrorBeforeTheStreamsCause(t *testing.T) {
	if call, stream := (core.Cancel{}).Done(); call != nil || stream != nil || (core.Cancel{}).Err() != nil {
		t.Error("the zero Cancel can end")
	}
	call, endCall := context.WithCancel(t.Context())
	defer endCall()
	stream, endStream := context.WithCancelCause(t.Context())
	c := core.Cancel{Call: call, Stream: stream}
	if callDone, streamDone := c.Done(); callDone != call.Done() || streamDone != stream.Done() {
		t.Error("Done does not give the contexts' channels")
	}
	expectError(t, c.Err(), nil)
	endStream(core.ErrClosed)
	expectError(t, c.Err(), core.ErrClosed)
	endCall()
	expectError(t, c.Err(), context.Canceled)
}

func TestAnInterruptedTaskOutlastsItsCallAndNotItsService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared, finished := newTable().Shared, false
		call, endCall := context.WithCancel(t.Context())
		err := shared.Interruptibly(core.Cancel{Call: call}, func() error {
			endCall()
			<-shared.Stopped()
			finished = true
			return nil
		})
		expectError(t, err, context.Canceled)
		shared.Close()
		shared.WaitForTasks()
		if !finished {
			t.Error("the task was not waited for")
		}
	})
}

func TestTheFirstFailureStaysUntilClose(t *testing.T) {
	shared, first := newTable().Shared, errors.New("first")
	shared.Fail(first)
	shared.Fail(errors.New("second"))
	expectError(t, shared.Err(), first)
	if !shared.Close() || shared.Close() {
		t.Error("Close does not tell its first call from its second")
	}
	expectError(t, shared.Err(), core.ErrClosed)
}
