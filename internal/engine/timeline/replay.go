package timeline

import (
	"slices"

	"github.com/tarn/tarn/internal/core"
)

// AddRecording is the step that pins what a new recording names, and gives it one reference for its owner. It reports
// whether any temporaries have ended, because they now lie over others.
func (t *Timeline) AddRecording(s *Stream, r *core.Recording, w *Waiter) (shared bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	op := &core.Op{Kind: core.Captured, Accesses: whole(core.Reads, r.Held...)}
	if err := t.accept(s, op.Accesses, w); err != nil {
		return false, err
	}
	if r.Group.PartlyLogged {
		return false, t.block(w, wait{until: changed})
	}
	if err := spilled(s, op, w); err != nil {
		return false, err
	}
	r.Refs = 1
	// Only another stream can have put anything in a buffer while it was being recorded, and that must last.
	r.Temporaries = slices.DeleteFunc(r.Temporaries, func(a *core.Allocation) bool { return a.Flags&core.WrittenElsewhere != 0 })
	t.cut(r)
	for _, a := range r.Held {
		t.pin(a)
		a.Captures.Add(-1)
	}
	return t.shareTemporaries(r), nil
}

// Vacant reports whether a stream has no unfinished work, no pin and none of a group's graphs.
func (t *Timeline) Vacant(s *Stream, g *core.GraphGroup) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return s.oldest == nil && s.pins == 0 && len(g.Recordings) == 0
}

// Recordings returns those of a group that have not ended.
func (t *Timeline) Recordings(g *core.GraphGroup) []*core.Recording {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(g.Recordings)
}

// UnrefRecording drops the owner's reference.
func (t *Timeline) UnrefRecording(r *core.Recording) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unrefRecording(r)
}

func (t *Timeline) unrefRecording(r *core.Recording) {
	r.Refs--
	if r.Refs > 0 {
		return
	}
	for _, a := range r.Held {
		t.unpin(a)
		a.Drop()
	}
	t.unrefKernels(r.Ops)
	t.endSegments(r)
	r.Ops, r.Held, r.Temporaries = nil, nil, nil
	r.Group.Recordings = slices.DeleteFunc(r.Group.Recordings, func(other *core.Recording) bool { return other == r })
}

// UnrefKernels lets go of the kernels of recorded operations.
func (t *Timeline) UnrefKernels(ops []core.Op) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unrefKernels(ops)
}

func (t *Timeline) unrefKernels(ops []core.Op) {
	for i := range ops {
		if op := &ops[i]; op.Program != nil && op.Err == nil {
			t.unrefKernel(t.kernelOf(op.Program))
		}
	}
}

// Replay is one run of a graph, which may be logged in several steps. It has a reference to the recording from
// BeginReplay to EndReplay.
type Replay struct {
	recording *core.Recording
	// next is the index of the first operation that is not logged. If partly is set, others wait for the rest.
	next   int
	partly bool
	err    error
	// Aborted is set if its outputs are to be tainted though it never began.
	Aborted bool
}

// Begun reports whether a step has left the replay partly logged.
func (r *Replay) Begun() bool { return r.partly }

// BeginReplay checks a graph, and keeps it for a replay.
func (t *Timeline) BeginReplay(g *core.GraphHandle) (Replay, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.shared.CheckGraph(g); err != nil {
		return Replay{}, err
	}
	r := core.RecordingOf(g)
	r.Refs++
	return Replay{recording: r}, nil
}

// LogReplay logs a graph's operations, each as if it had just been issued, so taints are checked and passed on in the
// same way. Replays of one stream's graphs do not interleave, since they share buffers.
func (t *Timeline) LogReplay(s *Stream, run *Replay, w *Waiter) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := run.recording
	g := r.Group
	if g.PartlyLogged && !run.partly && t.shared.Err() == nil {
		return t.block(w, wait{until: changed})
	}
	if g.Shares && g.Last != r {
		g.Last = r
		t.renew(s, r.Temporaries...) // another graph's failures are not this one's
	}
	err := t.logSegments(s, run, w)
	if err == nil {
		err = t.logOps(s, run, len(r.Ops), w)
	}
	if err != nil {
		g.PartlyLogged, run.partly = true, true
		return err
	}
	return run.err
}

// logOps logs a replay's operations up to an index. Its only errors are [Unfinished] ones.
func (t *Timeline) logOps(s *Stream, run *Replay, end int, w *Waiter) error {
	for ; run.next < end; run.next++ {
		switch err := t.log(s, &run.recording.Ops[run.next], nil, w); {
		case err == nil:
		case Unfinished(err):
			return err
		case run.err == nil:
			run.err = err
		}
	}
	return nil
}

// EndReplay lets go of a replay's graph, if it still has it. If cause stopped the replay halfway, it taints the
// outputs of the rest.
func (t *Timeline) EndReplay(s *Stream, run *Replay, cause error) {
	r := run.recording
	if r == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if (run.next > 0 || run.Aborted) && run.next < len(r.Ops) {
		_ = t.reject(s, core.Outputs(core.Captured, r.Ops[run.next:], cause), cause) // it returns the cause
	}
	if run.partly {
		r.Group.PartlyLogged = false
		t.waiters.wake(changed)
	}
	t.unrefRecording(r)
	*run = Replay{}
}
