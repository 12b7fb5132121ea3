package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/internal/testing/simdevice"
)

// Waiters are simulated on their own, since each needs a goroutine. After every step those run until all are blocked, so
// what is served depends only on the seed. Sizes are whole units and the budget has half a unit more. The guarantee that
// what fits is never refused then says exactly what can be served.

const budgetUnits = 16

// claim is a request for memory, and then the buffer that served it.
type claim struct {
	number    int
	stream    *queueStream
	size      int64
	dedicated bool
	buffer    tarn.Buffer
	// If pin is not nil, the buffer has been released and only that keeps it.
	pin *tarn.Pin

	// The rest is a waiter's. Its goroutine sets buffer, and then sends to outcome.
	cancel  context.CancelFunc
	outcome chan error
	// blocks is set if it is first in line for the budget.
	blocks bool
}

type queueStream struct {
	*tarn.Stream
	account  *account
	priority tarn.Priority
}

// queueWorld is a service with waiters, and its model.
type queueWorld struct {
	*testing.T
	dice
	seed    uint64
	counts  Counts
	story   []string
	unit    int64
	service *tarn.Service
	streams []*queueStream
	// waiters is in the order of service.
	held, waiters []*claim
	claims        int
}

func TestWaitersAreServedInOrderAsSoonAsTheyFit(t *testing.T) {
	// The engine keeps channels in pools, which must not carry them into the bubble or out. Two collections empty those.
	emptyPools := func() { runtime.GC(); runtime.GC() }
	emptyPools()
	defer emptyPools()
	synctest.Test(t, func(t *testing.T) {
		counts := Counts{}
		for seed := *seedFlag; counts["operations"] < cmp.Or(*operationsFlag, 6000); seed++ {
			w := &queueWorld{T: t, dice: newDice(seed, 0), seed: seed, counts: counts}
			w.play()
		}
		t.Log(counts)
		for _, name := range []string{
			"served after a wait", "served past an account at its limit", "kept behind a larger request", "cancelled",
			"closed while waiting", "overtaken by Alloc", "unpinned", "shrunk",
		} {
			if counts[name] == 0 && *operationsFlag == 0 {
				t.Errorf("no request was %s", name)
			}
		}
	})
}

// quiesce returns once every waiter is blocked. The bubble's clock has to move, since the broker naps while a page is in
// another goroutine's hands.
func quiesce() {
	time.Sleep(10 * time.Millisecond)
	synctest.Wait()
}

func (w *queueWorld) tell(format string, args ...any) {
	w.story = append(w.story, fmt.Sprintf(format, args...))
}

func (w *queueWorld) failf(format string, args ...any) {
	w.Fatalf("seed %d: %s\n%s", w.seed, fmt.Sprintf(format, args...), strings.Join(w.story, "\n"))
}

func (w *queueWorld) expect(err, want error) {
	if !errors.Is(err, want) {
		w.failf("got the error %v, want %v", err, want)
	}
}

func (w *queueWorld) must(err error) { w.expect(err, nil) }

func (w *queueWorld) play() {
	w.unit = pick[int64](w.dice, kib, kib, 16*kib, 256*kib)
	memory := simdevice.New(simdevice.Options{Seed: w.seed, Limits: device.Limits{Alignment: alignment, MaxBuffer: maxBuffer}})
	backend := newClocked(devicetest.NewFaulty(memory, devicetest.Options{}), 1, w.seed, time.Microsecond, Counts{})
	var err error
	w.service, err = tarn.Open(tarn.Config{Backend: backend, Budget: budgetUnits*w.unit + w.unit/2, FlushDelay: -1, CleanupInterval: -1})
	w.must(err)
	defer func() {
		if err := w.service.Close(); err != nil && !w.Failed() {
			w.failf("%v", err)
		}
	}()
	steps := []func(){w.wait, w.wait, w.wait, w.wait, w.alloc, w.release, w.release, w.release, w.shrink, w.cancel, w.close}
	for range 200 {
		for len(w.streams) < 5 {
			w.openStream()
		}
		pick(w.dice, steps...)()
		w.settle()
		w.counts["operations"]++
	}
	for len(w.held) > 0 {
		w.release()
		w.settle()
	}
}

