package actors

import (
	"cmp"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/queue"
)

// posted is a request on its way through a stream's mailbox: one job, or a batch of them.
type posted struct {
	sender  *actor.PID
	reply   Reply
	jobs    []job
	counted int32
	// pending counts the reads still to finish, and the handler itself.
	pending  atomic.Int32
	answered bool
}

// job is an admitted request.
type job struct {
	kind    jobKind
	op      core.Op
	request core.Request
	work    work
	program *core.Program // of which the job is a user
	reply   *Reply
}

type jobKind uint8

const (
	jobDone jobKind = iota // admitting it was all that there was to do
	jobAlloc
	jobUpload
	jobWork
	jobReplay
	jobRead
	jobFlush
)

func (m Alloc) admit(s *stream, j *job) {
	j.kind = jobAlloc
	j.request = core.Request{Size: m.Size, Label: m.Label, Site: s.service.sites.Here()}
	j.request.Mode, j.request.Zeroed = m.Mode, m.Zeroed
}

func (m Upload) admit(s *stream, j *job) {
	Alloc{Size: int64(len(m.Data)), Label: m.Label, Mode: m.Mode}.admit(s, j)
	j.kind, j.work.data = jobUpload, m.Data
}

func (m Write) admit(s *stream, j *job) {
	j.kind, j.work.data = jobWork, m.Data
	j.op.SetPrefix(core.Write, s.home, m.Buffer, core.Writes, int64(len(m.Data)))
}

func (m Copy) admit(s *stream, j *job) {
	j.kind = jobWork
	j.op.SetCopy(s.home, m.Dst, m.Src)
}

func (m Fill) admit(s *stream, j *job) {
	j.kind = jobWork
	j.op.SetFill(s.home, m.Buffer, m.Pattern)
}

func (m Launch) admit(s *stream, j *job) {
	var indirect *core.Buffer
	if !core.IsZero(m.Indirect) {
		indirect = &m.Indirect
	}
	j.kind, j.op.Accesses = jobWork, make([]core.Access, 0, len(m.Args)+1)
	j.op.SetLaunch(s.home, m.Kernel, m.Grid, indirect, m.Args)
	if p := j.op.Program; j.op.Err == nil {
		if j.op.Err = s.service.device.call(func(q *queue.Queue) error { return q.Use(p) }); j.op.Err == nil {
			j.program = p
		}
	}
}

func (m Replay) admit(s *stream, j *job) {
	j.work.replay = queue.Replay{Graph: m.Graph, Stream: s.home}
	if j.reply.Err = s.service.device.call(func(q *queue.Queue) error { return q.Join(&j.work.replay) }); j.reply.Err == nil {
		j.kind = jobReplay
	}
}

func (m Read) admit(s *stream, j *job) {
	j.kind = jobRead
	j.op.SetPrefix(core.Read, s.home, m.Buffer, core.Reads, m.Buffer.Size())
}

func (m Sync) admit(s *stream, j *job) {
	j.kind = jobRead
	j.op.SetCheck(s.home, m.Buffers)
}

func (Flush) admit(_ *stream, j *job)     { j.kind = jobFlush }
func (m Release) admit(_ *stream, j *job) { j.reply.Err = m.Buffer.Release() }
func (Batch) admit(_ *stream, j *job) {
	j.reply.Err = core.Errorf(core.ErrInvalid, "a batch cannot hold a batch")
}

func isNil(r Request) bool {
	v := reflect.ValueOf(r)
	return r == nil || v.Kind() == reflect.Pointer && v.IsNil()
}

// unpack returns the requests that a message carries, and how many of them count against the limit.
func unpack(message any) (requests []Request, batch bool, counted int32, err error) {
	request, _ := message.(Request)
	if isNil(request) {
		return nil, false, 0, core.Errorf(core.ErrInvalid, "a stream takes no message of type %T, and no nil", message)
	}
	switch m := request.(type) {
	case Batch:
		requests, batch = m.Requests, true
	case *Batch:
		requests, batch = m.Requests, true
	default:
		requests = []Request{request}
	}
	if len(requests) > MaxRequests {
		return nil, false, 0, core.Errorf(core.ErrLimit, "a batch has %d requests, and may have %d", len(requests), MaxRequests)
	}
	for i, r := range requests {
		if isNil(r) {
			return nil, false, 0, core.Errorf(core.ErrInvalid, "request %d of the batch is nil", i+1)
		}
		switch r.(type) {
		case Release, *Release:
		default:
			counted++
		}
	}
	return requests, batch, counted, nil
}

