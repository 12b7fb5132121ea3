package tarn

import (
	"context"
	"sync"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine"
)

// Stream is a sequence of operations, with its own pools to allocate from. Any number of goroutines may share one,
// but allocation on different streams runs in parallel.
//
// Operations are queued, and their calls return before they run. An operation's own error is about its arguments.
// A rejected launch or copy also taints its outputs, as one that fails on the device does, so that a later read
// cannot pass off their old bytes as results. An operation that reads tainted bytes returns nil, is skipped, and
// taints its outputs in turn. Writing bytes anew clears their taint.
type Stream struct {
	actor   engine.Stream
	home    *core.Home
	sites   *core.Sites
	mode    Mode
	scope   core.Scope
	derived bool // by Window or Real
}

// ops recycles operations, so that a warm launch allocates nothing.
var ops = sync.Pool{New: func() any { return new(core.Op) }}

func (s *Stream) newOp() *core.Op {
	op, _ := ops.Get().(*core.Op)
	op.Scope = s.scope
	return op
}

func recycle(op *core.Op) {
	op.Done()
	ops.Put(op)
}

func (s *Stream) do(op *core.Op, data []byte) error {
	err := s.actor.Do(op, data)
	recycle(op)
	return err
}

// Name returns the stream's name.
func (s *Stream) Name() string { return s.home.Name }

// PID returns the stream actor's address, for the messages of package actors.
func (s *Stream) PID() *actor.PID { return s.actor.PID() }

// Window returns a window on the stream: the same stream, but allocating in the given mode. The stream itself and
// its other windows are unaffected, so one launcher's window never catches another's allocations. Windows nest, and
// the innermost decides. They are not closed: to leave one, go back to the value that it came from.
func (s *Stream) Window(mode Mode) *Stream {
	window := *s
	window.mode, window.derived = mode, true
	return &window
}

// Flush submits queued work to the device now, without waiting for it.
func (s *Stream) Flush() error { return s.actor.Flush() }

// Sync waits until the stream's work so far has finished. Given buffers, it also waits for other streams' work on
// them, and returns a [TaintError] if a read of them would. Failures follow the data, so
// without buffers it reports none.
func (s *Stream) Sync(ctx context.Context, buffers ...Buffer) error {
	op := s.newOp()
	defer recycle(op)
	op.SetCheck(s.home, buffers)
	return s.actor.Read(ctx, op, nil, nil)
}

// SetLayout replaces the stream's dynamic pools. While they hold buffers it fails with a [PoolsInUseError], and
// they stay. Persistent buffers are no obstacle.
func (s *Stream) SetLayout(layout Layout) error { return s.actor.SetLayout(layout) }

// BeginDryRun starts a dry run on the stream, which lasts until end is called. Dry runs nest.
//
// Allocation goes on as usual, but new pages are lazy: they count as reserved and have no device buffer until real
// work needs one. Launches, copies, fills and replays are checked and dropped, and change no taints. Writes and
// reads are real.
func (s *Stream) BeginDryRun() (end func()) { return dryRun(s.actor.DryRun) }

// Real returns a window on the stream to which dry runs do not apply, for code such as a tuner that must really run.
// Once the dry run has added pages to the stream, its allocations are [Dedicated].
func (s *Stream) Real() *Stream {
	window := *s
	window.scope, window.derived = core.AlwaysReal, true
	return &window
}

// Close ends the stream after the messages already sent to it, and abandons any capture. Its queued work still
// runs, and its buffers live until they are released.
func (s *Stream) Close() error {
	if s.derived {
		return core.Errorf(ErrInvalid, "a window is not closed: close the stream that it came from")
	}
	return s.actor.Close()
}
