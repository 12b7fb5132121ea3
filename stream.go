package tarn

import (
	"context"
	"strconv"
	"sync"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn/actors/streamactor"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine"
)

// StreamConfig sets up a stream. The zero StreamConfig is a good one.
type StreamConfig struct {
	// Name, of up to 1,024 bytes, stands for the stream in errors and reports. It is made up if empty.
	Name string
	// Priority says whose work goes first when streams share a queue of the device's.
	Priority Priority
	// Account, if not nil, is charged for the stream's buffers, and ends them when it closes.
	Account *Account
}

// Priority orders the streams that share a queue. The most urgent work goes first, together with whatever it needs of
// other streams' work, and streams of one priority take turns. A lower priority still gets about one turn in 16.
type Priority int8

// The priorities.
const (
	PriorityLow Priority = iota - 1
	PriorityNormal
	PriorityHigh
)

// String returns "low", "normal" or "high".
func (p Priority) String() string {
	if p < PriorityLow || p > PriorityHigh {
		return "priority " + strconv.Itoa(int(p))
	}
	return [...]string{"low", "normal", "high"}[p-PriorityLow]
}

// Stream is a sequence of operations, with its own pools to allocate from. Any number of goroutines may share one,
// but different streams allocate in parallel, and their work overlaps or takes turns on the device.
//
// Operations are queued, and their calls return before they run. An operation's own error is about its arguments.
// A rejected launch or copy also taints its outputs, as one that fails on the device does, so that a later read
// cannot pass off their old bytes as results. An operation that reads tainted bytes returns nil, is skipped, and
// taints its outputs in turn. Writing bytes anew clears their taint.
type Stream struct {
	actor   *streamactor.Actor
	engine  *engine.Engine
	shared  *core.Shared
	sites   *core.Sites
	mode    core.Mode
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
func (s *Stream) Name() string { return s.actor.Name() }

// PID returns the stream actor's address, for the messages of package actors.
func (s *Stream) PID() *actor.PID { return s.actor.PID() }

// Window returns a window on the stream: the same stream, but allocating in the given mode. The stream itself and
// its other windows are unaffected, so one launcher's window never catches another's allocations. Windows nest, and
// the innermost decides. They are not closed: to leave one, go back to the value that it came from.
func (s *Stream) Window(mode Mode) *Stream {
	window := *s
	window.mode, window.derived = core.Mode(mode), true
	return &window
}

// Flush submits the stream's work to the device now, with all that it needs, and does not wait for it to finish. That
// work goes ahead of any that is waiting for its turn, however urgent, so a stream with much queued should not flush.
func (s *Stream) Flush() error { return s.actor.Flush() }

// Sync waits until the stream's work so far has finished. Given buffers, it also waits for other streams' work on
// them, and returns a [TaintError] if a read of them would. Failures follow the data, so
// without buffers it reports none.
func (s *Stream) Sync(ctx context.Context, buffers ...Buffer) error {
	op := s.newOp()
	defer recycle(op)
	op.Begin(core.Check, s.shared)
	for _, b := range buffers {
		op.Add(core.Buffer(b), core.Reads)
	}
	return s.actor.Read(ctx, op, nil)
}

// Abort drops the stream's launches, copies, fills and writes that have not reached the device, those of the messages
// already sent to it included. What they should have written is tainted with cause, and so is whatever any stream makes
// from that. Other data is unharmed, and the stream stays usable. Abort does not wait for the work that is running,
// unless a message before it does, such as a resize. A call that is under way meanwhile may return cause. Abort ends no
// call of [Stream.AllocWait], whose context does, but it ends an AllocWait message, with the work in the rest of its batch.
func (s *Stream) Abort(cause error) error { return s.actor.Abort(cause) }

// ClearTaint makes a buffer or a view readable again without writing it, for a caller who knows that its bytes are good.
// An operation that was aborted or rejected has left them as they were. One that failed on the device may not have, nor
// one that was queued on top of that. A failure that is found later, in work that was already running, still taints them.
func (s *Stream) ClearTaint(b Buffer) error {
	op := s.newOp()
	defer recycle(op)
	op.SetPrefix(core.ClearTaint, s.shared, core.Buffer(b), core.Writes, b.Size())
	return s.actor.ClearTaint(op)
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
// runs, and its buffers live until they are released. Calls that are waiting on it get [ErrClosed], but a ReadAsync
// or a message that it has accepted still completes.
func (s *Stream) Close() error {
	if s.derived {
		return core.Errorf(ErrInvalid, "a window is not closed: close the stream that it came from")
	}
	return s.actor.Close()
}