func (w *queueWorld) openStream() {
	s := &queueStream{priority: tarn.PriorityLow + tarn.Priority(w.IntN(3))}
	var err error
	if len(w.streams) > 0 && w.oneIn(2) {
		s.account = pick(w.dice, w.streams...).account
	} else if !w.oneIn(4) {
		s.account = &account{limit: pick[int64](w.dice, 0, 3, 6, 12) * w.unit}
		s.account.Account, err = w.service.NewAccount(tarn.AccountConfig{Limit: s.account.limit})
		w.must(err)
		w.tell("open %s with a limit of %d", s.account.Name(), s.account.limit)
	}
	s.Stream, err = w.service.OpenStream(tarn.StreamConfig{Priority: s.priority, Account: s.account.handle()})
	w.must(err)
	w.tell("open %s at %v priority in %q", s.Name(), s.priority, s.account.handle().Name())
	w.streams = append(w.streams, s)
}

func (w *queueWorld) newClaim(how string) *claim {
	w.claims++
	c := &claim{number: w.claims, stream: pick(w.dice, w.streams...), dedicated: w.oneIn(4)}
	c.size = w.between(1, pick[int64](w.dice, 2, 4, budgetUnits+1)) * w.unit
	w.tell("%s: %s #%d of %d, dedicated %t", c.stream.Name(), how, c.number, c.size, c.dedicated)
	return c
}

func (c *claim) window() *tarn.Stream {
	if c.dedicated {
		return c.stream.Window(tarn.Dedicated)
	}
	return c.stream.Stream
}

// room reports whether a claim fits beside others.
func (w *queueWorld) room(c *claim, others []*claim) (inLimit, inBudget bool) {
	a, all, own := c.stream.account, c.size, c.size
	for _, other := range others {
		all += other.size
		if other.stream.account == a {
			own += other.size
		}
	}
	return a == nil || a.limit == 0 || own <= a.limit, all <= budgetUnits*w.unit
}

func (w *queueWorld) wait() {
	c := w.newClaim("wait for")
	ctx, cancel := context.WithCancel(w.Context())
	c.cancel, c.outcome = cancel, make(chan error, 1)
	go func() {
		var err error
		c.buffer, err = c.window().AllocWait(ctx, c.size)
		c.outcome <- err
	}()
	quiesce()
	if inLimit, inBudget := w.room(c, nil); !inLimit || !inBudget {
		w.expect(w.outcomeOf(c), tarn.ErrOutOfMemory)
		return
	}
	w.waiters = append(w.waiters, c)
	slices.SortStableFunc(w.waiters, func(a, b *claim) int { return cmp.Compare(b.stream.priority, a.stream.priority) })
}

func (w *queueWorld) outcomeOf(c *claim) error {
	if len(c.outcome) == 0 {
		report, err := w.service.Report()
		w.failf("#%d is still waiting, beside\n%v%v", c.number, report, err)
	}
	return <-c.outcome
}

func (w *queueWorld) alloc() {
	c := w.newClaim("alloc")
	var err error
	c.buffer, err = c.window().Alloc(c.size)
	if inLimit, inBudget := w.room(c, w.held); !inLimit || !inBudget {
		w.expect(err, tarn.ErrOutOfMemory)
		return
	}
	w.must(err)
	w.held = append(w.held, c)
	if len(w.waiters) > 0 {
		w.counts["overtaken by Alloc"]++
	}
}

// release sometimes leaves a pin. Only a dedicated buffer is pinned, since that strands nothing.
func (w *queueWorld) release() {
	if len(w.held) == 0 {
		return
	}
	at := w.IntN(len(w.held))
	c := w.held[at]
	w.tell("release #%d, pinned %t", c.number, c.pin != nil)
	switch {
	case c.pin != nil:
		w.counts["unpinned"]++
		w.must(c.pin.Unpin())
	case c.dedicated && slices.Contains(w.streams, c.stream):
		var err error
		c.pin, err = c.stream.Pin(tarn.In(c.buffer))
		w.must(errors.Join(err, c.buffer.Release()))
		return
	default:
		w.must(c.buffer.Release())
	}
	w.held = slices.Delete(w.held, at, at+1)
}

