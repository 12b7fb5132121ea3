package main

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/examples/cluster/messages"
)

func TestANodeWithoutRoomPassesWorkOn(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	small, large := f.node(64), f.node(1024)
	client := f.client()
	grown, late := beginOn(t, client, small, "grown"), beginOn(t, client, small, "late")

	grown.mustSay(50, small)
	late.mustSay(20, large)
	if got := [2]int{small.liveRows(t), large.liveRows(t)}; got != [2]int{51, 21} {
		t.Errorf("with new work passed on, the nodes hold %v rows", got)
	}
	grown.mustSay(50, large)
	seat := grown.seat
	if grown.mustSay(1, large); grown.seat != seat {
		t.Errorf("the conversation went on from seat %d to %d", seat, grown.seat)
	}
	if got := [2]int{small.liveRows(t), large.liveRows(t)}; got != [2]int{0, 123} {
		t.Errorf("with a node outgrown, the nodes hold %v rows", got)
	}

	grown.end()
	late.end()
	if rows := large.liveRows(t); rows != 0 {
		t.Errorf("%d rows outlive their conversations", rows)
	}
	for _, c := range []*checked{grown, late} {
		for seat := range c.seat + 1 {
			if _, ok := client.cluster.PidCache.Get(identityOf(c.name, seat), grainKind); ok {
				t.Errorf("the client still has the address of %s", identityOf(c.name, seat))
			}
		}
	}
}

func TestAFullClusterRefusesUntilThereIsRoom(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	n := f.node(64)
	client := f.client()
	first, second := beginOn(t, client, n, "first"), beginOn(t, client, n, "second")
	first.mustSay(50, n)

	// An ended context allows one try, which a loaded machine may not answer in time.
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	eventually(t, "the turn is refused", func() bool {
		_, err := second.say(ended, someTokens(0, 50))
		return errors.Is(err, errNoRoom)
	})
	if second.seat != maxPasses+1 || len(second.transcript) != 0 {
		t.Errorf("the refusal left seat %d and %d tokens", second.seat, len(second.transcript))
	}
	first.end()
	second.mustSay(50, n)
}

func TestAnIdleCacheIsFreedAndRebuilt(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	n := f.nodeOn(host.New(host.Options{}), nodeOptions{budget: 1 << 20, idle: 200 * time.Millisecond})
	c := beginOn(t, f.client(), n, "idle")
	c.mustSay(10, n)
	eventually(t, "the cache is freed", func() bool { return n.liveRows(t) == 0 })
	c.mustSay(10, n)
}

func TestANodeThatLosesItsDevicePassesWorkOnAndLeaves(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	faulty := devicetest.NewFaulty(host.New(host.Options{}), devicetest.Options{})
	doomed, other := f.nodeOn(faulty, nodeOptions{budget: 1 << 20, idle: time.Hour}), f.node(256)
	c := beginOn(t, f.client(), doomed, "lost")
	c.mustSay(10, doomed)
	faulty.Lose()
	c.mustSay(10, other)
	if err := doomed.wait(); !errors.Is(err, tarn.ErrDeviceLost) {
		t.Errorf("the node ended with %v", err)
	}
}

func TestTurnsAreServedUpToTheLimitsAndRefusedPastThem(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	n := f.node(2 * maxTokens)
	c := beginOn(t, f.client(), n, "long")
	c.mustSay(maxTokens, n)
	if _, err := c.say(patient(t), []uint32{1}); !errors.Is(err, errInvalidTurn) {
		t.Errorf("one token too many: %v", err)
	}
	for cause, turn := range map[string]*messages.Turn{
		"the limit is 8192": {Conversation: c.name, Tokens: make([]uint32, maxTokens+1)},
		"1 to 256 bytes":    {Conversation: strings.Repeat("x", maxNameSize+1)},
		"name must be":      {},
	} {
		eventually(t, "the node says "+cause, func() bool {
			failure, _ := c.try(turn).(*messages.Failure)
			return strings.Contains(failure.GetCause(), cause)
		})
	}
	if rows := n.liveRows(t); rows != maxTokens+1 {
		t.Errorf("after the refusals the cache has %d rows", rows)
	}
}
