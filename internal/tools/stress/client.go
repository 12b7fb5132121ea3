package stress

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tarn/tarn"
)

// client is one goroutine of a tenant's, for one round.
type client struct {
	*run
	*tenant
	*rand.Rand
	// streams has two, so that buffers and quota pass between them.
	streams []*tarn.Stream
	held    []*holding
}

// holding is a client's buffer.
type holding struct {
	tarn.Buffer
	// Its first known bytes are all value.
	known int64
	value byte
	// aborted is set while it may have the taint of an abort, which lasts until a fill is accepted.
	aborted bool
}

var clientOperations = []func(*client){
	(*client).alloc, (*client).alloc, (*client).alloc, (*client).releaseOne, (*client).resize, (*client).resize,
	(*client).spill, (*client).read, (*client).abort, (*client).askUsage, (*client).churn,
}

func (c *client) oneIn(n int) bool     { return c.IntN(n) == 0 }
func (c *client) stream() *tarn.Stream { return c.streams[c.IntN(len(c.streams))] }
func (c *client) anyHolding() *holding { return c.held[c.IntN(len(c.held))] }

// ok reports whether err is nil, and notes a problem unless a fault, the budget or the account's end explains it.
func (c *client) ok(err error) bool {
	if err != nil && !c.ended(err) && !isRefusal(err) && !c.explains(value{}, err) {
		c.problem(err)
	}
	return err == nil
}

// serve handles a few requests. Each waits for its first buffer, and works until it has released them all.
func (c *client) serve() {
	pulse := c.pulse()
	defer pulse.stop()
	for range 2 {
		s, err := c.service.OpenStream(tarn.StreamConfig{Priority: tarn.PriorityLow + tarn.Priority(c.IntN(3)), Account: c.account})
		if !c.ok(err) {
			return
		}
		defer func() { c.ok(s.Close()) }()
		c.streams = append(c.streams, s)
	}
	for range 1 + c.IntN(3) {
		c.wait()
		c.operations.Add(1)
		for n := c.IntN(12); n > 0 && len(c.held) > 0; n-- {
			clientOperations[c.IntN(len(clientOperations))](c)
			c.operations.Add(1)
			pulse.beat()
		}
		if c.account != nil && (c.closing.Load() || c.oneIn(30)) {
			c.crash()
			return
		}
		for len(c.held) > 0 {
			c.releaseOne()
		}
	}
}

// anySize is never more than can be served, and is often a large share of that.
func (c *client) anySize() int64 {
	most := min(c.budget*9/10, minMaxBuffer)
	if c.limit > 0 {
		most = min(most, c.limit)
	}
	return []int64{1 + c.Int64N(4*kib), 1 + c.Int64N(min(most, 256*kib)), most / 4, most / 2, 1 + c.Int64N(most)}[c.IntN(5)]
}

func (c *client) anyOptions() []tarn.AllocOption {
	if c.oneIn(3) {
		return []tarn.AllocOption{tarn.Spillable()}
	}
	return nil
}

