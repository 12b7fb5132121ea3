package streamactor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/mailbox"
)

// MaxRequests bounds a stream's unanswered requests.
const MaxRequests = 1 << 16

// Protocol is the public messages. They are declared in package actors, which imports package tarn and so this one.
type Protocol interface {
	// Count returns how many jobs a message has, and how many of them count against [MaxRequests].
	Count(message any) (jobs, counted int, err error)
	// SetUp gives each job its part of a message that Count has passed.
	SetUp(message any, jobs []Job)
	// Reply returns the answer to a message, for its sender. If the message was refused whole, err says why.
	Reply(message any, sender *actor.PID, jobs []Job, err error) any
	// Undelivered hears of each dead letter, and releases the buffers of one that is such an answer.
	Undelivered(*actor.DeadLetterEvent)
}

// Messages is set while package actors is initialized. A program that does not import it has no message to send.
var Messages Protocol

// PublicPin and PublicReport return a *tarn.Pin and a *tarn.StreamReport for a reply. Package tarn sets them, and this
// package cannot name its types.
var (
	PublicPin    func(*Pin) interface{ Unpin() error }
	PublicReport func(core.StreamReport) fmt.Stringer
)

// posted is a message on its way through the mailbox.
type posted struct {
	stream  *Actor
	message any
	sender  *actor.PID
	jobs    []Job
	// ended has the jobs whose buffer or graph a later job has ended.
	ended []*Job
	// rejection is why its remaining launches, copies, fills, writes and replays must not run.
	rejection error
	counted   int32
	// pending counts the reads still to finish, and the handler itself.
	pending atomic.Int32
	// next is the index of the first job that has not been run.
	next   int32
	served bool
	// makesHandles is set if it asks for a graph or a pin. Ending one of those may call the driver, so the message's
	// releases and its answer, which may be a dead letter, then go without the turn.
	makesHandles bool
	// simple is set if every job can stop where it would have to wait, and go on later.
	simple bool
}

// spareMessages has simple messages that have been answered. Nothing else refers to those.
var spareMessages = sync.Pool{New: func() any { return new(posted) }}

// maxSpareJobs keeps one huge batch from holding its memory for as long as there are messages.
const maxSpareJobs = 1024

func (p *posted) recycle() {
	for i := range p.jobs {
		p.jobs[i].reset()
	}
	*p = posted{jobs: p.jobs[:0]}
	spareMessages.Put(p)
}

// Accept implements [mailbox.Hooks].
func (s *Actor) Accept(envelope any) any {
	if _, ours := envelope.(*suspension); ours {
		return envelope
	}
	_, message, sender := actor.UnwrapEnvelope(envelope)
	if _, poison := message.(*actor.PoisonPill); poison {
		s.StopPosted()
		return message
	}
	if Messages == nil {
		s.shared.Log.Warn().Type("message", message).Str("stream", s.Name()).Msg("a stream takes only the messages of package actors")
		return nil
	}
	p, _ := spareMessages.Get().(*posted)
	p.stream, p.message, p.sender = s, message, sender
	jobs, counted, err := Messages.Count(message)
	if err == nil {
		err = s.makeRoom(int32(counted), sender)
	}
	if err != nil {
		s.answer(p, err)
		return nil
	}
	p.counted, p.jobs = int32(counted), slices.Grow(p.jobs, jobs)[:jobs]
	for i := range p.jobs {
		p.jobs[i].message, p.jobs[i].index = p, int32(i)
	}
	Messages.SetUp(message, p.jobs)
	p.pending.Store(1)
	p.simple = !p.makesHandles
	for i := 0; i < jobs && p.simple; i++ {
		p.simple = p.jobs[i].simple()
	}
	if p.simple && s.senderMayServe(sender) && s.box.TakeIfIdle() {
		s.serveForSender(p)
		return nil
	}
	return p
}

// senderMayServe is false if the handlers would run the program's code, which may wait for something that the sender
// has. A plan rules it out too, since an allocation that is tried twice would take two of its places.
func (s *Actor) senderMayServe(sender *actor.PID) bool {
	return !s.shared.Watched() && s.peers.Plan.Load() == nil && (sender == nil || mailbox.NeverBlocks(s.peers.System, sender))
}

// errWouldWait stops a job that is running on its sender's goroutine, since sending a message never waits.
var errWouldWait = errors.New("streamactor: the job would have to wait")

