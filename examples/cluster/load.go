package main

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/cluster"
	"golang.org/x/sync/errgroup"

	"github.com/tarn/tarn/examples/cluster/messages"
)

var errWrongAnswer = errors.New("wrong answer")

// load runs conversations side by side, and checks every answer.
type load struct {
	loadOptions
	// afterTurn, if not nil, is called under mu with the node that answered a conversation's turn, counted from 1.
	afterTurn func(turn int, node string)

	// mu guards the counts below.
	mu       sync.Mutex
	answered map[string]int
	// passedOn counts the turns that were answered at a later seat, and rebuilt those on another node than the turn before.
	passedOn, rebuilt int
	slowest           time.Duration
}

// run joins the cluster as a client, and reports once every conversation has ended.
func (l *load) run(ctx context.Context, network networkOptions, out io.Writer) error {
	client, err := join(ctx, network, nil)
	if err != nil {
		return err
	}
	defer client.leave()
	l.answered = map[string]int{}
	// Another load may be using the same nodes.
	prefix := cryptorand.Text()
	group, ctx := errgroup.WithContext(ctx)
	for i := range l.conversations {
		group.Go(func() error { return l.converse(ctx, client.cluster, prefix, i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	l.report(out)
	return nil
}

func (l *load) converse(ctx context.Context, client *cluster.Cluster, prefix string, number int) error {
	c := &conversation{cluster: client, name: fmt.Sprint(prefix, "-", number)}
	defer c.end()
	random, expected := rand.New(rand.NewPCG(l.seed, uint64(number))), newReference()
	var previous *messages.Answer
	for turn := 1; turn <= l.turns && ctx.Err() == nil; turn++ {
		tokens := make([]uint32, l.tokens)
		for i := range tokens {
			tokens[i] = random.Uint32()
		}
		began := time.Now()
		turnCtx, cancel := context.WithTimeout(ctx, l.timeout)
		answer, err := c.say(turnCtx, tokens)
		cancel()
		took := time.Since(began)
		if err == nil {
			err = verify(answer, expected.say(tokens), turn*l.tokens)
		}
		if err != nil {
			return fmt.Errorf("conversation %d, turn %d: %w", number, turn, err)
		}
		l.count(turn, previous, answer, took)
		previous = answer
	}
	return context.Cause(ctx)
}

func verify(answer *messages.Answer, digest uint64, tokens int) error {
	switch {
	case answer.Digest != digest:
		return fmt.Errorf("%w: %s gave %016x, and the reference %016x", errWrongAnswer, answer.Node, answer.Digest, digest)
	case int(answer.Applied) != tokens:
		return fmt.Errorf("%w: %s applied %d tokens for a transcript of %d", errWrongAnswer, answer.Node, answer.Applied, tokens)
	}
	return nil
}

func (l *load) count(turn int, previous, answer *messages.Answer, took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.answered[answer.Node]++
	if answer.Seat != previous.GetSeat() {
		l.passedOn++
	}
	if previous != nil && answer.Node != previous.Node {
		l.rebuilt++
	}
	l.slowest = max(l.slowest, took)
	if l.afterTurn != nil {
		l.afterTurn(turn, answer.Node)
	}
}

func (l *load) report(out io.Writer) {
	total := 0
	for _, node := range slices.Sorted(maps.Keys(l.answered)) {
		fmt.Fprintf(out, "%s answered %d turns\n", node, l.answered[node])
		total += l.answered[node]
	}
	fmt.Fprintf(out, "%d turns verified: %d passed on, %d rebuilt on another node, the slowest in %v\n",
		total, l.passedOn, l.rebuilt, l.slowest.Round(time.Millisecond))
}
