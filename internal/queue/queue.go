// Package queue is the device actor's state: the one ordered log of commands, the pages and their budget, and
// staging and uniform memory. It makes every call into the backend.
//
// A Queue is a plain state machine that never waits. A step that cannot go on yet returns [ErrBlocked], and keeps
// its progress; the caller tries again after [Queue.Changed] or some polling.
package queue

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rs/zerolog"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
)

// ErrBlocked means that a step has to wait for the device, or for a transfer.
var ErrBlocked = errors.New("queue: blocked")

// ErrCrowded means that the device refused memory that a step needs. The caller reclaims what it can, and insists.
var ErrCrowded = fmt.Errorf("%w by a full device", ErrBlocked)

const (
	batchCommands = 64 // a batch is submitted once it has this many
	maxInFlight   = 32 // operations wait while this many batches are unfinished
)

// Queue is the log and all that hangs on it. Only the device's turn may touch it.
type Queue struct {
	service *core.Service
	limits  *device.Limits
	backend device.Storage
	graph   Graph
	log     zerolog.Logger

	open      *batch   // collects commands
	inFlight  []*batch // submitted and not finished, oldest first
	spare     []*batch
	done      device.Fence
	deferred  device.Fence // the last batch, if the backend was free to put it off
	insisting bool
	changed   chan struct{} // nil unless someone waits

	ledger
	side
	transfers map[*core.Allocation]*Transfer
	programs  map[*core.Program]struct{}
	unused    []*core.Program // wait for their last launch to finish
	totals    core.Totals
}

// batch is a stretch of the log. Entries say what commands mean, in case one of them fails.
type batch struct {
	fence device.Fence
	// commands[0] is kept for the copy that brings in the uniforms, and is left out if there are none.
	commands []device.Command
	ranges   []device.Range
	entries  []entry
	spans    []span

	// inline carries uniforms from its start upward, and small writes from its end downward.
	inline            *slot
	uniforms, written int64
	// forced is set when a fence is wanted even if there is nothing to run.
	forced bool
}

// New returns an empty queue. The budget is 0 if there is none.
func New(service *core.Service, backend device.Storage, graph Graph, budget int64, log zerolog.Logger) *Queue {
	q := &Queue{
		service: service, limits: &service.Limits, backend: backend, graph: graph, log: log,
		ledger:    ledger{budget: budget, pages: map[*core.Page]struct{}{}},
		side:      newSide(),
		transfers: map[*core.Allocation]*Transfer{},
		programs:  map[*core.Program]struct{}{},
	}
	q.begin(1)
	return q
}

func (q *Queue) begin(fence device.Fence) {
	if n := len(q.spare); n > 0 {
		q.open, q.spare = q.spare[n-1], q.spare[:n-1]
	} else {
		q.open = &batch{commands: make([]device.Command, 1)}
	}
	q.open.fence = fence
}

func (b *batch) empty() bool { return len(b.entries) == 0 && len(b.commands) == 1 && !b.forced }

// first returns the index of the first command that goes to the backend.
func (b *batch) first() int {
	if b.uniforms > 0 {
		return 0
	}
	return 1
}

// Flush submits the commands that have collected. The backend may hand them to the device in its own time.
func (q *Queue) Flush() { q.failLate(q.submit(soon)) }

// Start is Flush for those who use the device themselves: all work so far is then in its queue, or known to be refused.
func (q *Queue) Start() {
	if !q.Finished(q.deferred) {
		q.open.forced = true
	}
	q.failLate(q.submit(atOnce))
}

// urgency says when a batch has to reach the device.
type urgency uint8

const (
	soon urgency = iota
	atOnce
)

// submit returns the failures that the backend knows of, which may be those of earlier batches.
func (q *Queue) submit(when urgency) []device.Failure {
	b := q.open
	if b.empty() || q.lost {
		return nil
	}
	if b.inline != nil {
		b.commands[0] = device.Command{
			Op:  device.Copy,
			Dst: device.Range{Buffer: q.uniform.buffer, Size: b.uniforms},
			Src: device.Range{Buffer: b.inline.buffer, Size: b.uniforms},
		}
		q.inline.giveBack(b.inline, b.fence)
	}
	q.inFlight = append(q.inFlight, b)
	q.begin(b.fence + 1)
	q.totals.Submits++
	if q.deferred = NoFence; when == soon {
		q.deferred = b.fence
	}
	failures, err := q.backend.Submit(device.Batch{
		Fence: b.fence, After: b.fence - 1, Commands: b.commands[b.first():], Deferrable: when == soon,
	})
	if err != nil {
		q.lose(err)
		return nil
	}
	return failures
}