// serveForSender serves a simple message without waking the mailbox's goroutine, which takes longer than most handlers
// do. It gives up the turn that its caller has.
func (s *Actor) serveForSender(p *posted) {
	returned, finished := false, true
	s.forSender = true
	s.box.Guard(func() { finished, returned = s.serve(p), true })
	s.forSender = false
	if !returned {
		s.Refuse(p)
	}
	if finished {
		s.box.Leave()
	} else {
		s.box.HandOver(p)
	}
	s.peers.Device.AttendLater()
}

func (s *Actor) makeRoom(n int32, sender *actor.PID) error {
	for n > 0 && s.unanswered.Add(n) > MaxRequests {
		s.unanswered.Add(-n)
		if sender != nil {
			return core.Errorf(core.ErrBusy, "stream %q has %d unanswered requests", s.Name(), MaxRequests)
		}
		// Dropping the request unannounced would leave later ones to read what it should have written.
		s.box.CatchUp(core.Cancel{})
		if s.unanswered.Load()+n > MaxRequests {
			time.Sleep(time.Millisecond) // what is left are reads that wait for the device, and allocations that wait for room
		}
	}
	return nil
}

// serve runs a message's remaining jobs. It reports false if one has stopped with errWouldWait.
func (s *Actor) serve(p *posted) bool {
	for int(p.next) < len(p.jobs) {
		j := &p.jobs[p.next]
		p.next++
		if j.kind == jobDone {
			continue
		}
		if p.makesHandles && j.kind == jobRelease {
			s.box.Park(func() { s.finish(j, nil) })
			continue
		}
		if !s.finish(j, s.refusal()) {
			p.next--
			return false
		}
		if j.extra != nil && j.extra.wait != nil {
			s.suspend(j)
			return true
		}
		// A long batch must not keep its first launches from the device until its last is logged.
		if int(p.next) < len(p.jobs) {
			s.peers.Device.AttendLater()
		}
	}
	p.served = true
	if p.makesHandles {
		s.box.Park(func() { s.finishPart(p) })
	} else {
		s.finishPart(p)
	}
	return true
}

// finish runs a job unless it is refused, and lets go of what it holds. A release is never refused, since the buffer or
// graph would leak.
func (s *Actor) finish(j *Job, refusal error) (finished bool) {
	err := refusal
	if err == nil || j.kind == jobRelease {
		err = s.run(j)
	}
	if err != nil {
		if errors.Is(err, errWouldWait) {
			return false
		}
		j.Err = err
		if j.kind == jobUpload && !core.IsZero(j.Buffer) {
			_ = core.Discard(j.Buffer) // the error that matters is the one in hand
			j.Buffer = core.Buffer{}
		}
	}
	s.release(j)
	return true
}

// Refuse implements [mailbox.Hooks].
func (s *Actor) Refuse(message any) {
	if w, ok := message.(*suspension); ok && !w.claimed.Swap(true) {
		message = w.job.message
	}
	p, ok := message.(*posted)
	if !ok || p.served {
		return
	}
	if p.makesHandles && p.next > 0 {
		s.shared.Go(func() { s.refuseRest(p) })
	} else {
		s.refuseRest(p)
	}
}

func (s *Actor) refuseRest(p *posted) {
	err := cmp.Or(s.shared.Err(), s.closedError())
	for i := range p.jobs {
		if j := &p.jobs[i]; j.kind != jobDone {
			s.finish(j, err)
		}
	}
	s.finishPart(p)
}

// Delivered implements [mailbox.Hooks].
func (s *Actor) Delivered() { s.peers.Device.Attend(core.Cancel{}) }

func (s *Actor) finishPart(p *posted) {
	if p.pending.Add(-1) == 0 {
		s.answer(p, nil)
		if p.simple && cap(p.jobs) <= maxSpareJobs {
			p.recycle()
		}
	}
}

func (s *Actor) answer(p *posted, refusal error) {
	s.unanswered.Add(-p.counted)
	for _, j := range p.ended {
		j.forgetMade()
	}
	if p.sender != nil {
		s.peers.System.Root.Send(p.sender, Messages.Reply(p.message, p.sender, p.jobs, refusal))
		return
	}
	for i := range p.jobs {
		j := &p.jobs[i]
		refusal = cmp.Or(refusal, j.Err)
		if !core.IsZero(j.Buffer) {
			_ = core.Discard(j.Buffer) // nobody will ever have the handle
		}
		if results := j.Results(); results != nil && results.Graph != nil {
			_ = results.Graph.Release() // it fails only if the service has closed
		}
	}
	if refusal != nil {
		s.shared.Log.Warn().Err(refusal).Str("stream", s.Name()).Msg("a request without a sender failed")
	}
}