func (c *client) wait() {
	patience := time.Hour
	if c.oneIn(4) {
		patience = time.Duration(c.Int64N(int64(2 * time.Millisecond)))
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	size := c.anySize()
	b, err := c.charged(0, size, func() (tarn.Buffer, error) { return c.stream().AllocWait(ctx, size, c.anyOptions()...) })
	switch {
	case err == nil:
		c.waits.Add(1)
		c.receive(b)
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		c.cancelledWaits.Add(1)
	case !c.ended(err) && !c.injected(err):
		c.problem(fmt.Errorf("a waiter for %d bytes was turned away: %w", size, err))
	}
}

// charged makes a call that takes a buffer from one size to another, and holds the account to its limit.
func (c *client) charged(from, to int64, call func() (tarn.Buffer, error)) (tarn.Buffer, error) {
	gain, loss := max(to-from, 0), max(from-to, 0)
	c.problem(c.count(-loss, gain))
	wasTight := c.watchLimit()
	b, err := call()
	if err == nil {
		c.problem(c.count(gain, -loss))
		return b, nil
	}
	if _, full := errors.AsType[*tarn.AccountFullError](err); full && !wasTight() && !c.closing.Load() {
		c.problem(fmt.Errorf("a request within the limit was refused: %w", err))
	}
	c.problem(c.count(loss, -gain))
	return b, err
}

// obtained is ok for a call that its account may refuse.
func (c *client) obtained(err error) bool {
	if _, full := errors.AsType[*tarn.AccountFullError](err); full {
		c.atLimit.Add(1)
		return false
	}
	return c.ok(err)
}

func (c *client) alloc() {
	size, s, options := c.anySize(), c.stream(), c.anyOptions()
	if c.oneIn(6) {
		s = s.Window([]tarn.Mode{tarn.Persistent, tarn.Dedicated}[c.IntN(2)])
	}
	if b, err := c.charged(0, size, func() (tarn.Buffer, error) { return s.Alloc(size, options...) }); c.obtained(err) {
		c.receive(b)
	}
}

// receive looks at what a new buffer holds, and fills it.
func (c *client) receive(b tarn.Buffer) {
	h := &holding{Buffer: b}
	c.held = append(c.held, h)
	c.checkUnwritten(h)
	c.fill(h)
}

func (c *client) fill(h *holding) {
	h.value, h.known = c.tag|byte(c.IntN(16)), h.Size()
	if c.ok(c.stream().Fill(h.Buffer, h.value)) {
		h.aborted = false
	} else {
		h.known = 0
	}
}

// sample reads up to 16 KiB from somewhere in a range. It returns nil if that fails.
func (c *client) sample(h *holding, start, end int64) []byte {
	size := min(end-start, 16*kib)
	view, err := h.Slice(start+c.Int64N(end-start-size+1), size)
	if !c.ok(err) {
		return nil
	}
	got, err := c.stream().Read(context.Background(), view)
	if !c.reached(h, err) {
		return nil
	}
	return got
}

// reached is ok for a call that reads a buffer, which may still have the taint of an abort.
func (c *client) reached(h *holding, err error) bool {
	if h.aborted && c.explainsWithAborts(err) {
		return false
	}
	return c.ok(err)
}

// checkUnwritten checks that nobody else's bytes show in the part of a buffer that has not been written.
func (c *client) checkUnwritten(h *holding) {
	if c.account == nil || h.known == h.Size() || c.oneIn(3) {
		return
	}
	got := c.sample(h, h.known, h.Size())
	if at := slices.IndexFunc(got, func(b byte) bool { return b != 0 && b&0xf0 != c.tag }); at >= 0 {
		c.wrong(fmt.Errorf("a new buffer of account %q has the byte %#x, and should be zeros or its own", c.account.Name(), got[at]))
	}
}

func (c *client) read() { c.check(c.anyHolding()) }

func (c *client) check(h *holding) {
	if got := c.sample(h, 0, h.known); bytes.Count(got, []byte{h.value}) != len(got) {
		c.wrong(fmt.Errorf("a tenant's buffer starts %#x, and should be all %#x", got[:min(len(got), 8)], h.value))
	} else if len(got) > 0 {
		c.rightReads.Add(1)
	}
}

func (c *client) releaseOne() {
	h := c.anyHolding()
	c.held = slices.DeleteFunc(c.held, func(other *holding) bool { return other == h })
	c.release(h)
}

func (c *client) release(h *holding) {
	c.problem(c.count(-h.Size(), 0))
	c.ok(h.Release())
	c.problem(c.count(0, -h.Size()))
}

func (c *client) resize() {
	h, size := c.anyHolding(), c.anySize()
	if c.oneIn(2) {
		size = min(h.Size()+1+c.Int64N(h.Size()/8+64), minMaxBuffer)
	}
	c.resizeTo(h, size)
	c.checkUnwritten(h)
}

func (c *client) resizeTo(h *holding, size int64) {
	if b, err := c.charged(h.Size(), size, func() (tarn.Buffer, error) { return c.stream().Resize(h.Buffer, size) }); c.obtained(err) {
		c.resizes.Add(1)
		h.Buffer, h.known = b, min(h.known, size)
	}
	c.askUsage()
}

// churn passes quota between streams as fast as it can, in an account whose limit is small enough for that to be quick.
func (c *client) churn() {
	if c.limit == 0 || c.limit > mib {
		return
	}
	for range 100 {
		size, s := c.anySize(), c.stream()
		b, err := c.charged(0, size, func() (tarn.Buffer, error) { return s.Alloc(size) })
		if !c.obtained(err) {
			continue
		}
		h := &holding{Buffer: b}
		if c.oneIn(2) {
			c.resizeTo(h, c.anySize())
		}
		if c.oneIn(8) {
			c.askUsage()
		}
		c.release(h)
	}
}

func (c *client) spill() {
	// Most buffers are not spillable, and the spill budget may be full.
	if err := c.stream().Spill(c.anyHolding().Buffer); !errors.Is(err, tarn.ErrInvalid) && !errors.Is(err, tarn.ErrOutOfMemory) {
		c.ok(err)
	}
}

func (c *client) askUsage() {
	if c.limit > 0 {
		c.problem(c.checkUsage(c.limit))
	}
}

// crash closes the account under its other clients. It releases nothing, and leaves more owners and a pin behind.
func (c *client) crash() {
	var left []func() error
	for _, h := range c.held {
		left = append(left, h.Release)
		if other, err := h.Retain(); c.ok(err) {
			left = append(left, other.Release)
		}
		if c.oneIn(2) {
			if p, err := c.stream().Pin(tarn.InOut(h.Buffer)); c.reached(h, err) {
				left = append(left, p.Unpin)
			}
		}
	}
	if !c.closing.Swap(true) {
		c.closedAccounts.Add(1)
	}
	if !c.ok(c.account.Close()) {
		return
	}
	for _, end := range left {
		if err := end(); !errors.Is(err, tarn.ErrReleased) {
			c.problem(errors.Join(errors.New("a handle or a pin outlived its account"), err))
		}
	}
}