func (w *queueWorld) shrink() {
	if len(w.held) == 0 {
		return
	}
	c := pick(w.dice, w.held...)
	if c.dedicated || c.size == w.unit || !slices.Contains(w.streams, c.stream) {
		return
	}
	c.size = w.between(1, c.size/w.unit-1) * w.unit
	w.tell("shrink #%d to %d", c.number, c.size)
	var err error
	c.buffer, err = c.stream.Resize(c.buffer, c.size)
	w.must(err)
	w.counts["shrunk"]++
}

func (w *queueWorld) cancel() {
	if len(w.waiters) == 0 {
		return
	}
	at := w.IntN(len(w.waiters))
	c := w.waiters[at]
	w.tell("cancel #%d", c.number)
	c.cancel()
	quiesce()
	w.expect(w.outcomeOf(c), context.Canceled)
	w.waiters = slices.Delete(w.waiters, at, at+1)
	w.counts["cancelled"]++
}

// close closes a stream, or its account.
func (w *queueWorld) close() {
	s := pick(w.dice, w.streams...)
	whole := s.account != nil && w.oneIn(3)
	w.tell("close %s, with its account %t", s.Name(), whole)
	if whole {
		w.must(s.account.Close())
		w.held = slices.DeleteFunc(w.held, func(c *claim) bool { return c.stream.account == s.account })
	} else {
		w.must(s.Close())
	}
	quiesce()
	closed := func(other *queueStream) bool { return other == s || whole && other.account == s.account }
	w.streams = slices.DeleteFunc(w.streams, closed)
	w.waiters = slices.DeleteFunc(w.waiters, func(c *claim) bool {
		if !closed(c.stream) {
			return false
		}
		w.counts["closed while waiting"]++
		// An account's streams close one by one, so a waiter may be served just before its own does.
		if err := w.outcomeOf(c); err == nil && whole {
			w.expect(c.buffer.Release(), tarn.ErrReleased)
		} else {
			w.expect(err, tarn.ErrClosed)
		}
		return true
	})
}

// settle checks that just those waiters have been served that the model serves.
func (w *queueWorld) settle() {
	quiesce()
	var atLimit []*account
	blocked := false
	for _, c := range slices.Clone(w.waiters) {
		inLimit, inBudget := w.room(c, w.held)
		switch {
		case slices.Contains(atLimit, c.stream.account):
		case blocked:
			if inLimit && inBudget {
				w.counts["kept behind a larger request"]++
			}
		case !inLimit:
			if c.blocks {
				w.releaseNothing()
			}
			atLimit, c.blocks = append(atLimit, c.stream.account), false
		case !inBudget:
			blocked, c.blocks = true, true
		default:
			w.serve(c, len(atLimit) > 0)
		}
	}
	for _, c := range w.waiters {
		if len(c.outcome) > 0 {
			w.failf("#%d should be waiting, and returned %v", c.number, <-c.outcome)
		}
	}
}

// releaseNothing has the waiters try again. One that waits for the budget learns only at a release that others have
// filled its account meanwhile.
func (w *queueWorld) releaseNothing() {
	s, err := w.service.NewStream("nothing")
	w.must(err)
	b, err := s.Alloc(0)
	w.must(errors.Join(err, s.Close()))
	w.must(b.Release())
	quiesce()
}

func (w *queueWorld) serve(c *claim, pastLimit bool) {
	w.tell("  #%d is served", c.number)
	w.must(w.outcomeOf(c))
	w.held = append(w.held, c)
	w.waiters = slices.DeleteFunc(w.waiters, func(other *claim) bool { return other == c })
	if c.blocks {
		w.counts["served after a wait"]++
	}
	if pastLimit {
		w.counts["served past an account at its limit"]++
	}
}
