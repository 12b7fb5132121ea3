package main

import (
	"math"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
)

// handoff asks another launcher to finish a request from a layer on, and makes it the owner of that layer's input.
type handoff struct {
	request *request
	layer   int
	x       tarn.Buffer
}

// launcher is an actor that serves requests on one stream. It never blocks: it sends the stream a batch, and goes on
// with that request when the reply comes.
type launcher struct {
	stream   *actor.PID
	model    *model
	captured *captured // nil without --capture
	waiting  map[actors.Request]func(*actors.Reply)
}

func (l *launcher) Receive(ctx actor.Context) {
	switch message := ctx.Message().(type) {
	case assignment:
		if l.captured != nil && !message.request.faulty {
			l.replay(ctx, message)
		} else {
			l.begin(ctx, message)
		}
	case handoff:
		l.finish(ctx, message)
	case *actors.Reply:
		then := l.waiting[message.Request]
		delete(l.waiting, message.Request)
		then(message)
	}
}

// send sends the stream one message that holds all the requests.
func (l *launcher) send(ctx actor.Context, requests []actors.Request, then func(*actors.Reply)) {
	batch := &actors.Batch{Requests: requests}
	l.waiting[batch] = then
	ctx.Request(l.stream, batch)
}

// begin uploads the input and queues the hidden layers.
func (l *launcher) begin(ctx actor.Context, a assignment) {
	r := a.request
	batch := []actors.Request{actors.Upload{Data: tarn.AsBytes(r.input), Label: labels[0]}}
	for layer := 1; layer < depth; layer++ {
		batch = append(batch, actors.Alloc{Size: activationBytes(layer, r.rows), Label: labels[layer]})
	}
	l.send(ctx, batch, func(made *actors.Reply) {
		if made.Err != nil {
			abandon(ctx, r, made)
			return
		}
		var work []actors.Request
		for layer := range depth - 1 {
			work = append(work, l.layer(r, layer, made.Replies[layer].Buffer, made.Replies[layer+1].Buffer)...)
		}
		// A launch that fails taints its output, so its error needs no handling here: it comes with the final read.
		l.send(ctx, work, func(*actors.Reply) { a.handOn(ctx, depth-1, made.Replies[depth-1].Buffer) })
	})
}

// replay queues the whole network as a graph. The scheduler sends no other request until this one's output is read.
func (l *launcher) replay(ctx actor.Context, a assignment) {
	c := l.captured
	batch := []actors.Request{actors.Write{Buffer: c.input, Data: tarn.AsBytes(a.request.input)}, actors.Replay{Graph: c.graph}}
	l.send(ctx, batch, func(reply *actors.Reply) {
		if reply.Err != nil {
			abandon(ctx, a.request, reply)
		} else if output, err := c.output.Retain(); err != nil {
			ctx.Send(ctx.Parent(), result{id: a.request.id, err: err})
		} else {
			a.handOn(ctx, depth, output)
		}
	})
}

// handOn passes x to the launcher that finishes the request. The work on x has only been queued, and that is enough
// for any stream to see its effects.
func (a assignment) handOn(ctx actor.Context, layer int, x tarn.Buffer) {
	to := ctx.Self()
	if a.request.crosses {
		to = a.peer
	}
	ctx.Send(to, handoff{a.request, layer, x})
}

// finish queues the last layer, unless a graph has done so, and reads the output.
func (l *launcher) finish(ctx actor.Context, h handoff) {
	if h.layer == depth {
		l.read(ctx, h.request, nil, h.x)
		return
	}
	alloc := actors.Alloc{Size: activationBytes(depth, h.request.rows), Label: labels[depth]}
	l.send(ctx, []actors.Request{alloc}, func(made *actors.Reply) {
		if made.Err != nil {
			_ = h.x.Release() // Close would report it as a leak if this failed
			abandon(ctx, h.request, made)
			return
		}
		y := made.Replies[0].Buffer
		l.read(ctx, h.request, l.layer(h.request, h.layer, h.x, y), y)
	})
}

// read sends work, then reads and releases its output, and answers the scheduler.
func (l *launcher) read(ctx actor.Context, r *request, work []actors.Request, output tarn.Buffer) {
	l.send(ctx, append(work, actors.Read{Buffer: output}, actors.Release{Buffer: output}), func(reply *actors.Reply) {
		read := reply
		if reply.Replies != nil { // or else the batch was refused whole
			read = &reply.Replies[len(work)]
		}
		ctx.Send(ctx.Parent(), result{r.id, tarn.As[float32](read.Data), read.Err})
	})
}

// layer returns a layer's launches and the release of its input, which is safe as soon as they are queued.
func (l *launcher) layer(r *request, layer int, x, y tarn.Buffer) (work []actors.Request) {
	launches := l.model.launches(layer, r.rows, x, y)
	if r.faulty && layer == 0 {
		launches[0].Grid.X = math.MaxUint32 // as if a size had underflowed
	}
	for _, launch := range launches {
		work = append(work, launch)
	}
	return append(work, actors.Release{Buffer: x})
}

// abandon fails a request with a batch's error, and releases the buffers that the batch did make.
func abandon(ctx actor.Context, r *request, batch *actors.Reply) {
	for _, reply := range batch.Replies {
		if reply.Buffer != (tarn.Buffer{}) {
			_ = reply.Buffer.Release() // Close would report it as a leak if this failed
		}
	}
	ctx.Send(ctx.Parent(), result{id: r.id, err: batch.Err})
}
