package timeline

import "github.com/tarn/tarn/internal/core"

// AddRecording pins what a new recording names, and gives it one reference for its owner.
func (t *Timeline) AddRecording(r *core.Recording) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r.Refs = 1
	for _, a := range r.Held {
		t.pin(a)
	}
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
	r.Ops, r.Held = nil, nil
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
}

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
// same way. Replays of one graph do not interleave, since they share its buffers.
func (t *Timeline) LogReplay(s *Stream, run *Replay, w *Waiter) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := run.recording
	if r.PartlyLogged && !run.partly && t.shared.Err() == nil {
		return t.block(w, wait{until: changed})
	}
	for ; run.next < len(r.Ops); run.next++ {
		switch err := t.log(s, &r.Ops[run.next], nil, w); {
		case err == nil:
		case Unfinished(err):
			r.PartlyLogged, run.partly = true, true
			return err
		case run.err == nil:
			run.err = err
		}
	}
	return run.err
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
	if run.next > 0 && run.next < len(r.Ops) {
		_ = t.reject(s, core.Outputs(core.Captured, r.Ops[run.next:], cause), cause) // it returns the cause
	}
	if run.partly {
		r.PartlyLogged = false
		t.waiters.wake(changed)
	}
	t.unrefRecording(r)
	*run = Replay{}
}