// Poll takes in what the device has finished.
func (q *Queue) Poll() {
	if len(q.inFlight) == 0 || q.lost {
		return
	}
	done, failures, err := q.backend.Poll()
	if err != nil {
		q.lose(err)
		return
	}
	q.failLate(failures)
	if done <= q.done {
		return
	}
	finished := int(done - q.done)
	for _, b := range q.inFlight[:finished] {
		clear(b.entries)
		clear(b.spans)
		*b = batch{commands: b.commands[:1], ranges: b.ranges[:0], entries: b.entries[:0], spans: b.spans[:0]}
		q.spare = append(q.spare, b)
	}
	q.inFlight = slices.Delete(q.inFlight, 0, finished)
	q.done = done
	q.destroyRetired()
	q.destroyUnusedPrograms()
	q.Wake()
}

func (q *Queue) lose(cause error) {
	if !errors.Is(cause, device.ErrLost) {
		cause = errors.Join(device.ErrLost, cause)
	}
	q.lost = true
	q.service.Fail(&lostError{cause})
	q.log.Error().Err(cause).Msg("device lost")
	q.Wake()
}

// Abandon stops all use of the backend but its Close. After a panic the log may name batches that the backend never
// got, so nobody may wait for them.
func (q *Queue) Abandon() {
	q.lost = true
	q.Wake()
}

type lostError struct{ cause error }

func (e *lostError) Error() string { return "tarn: " + e.cause.Error() }
func (e *lostError) Unwrap() error { return e.cause }

// refused notes an error of a backend call that is not in the log, which may be the first sign of a lost device.
func (q *Queue) refused(err error) error {
	if errors.Is(err, device.ErrLost) {
		q.lose(err)
		return q.service.Err()
	}
	return err
}

// Insist says whether a refusal by the device fails a step, rather than giving [ErrCrowded].
func (q *Queue) Insist(on bool) { q.insisting = on }

// cannotCreate is the error of a step for which the backend would not create a buffer.
func (q *Queue) cannotCreate(what string, size int64, err error) error {
	if errors.Is(err, device.ErrOutOfMemory) && !q.insisting {
		return fmt.Errorf("%w: %s", ErrCrowded, err.Error())
	}
	return q.refused(fmt.Errorf("tarn: cannot create %s of %s: %w", core.Bytes(size), what, err))
}

// Changed returns a channel that is closed at the next change that could unblock a step.
func (q *Queue) Changed() <-chan struct{} {
	if q.changed == nil {
		q.changed = make(chan struct{})
	}
	return q.changed
}

// Wake makes all who wait look again.
func (q *Queue) Wake() {
	if q.changed != nil {
		close(q.changed)
		q.changed = nil
	}
}

// Idle reports whether there is nothing to submit and nothing to wait for.
func (q *Queue) Idle() bool { return q.lost || len(q.inFlight) == 0 && q.open.empty() }

// Unattended reports whether anything depends on a flush or a poll that no caller is bound to make.
func (q *Queue) Unattended() bool {
	return !q.lost && (!q.open.empty() || len(q.retired)+len(q.unused) > 0)
}

// Finished reports whether a fence has passed.
func (q *Queue) Finished(f device.Fence) bool { return f <= q.done }

// NoFence has always passed.
const NoFence device.Fence = 0

// Reached is the step that waits for a fence.
func (q *Queue) Reached(f device.Fence) error {
	if !q.Finished(f) {
		return ErrBlocked
	}
	return nil
}

// Latest returns the fence that follows all work so far.
func (q *Queue) Latest() device.Fence {
	if q.open.empty() {
		return q.open.fence - 1
	}
	return q.open.fence
}

// Drained is the step that waits until the device has finished and no caller is using staging memory.
func (q *Queue) Drained() error {
	if !q.Idle() || q.lent > 0 || q.carried > 0 && !q.lost {
		return ErrBlocked
	}
	return nil
}

// Describe fills in the device's part of a report.
func (q *Queue) Describe(r *core.Report) {
	r.Budget, r.Usage.Reserved, r.Totals = q.budget, q.reserved, q.totals
	r.Staging, r.Uniform = q.describeSide()
	r.Unfinished = len(q.open.entries)
	for _, b := range q.inFlight {
		r.Unfinished += len(b.entries)
	}
}

// Close frees everything, once nothing is lent. Unless the queue is idle it leaves the buffers to the backend.
func (q *Queue) Close() error {
	if q.Idle() && !q.lost {
		q.Trim(core.Explicit)
		for p := range q.programs {
			q.destroyProgram(p)
		}
		for _, p := range q.Pages() {
			q.destroy(p)
		}
	}
	return q.backend.Close()
}
