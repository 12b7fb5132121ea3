package main

import (
	"errors"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
)

var errCancelled = errors.New("the client cancelled its request")

// The tags of a launcher's messages.
const (
	tagCache = iota + 1
	tagStep
	tagAbort
)

// The places of some requests in a step's batch.
const (
	atWorkspace = 0
	atCache     = 1
	atRead      = 4
)

// session is one client's conversation.
type session struct {
	id     int
	tenant string
	// The client cancels step cancelAt once, and asks again. The launcher panics at step crashAt, unless that is 0.
	cancelAt, crashAt int

	rows      []uint32
	cancelled int
	err       error
}

// launcher is the actor that serves a session, on a stream of its own. Its account ends its cache.
type launcher struct {
	*session
	*model
	stream *actor.PID
	cache  tarn.Buffer
	step   int
}

func (l *launcher) Receive(ctx actor.Context) {
	switch message := ctx.Message().(type) {
	case *actor.Started:
		ctx.Request(l.stream, actors.Tagged{Tag: tagCache, Request: actors.AllocWait{Size: rowSize, Label: "cache", Zeroed: true, Spillable: true}})
	case *actors.Reply:
		if message.Tag == tagAbort {
			return
		}
		l.err = l.take(message)
		if l.err == nil && l.step < steps {
			l.err = l.sendStep(ctx)
		}
		if l.err != nil || l.step == steps {
			ctx.Stop(ctx.Self())
		}
	}
}

func (l *launcher) take(reply *actors.Reply) error {
	if reply.Tag == tagCache || reply.Replies == nil {
		l.cache = reply.Buffer
		return reply.Err
	}
	if grown := reply.Replies[atCache]; grown.Err == nil {
		l.cache = grown.Buffer
	}
	if errors.Is(reply.Err, errCancelled) {
		l.cancelled++ // only the new row is tainted, and the next try overwrites it
		return nil
	}
	if reply.Err == nil {
		l.rows = append(l.rows, tarn.As[uint32](reply.Replies[atRead].Data)...)
		l.step++
	}
	return reply.Err
}

// sendStep sends a whole step as one message, which waits until there is room for its workspace.
func (l *launcher) sendStep(ctx actor.Context) error {
	work, cache, used := actors.BufferFrom(atWorkspace), actors.BufferFrom(atCache), int64(l.step+1)*rowSize
	past, errPast := cache.Slice(0, used)
	row, errRow := cache.Slice(used, rowSize)
	if err := errors.Join(errPast, errRow); err != nil {
		return err
	}
	ctx.Request(l.stream, actors.Tagged{Tag: tagStep, Request: actors.Batch{Requests: []actors.Request{
		atWorkspace: actors.AllocWait{Size: workspaceSize, Label: "workspace"},
		atCache:     actors.Resize{Buffer: l.cache, Size: used + rowSize},
		actors.Launch{
			Kernel: l.project, Grid: tarn.Grid{X: workspaceSize / 4 / workgroup},
			Args: []tarn.Arg{tarn.In(l.weights), tarn.Out(work), tarn.Uniform(tokenOf(l.id, l.step))},
		},
		actors.Launch{Kernel: l.attend, Grid: tarn.Grid{X: rowWords / workgroup}, Args: []tarn.Arg{tarn.In(work), tarn.In(past), tarn.Out(row)}},
		atRead: actors.Read{Buffer: row},
		actors.Release{Buffer: work},
	}}})
	if l.step == l.cancelAt {
		l.cancelAt = -1
		ctx.Request(l.stream, actors.Tagged{Tag: tagAbort, Request: actors.Abort{Cause: errCancelled}})
	}
	if l.step == l.crashAt && l.crashAt > 0 {
		panic("a bug in the launcher, with a request under way")
	}
	return nil
}
