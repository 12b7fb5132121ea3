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
		l.finish(ctx, nil, message)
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

// begin uploads the input and queues the layers. A request that crosses streams leaves the last one to another launcher.
func (l *launcher) begin(ctx actor.Context, a assignment) {
	r := a.request
	batch, x := []actors.Request{actors.Upload{Data: tarn.AsBytes(r.input), Label: labels[0]}}, actors.BufferFrom(0)
	last := 0
	for layer := range depth - 1 {
		last = len(batch)
		batch, x = l.appendLayer(batch, r, layer, x)
	}
	if !r.crosses {
		l.finish(ctx, batch, handoff{r, depth - 1, x})
		return
	}
	// A launch that fails taints its output, so its error needs no handling here: it comes with the final read.
	l.send(ctx, batch, func(reply *actors.Reply) {
		if made := part(reply, last); made.Err != nil {
			ctx.Send(ctx.Parent(), result{id: r.id, err: made.Err})
		} else {
			// The work on the buffer has only been queued, and that is enough for any stream to see its effects.
			ctx.Send(a.peer, handoff{r, depth - 1, made.Buffer})
		}
	})
}

// replay queues the whole network as a graph. The scheduler sends no other request until this one's output is read.
func (l *launcher) replay(ctx actor.Context, a assignment) {
	c, r := l.captured, a.request
	output, err := c.output.Retain()
	if err != nil {
		ctx.Send(ctx.Parent(), result{id: r.id, err: err})
		return
	}
	batch := []actors.Request{actors.Write{Buffer: c.input, Data: tarn.AsBytes(r.input)}, actors.Replay{Graph: c.graph}}
	if r.crosses {
		l.send(ctx, batch, func(*actors.Reply) { ctx.Send(a.peer, handoff{r, depth, output}) })
	} else {
		l.finish(ctx, batch, handoff{r, depth, output})
	}
}

// finish adds to a batch the last layer, unless a graph has that, and the read of the output. It answers the scheduler.
func (l *launcher) finish(ctx actor.Context, batch []actors.Request, h handoff) {
	output := h.x
	if h.layer < depth {
		batch, output = l.appendLayer(batch, h.request, h.layer, h.x)
	}
	l.send(ctx, append(batch, actors.Read{Buffer: output}, actors.Release{Buffer: output}), func(reply *actors.Reply) {
		read := part(reply, len(batch))
		ctx.Send(ctx.Parent(), result{h.request.id, tarn.As[float32](read.Data), read.Err})
	})
}

// appendLayer adds a layer's output, its launches and the release of its input, which is safe as soon as they are queued.
// Later requests of the batch can name the output by the placeholder that it returns.
func (l *launcher) appendLayer(batch []actors.Request, r *request, layer int, x tarn.Buffer) (_ []actors.Request, y tarn.Buffer) {
	y = actors.BufferFrom(len(batch))
	batch = append(batch, actors.Alloc{Size: activationBytes(layer+1, r.rows), Label: labels[layer+1]})
	launches := l.model.launches(layer, r.rows, x, y)
	if r.faulty && layer == 0 {
		launches[0].Grid.X = math.MaxUint32 // as if a size had underflowed
	}
	for i := range launches {
		batch = append(batch, &launches[i])
	}
	return append(batch, actors.Release{Buffer: x}), y
}

// part returns the reply to one request of a batch, or that to the batch if it was refused whole.
func part(batch *actors.Reply, index int) *actors.Reply {
	if batch.Replies == nil {
		return batch
	}
	return &batch.Replies[index]
}
