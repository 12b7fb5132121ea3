package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/cluster"
	"google.golang.org/protobuf/proto"

	"github.com/tarn/tarn/examples/cluster/messages"
)

const (
	// A turn that takes longer than tryTimeout is sent again, and the copy finds its rows ready.
	tryTimeout = 2 * time.Second
	// The pause between tries doubles, and is jittered so that a dead node's clients do not all return together.
	firstPause, longestPause = 10 * time.Millisecond, 500 * time.Millisecond
)

var (
	errNoRoom   = errors.New("no node had room")
	errNoAnswer = errors.New("no node answered")
	errFailed   = errors.New("the node failed the turn")
)

// conversation is the client's end. It holds the transcript, which is the only state that outlives a node.
type conversation struct {
	cluster    *cluster.Cluster
	name       string
	seat       uint32
	transcript []uint32
}

// say tries until a node answers or ctx ends. After an error the transcript is as it was.
func (c *conversation) say(ctx context.Context, tokens []uint32) (*messages.Answer, error) {
	transcript := slices.Concat(c.transcript, tokens)
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		turn := &messages.Turn{Conversation: c.name, Seat: c.seat, Tokens: transcript}
		if err := checkTurn(turn); err != nil {
			return nil, err
		}
		obstacle := errNoAnswer
		switch reply := c.try(turn).(type) {
		case *messages.Answer:
			c.moveTo(reply.Seat)
			c.transcript = transcript
			return reply, nil
		case *messages.Failure:
			return nil, fmt.Errorf("%w: %s", errFailed, reply.Cause)
		case *messages.NoRoom:
			c.moveTo(reply.Seat + 1)
			obstacle = errNoRoom
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", obstacle, context.Cause(ctx))
		case <-time.After(pause/2 + rand.N(pause/2)):
		}
	}
}

// end frees the cache. One try is enough, since a node also frees a cache that has been idle.
func (c *conversation) end() {
	c.try(&messages.End{})
	c.forgetGrain()
}

func (c *conversation) moveTo(seat uint32) {
	if seat != c.seat {
		c.forgetGrain()
		c.seat = seat
	}
}

// forgetGrain drops the grain's address, which Proto.Actor would keep for as long as its node lives.
func (c *conversation) forgetGrain() {
	c.cluster.PidCache.Remove(identityOf(c.name, c.seat), grainKind)
}

// try returns nil if no reply came. Proto.Actor's error would only say that the tries ran out.
func (c *conversation) try(request proto.Message) proto.Message {
	result, _ := c.cluster.Request(identityOf(c.name, c.seat), grainKind, request, cluster.WithTimeout(tryTimeout), cluster.WithRetryCount(1))
	reply, _ := result.(proto.Message)
	return reply
}
