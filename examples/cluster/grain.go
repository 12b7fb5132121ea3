package main

import (
	"context"
	"errors"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/cluster"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/examples/cluster/messages"
)

// grain is the actor that holds one conversation's cache. The cluster activates it on the first message to its name.
// It never counts bytes: its node has no room just when tarn refuses an allocation.
type grain struct {
	node  *node
	cache *cache
}

func (g *grain) Receive(ctx actor.Context) {
	switch message := ctx.Message().(type) {
	case *actor.Started:
		ctx.SetReceiveTimeout(g.node.idle)
	case *messages.Turn:
		g.serve(ctx, message)
	case *messages.End:
		g.stop(ctx)
		ctx.Respond(&messages.Ended{})
	case *actor.ReceiveTimeout:
		g.stop(ctx)
	case *actor.Stopping, *actor.Restarting:
		g.dropCache()
	}
}

func (g *grain) serve(ctx actor.Context, turn *messages.Turn) {
	if err := checkTurn(turn); err != nil {
		ctx.Respond(&messages.Failure{Cause: err.Error()})
		return
	}
	digest, err := g.compute(turn)
	if err == nil {
		ctx.Respond(&messages.Answer{Digest: digest, Node: ctx.Self().Address, Seat: turn.Seat, Applied: g.cache.applied})
		return
	}
	// A conversation that cannot grow gives up what it has, so full nodes never wait for each other's memory.
	g.stop(ctx)
	switch {
	case errors.Is(err, tarn.ErrDeviceLost), errors.Is(err, tarn.ErrInternal):
		passOn(ctx, turn)
		g.node.fail(err)
	case errors.Is(err, tarn.ErrOutOfMemory), errors.Is(err, tarn.ErrTooBig), errors.Is(err, tarn.ErrLimit):
		passOn(ctx, turn)
	default:
		ctx.Respond(&messages.Failure{Cause: err.Error()})
	}
}

func (g *grain) compute(turn *messages.Turn) (digest uint64, err error) {
	if g.cache == nil {
		g.cache, err = openCache(g.node.svc, g.node.attend, turn.Conversation)
		if err != nil {
			return 0, err
		}
	}
	return g.cache.digestAfter(context.Background(), turn.Tokens)
}

// passOn sends a Turn to its conversation's next seat, which answers the client directly.
func passOn(ctx actor.Context, turn *messages.Turn) {
	var next *actor.PID
	if turn.Passes < maxPasses {
		next = cluster.GetCluster(ctx.ActorSystem()).Get(identityOf(turn.Conversation, turn.Seat+1), grainKind)
	}
	if next == nil {
		ctx.Respond(&messages.NoRoom{Seat: turn.Seat})
		return
	}
	passed := &messages.Turn{Conversation: turn.Conversation, Seat: turn.Seat + 1, Tokens: turn.Tokens, Passes: turn.Passes + 1}
	ctx.RequestWithCustomSender(next, passed, ctx.Sender())
}

// stop frees the cache at once, and ends the grain after this message.
func (g *grain) stop(ctx actor.Context) {
	g.dropCache()
	ctx.Stop(ctx.Self())
}

func (g *grain) dropCache() {
	if g.cache == nil {
		return
	}
	if err := g.cache.close(); err != nil {
		g.node.fail(err)
	}
	g.cache = nil
}
