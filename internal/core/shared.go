package core

import (
	"context"
	"errors"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/lockrank"
)

// Shared is what all handles and actors of one service share. Any goroutine may use it.
type Shared struct {
	Limits device.Limits
	Log    zerolog.Logger

	// Waiting is set while any allocation waits for room. WakeWaiters never changes.
	Waiting     atomic.Bool
	WakeWaiters func(account *Account, inBudget bool)

	// LargestSpillable is the size of the largest spillable buffer that there has been.
	LargestSpillable atomic.Int64

	failure atomic.Pointer[error]
	closed  atomic.Bool
	stopped context.Context
	stop    context.CancelFunc
	watchers
	spanWatchers
	ids atomic.Uint64
	// uses is the clock by which spillable allocations grow cold.
	uses atomic.Uint64

	// tasksMu keeps a task from starting once the service has closed.
	tasksMu sync.Mutex
	tasks   sync.WaitGroup
}

// NewShared returns the shared state of a new service.
func NewShared(limits device.Limits, log zerolog.Logger) *Shared {
	s := &Shared{Limits: limits, Log: log}
	s.stopped, s.stop = context.WithCancel(context.Background())
	s.mu.Rank = lockrank.Watchers
	return s
}

// MaxPage returns the size of the largest page. Whatever the device says, sums of sizes cannot overflow.
func (s *Shared) MaxPage() int64 { return min(s.Limits.MaxBuffer, 1<<40) &^ (s.Limits.Alignment - 1) }

// Err returns why the service can do no more work, or nil.
func (s *Shared) Err() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Stopped returns a channel that is closed once Err is not nil.
func (s *Shared) Stopped() <-chan struct{} { return s.stopped.Done() }

// Fail stops the service's work for good. The first cause stays. It may be called with any lock.
func (s *Shared) Fail(cause error) {
	if s.failure.CompareAndSwap(nil, &cause) {
		s.Log.Error().Err(cause).Msg("service failed")
		s.stop()
	}
}

// Panicked fails the service with what recover returned.
func (s *Shared) Panicked(cause any) {
	s.Fail(Errorf(ErrInternal, "the service has stopped after a panic: %v\n%s", cause, debug.Stack()))
}

// Failed reports whether err is the failure that stopped a service which is not yet closed.
func (s *Shared) Failed(err error) bool {
	return err != nil && !s.closed.Load() && errors.Is(err, s.Err())
}

// ErrServiceClosed answers every call after Close.
var ErrServiceClosed = Errorf(ErrClosed, "the service has been closed")

// Close fails all later calls, releases included, and reports whether it was the first to do so.
func (s *Shared) Close() bool {
	s.tasksMu.Lock()
	defer s.tasksMu.Unlock()
	s.failure.Store(&ErrServiceClosed)
	s.stop()
	return !s.closed.Swap(true)
}

// Go runs a task that ends soon after the service stops, on a goroutine that [Shared.WaitForTasks] waits for. Once
// the service has closed, the task has nothing to wait for, and runs on the caller's.
func (s *Shared) Go(task func()) {
	s.tasksMu.Lock()
	closed := s.closed.Load()
	if !closed {
		s.tasks.Go(task)
	}
	s.tasksMu.Unlock()
	if closed {
		task()
	}
}

// WaitForTasks follows Close.
func (s *Shared) WaitForTasks() { s.tasks.Wait() }

// Interruptibly runs a task that calls the driver. Nothing can interrupt a driver, so if the call has a context that
// can end, the task gets a goroutine of its own, and may outlast the call.
func (s *Shared) Interruptibly(c Cancel, task func() error) error {
	ended, _ := c.Done()
	if ended == nil {
		return task()
	}
	outcome := make(chan error, 1)
	s.Go(func() { outcome <- task() })
	select {
	case err := <-outcome:
		return err
	case <-ended:
		return c.Err()
	}
}

// Cancel says what ends a wait early, besides the service's stopping. In the zero Cancel nothing does.
type Cancel struct {
	// Call is the caller's context, and Stream ends when its stream is closed. Either may be nil.
	Call, Stream context.Context
}

// Done returns the channels of the two contexts.
func (c Cancel) Done() (call, stream <-chan struct{}) {
	if c.Call != nil {
		call = c.Call.Done()
	}
	if c.Stream != nil {
		stream = c.Stream.Done()
	}
	return call, stream
}

// Await reports whether an event came before the wait ended.
func (c Cancel) Await(event <-chan struct{}) bool {
	call, stream := c.Done()
	select {
	case <-event:
		return true
	case <-call:
	case <-stream:
	}
	return false
}

// Err returns why the wait has ended, or nil.
func (c Cancel) Err() error {
	switch {
	case c.Call != nil && c.Call.Err() != nil:
		return c.Call.Err()
	case c.Stream != nil:
		return context.Cause(c.Stream)
	}
	return nil
}

// Instant is the time since some fixed moment.
type Instant time.Duration

var epoch = time.Now()

// Now reads the monotonic clock.
func Now() Instant { return Instant(time.Since(epoch)) }

// Simulated is a backend that has a clock of its own. The engine then starts no work in the background, so that a
// simulation is repeatable.
type Simulated interface {
	SimulatedTime() Instant
}