// admit runs in the sender's goroutine, and returns what the mailbox is to queue.
func (s *stream) admit(envelope any) any {
	_, message, sender := actor.UnwrapEnvelope(envelope)
	if _, poison := message.(*actor.PoisonPill); poison {
		return message
	}
	p := &posted{sender: sender}
	p.reply.Request, _ = message.(Request)
	requests, batch, counted, err := unpack(message)
	if err == nil {
		err = s.makeRoom(counted, sender)
	}
	if err != nil {
		p.reply.Err = err
		s.answer(p)
		return nil
	}
	p.counted, p.jobs = counted, make([]job, len(requests))
	if batch {
		p.reply.Replies = make([]Reply, len(requests))
	}
	for i, r := range requests {
		j := &p.jobs[i]
		if j.reply = &p.reply; batch {
			j.reply = &p.reply.Replies[i]
			j.reply.Request = r
		}
		r.admit(s, j)
	}
	return p
}

func (s *stream) makeRoom(n int32, sender *actor.PID) error {
	for n > 0 && s.requests.Add(n) > MaxRequests {
		if s.requests.Add(-n); sender != nil {
			return core.Errorf(core.ErrBusy, "stream %q has %d unanswered requests", s.home.Name, MaxRequests)
		}
		// Dropping the request unannounced would leave later ones to read what it should have written.
		if s.box.catchUp(nil); s.requests.Load()+n > MaxRequests {
			time.Sleep(time.Millisecond) // what is left are reads that wait for the device
		}
	}
	return nil
}

// refuse answers a request that will not be handled, or whose handler panicked.
func (s *stream) refuse(message any) {
	p, ok := message.(*posted)
	if !ok || p.answered {
		return
	}
	err := cmp.Or(s.service.shared.Err(), s.closed)
	for i := range p.jobs {
		if j := &p.jobs[i]; j.kind != jobDone {
			s.finish(j)
			j.reply.Err = err
		}
	}
	if p.pending.Load() == 0 || p.pending.Add(-1) == 0 {
		s.answer(p)
	}
}

func (s *stream) serve(p *posted) {
	p.pending.Store(1)
	for i := range p.jobs {
		j := &p.jobs[i]
		if j.kind == jobDone {
			continue
		}
		if err := s.refusal(); err != nil {
			j.reply.Err = err
		} else if err := s.runJob(p, j); err != nil {
			j.reply.Err = err
		}
		s.finish(j)
	}
	if p.answered = true; p.pending.Add(-1) == 0 {
		s.answer(p)
	}
}

// finish lets go of what a job holds.
func (s *stream) finish(j *job) {
	if j.program != nil || j.kind == jobReplay {
		s.service.device.do(func(q *queue.Queue) {
			if q.Quit(&j.work.replay); j.program != nil {
				q.Unuse(j.program)
			}
		})
	}
	j.op.Done()
	j.kind = jobDone
}

func (s *stream) runJob(p *posted, j *job) (err error) {
	switch j.kind {
	case jobAlloc, jobUpload:
		return s.runAlloc(j)
	case jobWork:
		j.work.op = &j.op
		return s.perform(&j.work)
	case jobReplay:
		return s.perform(&j.work)
	case jobFlush:
		return s.flush()
	}
	var data []byte
	if j.op.Kind == core.Read && j.op.Err == nil {
		data = make([]byte, j.op.Accesses[0].Size)
	}
	t := &transfer{ctx: background, kind: j.op.Kind, op: &j.op, data: data}
	if err := s.startRead(t); err != nil {
		return err
	}
	p.pending.Add(1)
	s.service.readers.Go(func() {
		if j.reply.Err = s.service.device.finish(t); j.reply.Err == nil {
			j.reply.Data = data
		}
		if p.pending.Add(-1) == 0 {
			s.answer(p)
		}
	})
	return nil
}

func (s *stream) runAlloc(j *job) error {
	b, _ := s.state.Alloc(&j.request, s.service.plan.Load(), nil)
	b, err := s.complete(&j.request, b)
	if err == nil && j.kind == jobUpload {
		Write{Buffer: b, Data: j.work.data}.admit(s, j)
		j.work.op = &j.op
		if err = s.perform(&j.work); err != nil {
			_ = b.Release() // the error that matters is the one in hand
			return err
		}
	}
	j.reply.Buffer = b
	return err
}

func (s *stream) answer(p *posted) {
	s.requests.Add(-p.counted)
	for _, r := range p.reply.Replies {
		p.reply.Err = cmp.Or(p.reply.Err, r.Err)
	}
	if p.sender != nil {
		s.service.system.Root.Send(p.sender, &p.reply)
		return
	}
	if p.reply.Err != nil {
		s.service.log.Warn().Err(p.reply.Err).Str("stream", s.home.Name).Msg("a request without a sender failed")
	}
	for i := range p.jobs {
		if b := p.jobs[i].reply.Buffer; !core.IsZero(b) {
			_ = b.Release() // nobody will ever have the handle
		}
	}
}
