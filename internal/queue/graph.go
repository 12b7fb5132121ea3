package queue

import (
	"errors"

	"github.com/tarn/tarn/internal/core"
)

// Keep pins what a new recording names, and makes the caller its user.
func (q *Queue) Keep(r *core.Recording) {
	r.Users = 1
	for _, a := range r.Held {
		q.Pin(a)
	}
}

// Leave takes a user from a recording. With none left, it lets go of all that it keeps.
func (q *Queue) Leave(r *core.Recording) {
	if r.Users--; r.Users > 0 {
		return
	}
	for _, a := range r.Held {
		q.Unpin(a)
		a.Drop()
	}
	q.Discard(r.Ops)
	r.Ops, r.Held = nil, nil
}

// Discard lets go of the kernels of recorded operations.
func (q *Queue) Discard(ops []core.Op) {
	for i := range ops {
		if op := &ops[i]; op.Program != nil && op.Err == nil {
			q.Unuse(op.Program)
		}
	}
}

// Replay is one run of a graph, which may be logged in several steps.
type Replay struct {
	Graph  *core.Graph
	Stream *core.Home
	joined bool
	next   int
	err    error
}

// Join makes a replay a user of its graph, if it is not one yet, until it has been logged or quits.
func (q *Queue) Join(run *Replay) error {
	if run.joined {
		return nil
	}
	if err := q.service.CheckGraph(run.Graph); err != nil {
		return err
	}
	run.joined = true
	core.RecordingOf(run.Graph).Users++
	return nil
}

// Replay logs a graph's operations, each as if it had just been issued, so taints are checked and passed on in the
// same way. Replays of one graph do not interleave, since they share its buffers.
func (q *Queue) Replay(run *Replay) error {
	if err := q.Join(run); err != nil {
		return err
	}
	r := core.RecordingOf(run.Graph)
	if r.Replaying != nil && r.Replaying != run.Stream {
		return ErrBlocked
	}
	waited := r.Replaying != nil
	for ; run.next < len(r.Ops); run.next++ {
		op := &r.Ops[run.next]
		op.Stream = run.Stream
		if err := q.Enqueue(op); err == nil {
			continue
		} else if errors.Is(err, ErrBlocked) {
			r.Replaying = run.Stream
			return err
		} else if run.err == nil {
			run.err = err
		}
	}
	if r.Replaying = nil; waited {
		q.Wake()
	}
	q.Quit(run)
	return run.err
}

// Quit lets go of a replay's graph, if it still has it. It is for a replay that will not be logged to its end.
func (q *Queue) Quit(run *Replay) {
	if run.joined {
		run.joined = false
		q.Leave(core.RecordingOf(run.Graph))
	}
}
