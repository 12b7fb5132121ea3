package actors

import (
	"reflect"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors/streamactor"
	"github.com/tarn/tarn/internal/core"
)

func init() { streamactor.Messages = protocol{} }

// protocol turns this package's messages into a stream actor's jobs, and those into replies.
type protocol struct{}

func isNil(r Request) bool {
	v := reflect.ValueOf(r)
	return r == nil || v.Kind() == reflect.Pointer && v.IsNil()
}

// carried is a request out of the Tagged and Real that carried it.
type carried struct {
	Request
	tag          uint64
	tagged, real bool
}

// unwrap takes off at most one Tagged and one Real, so that it ends even if they carry each other.
func unwrap(r Request) carried {
	c := carried{Request: r}
	for c.unwrapOne() {
	}
	return c
}

// carries is small enough to be inlined, so a plain request costs no call.
func carries(r Request) bool {
	switch r.(type) {
	case Tagged, *Tagged, Real, *Real:
		return true
	}
	return false
}

func (c *carried) unwrapOne() bool {
	switch m := c.Request.(type) {
	case Tagged:
		return c.untag(&m)
	case *Tagged:
		return c.untag(m)
	case Real:
		return c.unreal(&m)
	case *Real:
		return c.unreal(m)
	}
	return false
}

func (c *carried) untag(m *Tagged) bool {
	if m == nil || c.tagged {
		return false
	}
	c.Request, c.tag, c.tagged = m.Request, m.Tag, true
	return true
}

func (c *carried) unreal(m *Real) bool {
	if m == nil || c.real {
		return false
	}
	c.Request, c.real = m.Request, true
	return true
}

// unpack returns the requests that an unwrapped message carries. If it is no batch, they are in room.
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
	request = unwrap(request).Request
	if isNil(request) {
		return 0, 0, core.Errorf(core.ErrInvalid, "a stream takes no message of type %T, and no nil", message)
	}
	requests, batch := unpack(request, new([1]Request))
	if len(requests) > MaxRequests {
		return 0, 0, core.Errorf(core.ErrLimit, "a batch has %d requests, and may have %d", len(requests), MaxRequests)
	}
	for i, r := range requests {
		if carries(r) && batch {
			r = unwrap(r).Request
		}
		if isNil(r) {
			return 0, 0, core.Errorf(core.ErrInvalid, "request %d of the batch is nil", i+1)
		}
		switch r.(type) {
		case Release, *Release, ReleaseGraph, *ReleaseGraph, Abort, *Abort: // these are how a busy stream is relieved
		default:
			counted++
		}
	}
	return len(requests), counted, nil
}

func (protocol) SetUp(message any, jobs []streamactor.Job) {
	request, _ := message.(Request)
	whole := unwrap(request)
	requests, batch := unpack(whole.Request, new([1]Request))
	for i := range requests {
		r, j := carried{Request: requests[i]}, &jobs[i]
		if carries(r.Request) && batch {
			r = unwrap(r.Request)
		}
		if whole.real || r.real {
			j.Real()
		}
		r.setUp(j)
		if j.Unresolved() {
			j.Defer(r.setUp)
		}
	}
}

func (protocol) Reply(message any, sender *actor.PID, jobs []streamactor.Job, err error) any {
	request, _ := message.(Request)
	reply := &Reply{Err: err, to: sender}
	reply.address(request)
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
		reply.Replies[i].address(requests[i])
		reply.Replies[i].answer(&jobs[i])
		if reply.Err == nil {
			reply.Err = jobs[i].Err
		}
	}
	return reply
}

func (r *Reply) address(request Request) {
	r.Request = request
	if carries(request) {
		c := unwrap(request)
		r.Request, r.Tag = c.Request, c.tag
	}
}

func (r *Reply) answer(j *streamactor.Job) {
	r.Buffer, r.Data, r.Err = tarn.Buffer(j.Buffer), j.Data, j.Err
	results := j.Results()
	if results == nil {
		return
	}
	r.Graph, r.Usage = (*tarn.Graph)(results.Graph), (*tarn.Usage)(results.Usage)
	if results.Pin != nil {
		r.Pin, _ = streamactor.PublicPin(results.Pin).(*tarn.Pin)
	}
	if results.Report != nil {
		r.Report, _ = streamactor.PublicReport(*results.Report).(*tarn.StreamReport)
	}
}

// Undelivered leaves alone a reply that its receiver has passed on, since that one has seen the handles.
func (protocol) Undelivered(letter *actor.DeadLetterEvent) {
	reply, ok := letter.Message.(*Reply)
	if !ok || reply == nil || reply.to == nil || reply.to != letter.PID {
		return
	}
	reply.discard()
	for i := range reply.Replies {
		reply.Replies[i].discard()
	}
}

var errUndelivered = core.Errorf(core.ErrClosed, "the actor that asked for the pin has stopped")

// discard ignores errors: most replies have no buffer, and every service in the actor system hears of this one.
func (r *Reply) discard() {
	_ = r.Buffer.Release()
	_ = r.Graph.Release()
	if r.Pin != nil {
		_ = r.Pin.Fail(errUndelivered)
	}
}
