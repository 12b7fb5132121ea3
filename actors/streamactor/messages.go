package streamactor

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn/internal/core"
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

// posted is a message on its way through the mailbox.
type posted struct {
	message any
	sender  *actor.PID
	jobs    []Job
	counted int32
	// pending counts the reads still to finish, and the handler itself.
	pending atomic.Int32
	served  bool
}

// Accept implements [mailbox.Hooks].
func (s *Actor) Accept(envelope any) any {
	_, message, sender := actor.UnwrapEnvelope(envelope)
	if _, poison := message.(*actor.PoisonPill); poison {
		s.StopPosted()
		return message
	}
	if Messages == nil {
		s.shared.Log.Warn().Type("message", message).Str("stream", s.Name()).Msg("a stream takes only the messages of package actors")
		return nil
	}
	p := &posted{message: message, sender: sender}
	jobs, counted, err := Messages.Count(message)
	if err == nil {
		err = s.makeRoom(int32(counted), sender)
	}
	if err != nil {
		s.answer(p, err)
		return nil
	}
	p.counted, p.jobs = int32(counted), make([]Job, jobs)
	for i := range p.jobs {
		p.jobs[i].stream = s
	}
	Messages.SetUp(message, p.jobs)
	p.pending.Store(1)
	return p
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
			time.Sleep(time.Millisecond) // what is left are reads that wait for the device
		}
	}
	return nil
}

func (s *Actor) serve(p *posted) {
	for i := range p.jobs {
		j := &p.jobs[i]
		if j.kind == jobDone {
			continue
		}
		err := s.refusal()
		if err == nil {
			err = s.run(p, j)
		}
		if err != nil {
			j.Err = err
		}
		s.release(j)
		// A long batch must not keep its first launches from the device until its last is logged.
		if i+1 < len(p.jobs) {
			s.peers.Device.AttendLater()
		}
	}
	p.served = true
	s.finishPart(p)
}

// Refuse implements [mailbox.Hooks].
func (s *Actor) Refuse(message any) {
	p, ok := message.(*posted)
	if !ok || p.served {
		return
	}
	err := cmp.Or(s.shared.Err(), s.closedError())
	for i := range p.jobs {
		if j := &p.jobs[i]; j.kind != jobDone {
			s.release(j)
			j.Err = err
		}
	}
	s.finishPart(p)
}

// Delivered implements [mailbox.Hooks].
func (s *Actor) Delivered() { s.peers.Device.Attend(core.Cancel{}) }

func (s *Actor) finishPart(p *posted) {
	if p.pending.Add(-1) == 0 {
		s.answer(p, nil)
	}
}

func (s *Actor) answer(p *posted, refusal error) {
	s.unanswered.Add(-p.counted)
	if p.sender != nil {
		s.peers.System.Root.Send(p.sender, Messages.Reply(p.message, p.sender, p.jobs, refusal))
		return
	}
	for i := range p.jobs {
		j := &p.jobs[i]
		refusal = cmp.Or(refusal, j.Err)
		if !core.IsZero(j.Buffer) {
			_ = j.Buffer.Release() // nobody will ever have the handle
		}
	}
	if refusal != nil {
		s.shared.Log.Warn().Err(refusal).Str("stream", s.Name()).Msg("a request without a sender failed")
	}
}
