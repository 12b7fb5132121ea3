package streamactor

import (
	"slices"
	"sync/atomic"
)

// suspension is a message that has left the mailbox while one of its jobs waits for room. It is posted when the wait ends.
type suspension struct {
	job *Job
	// waited is closed once the job has its answer.
	waited chan struct{}
	// claimed is set by whoever takes on the rest of the message: its own delivery or refusal, or an abort.
	claimed atomic.Bool
}

func (s *Actor) suspend(j *Job) {
	w := &suspension{job: j, waited: make(chan struct{})}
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
	handled := false
	defer func() {
		if !handled {
			s.Refuse(w.job.message) // a handler has panicked, and the message is still owed its answer
		}
	}()
	s.serve(w.job.message)
	handled = true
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
