package actors

import (
	"cmp"
	"reflect"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors/streamactor"
	"github.com/tarn/tarn/internal/core"
)

func init() { streamactor.Messages = protocol{} }

// protocol turns this package's messages into a stream actor's jobs, and those into replies.
type protocol struct{}

func (m Alloc) setUp(j *streamactor.Job) {
	j.Alloc(m.Size, m.Label, core.AllocFlags{Mode: core.Mode(m.Mode), Zeroed: m.Zeroed}.WithSpillable(m.Spillable))
}

func (m Upload) setUp(j *streamactor.Job) {
	j.Upload(m.Data, m.Label, core.AllocFlags{Mode: core.Mode(m.Mode)}.WithSpillable(m.Spillable))
}

func (m Spill) setUp(j *streamactor.Job)    { j.Spill(core.Buffer(m.Buffer)) }
func (m Prefetch) setUp(j *streamactor.Job) { j.Prefetch(core.Buffer(m.Buffer)) }
func (m Resize) setUp(j *streamactor.Job)   { j.Resize(core.Buffer(m.Buffer), m.Size) }
func (m Write) setUp(j *streamactor.Job)    { j.Write(core.Buffer(m.Buffer), m.Data) }
func (m Replay) setUp(j *streamactor.Job)   { j.Replay((*core.GraphHandle)(m.Graph)) }
func (m Read) setUp(j *streamactor.Job)     { j.Read(core.Buffer(m.Buffer)) }
func (Flush) setUp(j *streamactor.Job)      { j.Flush() }
func (m Release) setUp(j *streamactor.Job)  { j.Err = m.Buffer.Release() }

func (Batch) setUp(j *streamactor.Job) {
	j.Err = core.Errorf(core.ErrInvalid, "a batch cannot hold a batch")
}

func (m Copy) setUp(j *streamactor.Job) {
	j.Perform(func(op *core.Op, shared *core.Shared) { op.SetCopy(shared, core.Buffer(m.Dst), core.Buffer(m.Src)) })
}

func (m Fill) setUp(j *streamactor.Job) {
	j.Perform(func(op *core.Op, shared *core.Shared) { op.SetFill(shared, core.Buffer(m.Buffer), m.Pattern) })
}

func (m Launch) setUp(j *streamactor.Job) {
	var indirect *core.Buffer
	if m.Indirect != (tarn.Buffer{}) {
		indirect = (*core.Buffer)(&m.Indirect)
	}
	j.Perform(func(op *core.Op, shared *core.Shared) {
		op.Accesses = make([]core.Access, 0, len(m.Args)+1)
		op.BeginLaunch(shared, (*core.KernelHandle)(m.Kernel))
		for i := range m.Args {
			op.AddArg(i, (*core.Arg)(&m.Args[i]))
		}
		op.EndLaunch(len(m.Args), m.Grid, indirect)
	})
}

func (m Sync) setUp(j *streamactor.Job) {
	op := j.Sync()
	for _, b := range m.Buffers {
		op.Add(core.Buffer(b), core.Reads)
	}
}

func isNil(r Request) bool {
	v := reflect.ValueOf(r)
	return r == nil || v.Kind() == reflect.Pointer && v.IsNil()
}

// unpack returns the requests that a message carries. If it is no batch, they are in room.
func unpack(message Request, room *[1]Request) (requests []Request, batch bool) {
	switch m := message.(type) {
	case Batch:
		return m.Requests, true
	case *Batch:
		return m.Requests, true
	}
	room[0] = message
	return room[:], false
}

func (protocol) Count(message any) (jobs, counted int, err error) {
	request, _ := message.(Request)
	if isNil(request) {
		return 0, 0, core.Errorf(core.ErrInvalid, "a stream takes no message of type %T, and no nil", message)
	}
	requests, _ := unpack(request, new([1]Request))
	if len(requests) > MaxRequests {
		return 0, 0, core.Errorf(core.ErrLimit, "a batch has %d requests, and may have %d", len(requests), MaxRequests)
	}
	for i, r := range requests {
		if isNil(r) {
			return 0, 0, core.Errorf(core.ErrInvalid, "request %d of the batch is nil", i+1)
		}
		switch r.(type) {
		case Release, *Release:
		default:
			counted++
		}
	}
	return len(requests), counted, nil
}

func (protocol) SetUp(message any, jobs []streamactor.Job) {
	request, _ := message.(Request)
	requests, _ := unpack(request, new([1]Request))
	for i, r := range requests {
		r.setUp(&jobs[i])
	}
}

func (protocol) Reply(message any, sender *actor.PID, jobs []streamactor.Job, err error) any {
	reply := &Reply{Err: err, to: sender}
	reply.Request, _ = message.(Request)
	if err != nil {
		return reply
	}
	requests, batch := unpack(reply.Request, new([1]Request))
	if !batch {
		reply.answer(&jobs[0])
		return reply
	}
	reply.Replies = make([]Reply, len(jobs))
	for i := range jobs {
		reply.Replies[i].Request = requests[i]
		reply.Replies[i].answer(&jobs[i])
		reply.Err = cmp.Or(reply.Err, jobs[i].Err)
	}
	return reply
}

func (r *Reply) answer(j *streamactor.Job) {
	r.Buffer, r.Data, r.Err = tarn.Buffer(j.Buffer), j.Data, j.Err
}

// Undelivered leaves alone a reply that its receiver has passed on, since that one has seen the handles.
func (protocol) Undelivered(letter *actor.DeadLetterEvent) {
	reply, ok := letter.Message.(*Reply)
	if !ok || reply == nil || reply.to == nil || reply.to != letter.PID {
		return
	}
	// Most replies have no buffer, and every service in the actor system hears of this one.
	_ = reply.Buffer.Release()
	for _, r := range reply.Replies {
		_ = r.Buffer.Release()
	}
}
