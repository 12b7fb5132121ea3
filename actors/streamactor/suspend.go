package streamactor

import (
	"slices"
	"sync/atomic"

	"github.com/tarn/tarn/internal/core"
)

// suspension is a message that has left the mailbox while one of its jobs waits for room. It is posted when the wait ends.
type suspension struct {
	job *Job
	// waited is closed once the job has its answer.
	waited chan struct{}
	// claimed is set by whoever takes on the rest of the message: its own delivery or refusal, or an abort.
	claimed atomic.Bool
	// dry and recording are as the stream was when the wait began.
	dry, recording bool
}

func (s *Actor) suspend(j *Job) {
	w := &suspension{job: j, waited: make(chan struct{}), dry: s.dry(core.AsStream), recording: s.state.Recording()}
	s.suspended = append(s.suspended, w)
	s.shared.Go(func() {
		j.Buffer, j.Err = j.extra.wait()
		close(w.waited)
		s.box.PostUserMessage(w)
	})
}

// resume serves the rest of a message whose wait has ended.
func (s *Actor) resume(w *suspension) {
	if w.claimed.Swap(true) {
		return
	}
	s.suspended = slices.DeleteFunc(s.suspended, func(other *suspension) bool { return other == w })
	if p := w.job.message; p.rejection == nil {
		p.rejection = s.changeSince(w)
	}
	handled := false
	defer func() {
		if !handled {
			s.Refuse(w.job.message) // a handler has panicked, and the message is still owed its answer
		}
	}()
	s.serve(w.job.message)
	handled = true
}

// changeSince returns an error if the work of a message would no longer be run, dropped or recorded as its sender meant.
func (s *Actor) changeSince(w *suspension) error {
	switch {
	case s.state.Recording() != w.recording:
		return core.Errorf(core.ErrCapture, "a capture began or ended on stream %q while this batch waited for memory", s.Name())
	case s.dry(core.AsStream) != w.dry:
		return core.Errorf(core.ErrInvalid, "a dry run began or ended on stream %q while this batch waited for memory", s.Name())
	}
	return nil
}

// resumeAborted serves the rest of each message whose wait an abort has ended. Left to come back by itself, its work could
// be rejected only after what follows the abort, and would taint what that had written.
func (s *Actor) resumeAborted() {
	var aborted, others []*suspension
	for _, w := range s.suspended {
		if w.job.extra.epoch.open.Err() != nil {
			aborted = append(aborted, w)
		} else {
			others = append(others, w)
		}
	}
	s.suspended = others
	for _, w := range aborted {
		s.box.Park(func() { <-w.waited })
		s.resume(w)
	}
}
