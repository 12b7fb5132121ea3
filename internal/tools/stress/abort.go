package stress

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
	"github.com/tarn/tarn/errorgraph"
)

var errAborted = errors.New("aborted on purpose")

// abort overwrites the start of a buffer several times, each with another value, and aborts that meanwhile or afterwards.
// The last value must then be there, or the bytes are tainted with the cause and have an earlier one.
func (c *client) abort() {
	h, s := c.anyHolding(), c.stream()
	if c.fill(h); h.known == 0 {
		return
	}
	view, err := h.Slice(0, min(h.Size(), []int64{1001, 256 * kib}[c.IntN(2)]))
	if !c.ok(err) {
		return
	}
	// An abort would drop the work that the client's other buffers are waiting for too.
	for _, own := range c.streams {
		if !c.ok(own.Sync(context.Background(), view)) {
			return
		}
	}
	values, meanwhile := []byte{h.value}, c.oneIn(2)
	var aborter sync.WaitGroup
	abort := func() { c.ok(s.Abort(errAborted)) }
	if meanwhile {
		aborter.Go(abort)
	}
	// A stream that the closing of its account has reached refuses a write, and taints nothing. The client's other
	// stream may still complete a read.
	refused := false
	for i := range byte(1 + c.IntN(8)) {
		values = append(values, c.tag|(h.value+1+i)&0x0f)
		refused = c.ended(c.overwrite(s, view, values[i+1])) || refused
	}
	if !meanwhile {
		abort()
	} else if b, err := c.charged(h.Size(), h.Size(), func() (tarn.Buffer, error) { return s.Resize(h.Buffer, h.Size()) }); err == nil {
		// The new buffer must inherit a taint that the abort leaves at any moment of the resize.
		h.Buffer = b
		if resized, err := b.Slice(0, view.Size()); c.ok(err) {
			view = resized
		}
	} else if !errors.Is(err, errAborted) {
		c.obtained(err)
	}
	aborter.Wait()
	err = s.Flush() // another stream's read is ordered only after the messages that have been handled
	if c.ok(err); !refused && !c.ended(err) {
		c.checkAborted(view, values, meanwhile)
	}
	h.known, h.aborted = 0, true
	c.read()
	c.fill(h)
}

func (c *client) overwrite(s *tarn.Stream, view tarn.Buffer, value byte) (err error) {
	switch c.IntN(3) {
	case 0:
		err = s.Write(view, bytes.Repeat([]byte{value}, int(view.Size())))
	case 1:
		// Nothing waits for this one, so the abort can find it in the mailbox.
		c.service.ActorSystem().Root.Send(s.PID(), &actors.Fill{Buffer: view, Pattern: uint32(value) * 0x01010101})
	default:
		err = s.Fill(view, value)
	}
	if !errors.Is(err, errAborted) {
		c.ok(err)
	}
	if c.oneIn(4) {
		c.ok(s.Flush())
	}
	return err
}

func (c *client) checkAborted(view tarn.Buffer, values []byte, meanwhile bool) {
	last := len(values) - 1
	got, err := c.stream().Read(context.Background(), view)
	want := values[last:]
	if taint, tainted := errors.AsType[*tarn.TaintError](err); tainted && errors.Is(taint.Failures[0].Cause, errAborted) {
		c.aborted.Add(1)
		// The read has waited for all the work, so no failure can taint the bytes again.
		f := taint.Failures[0]
		if view, err = view.Slice(f.Start, f.End-f.Start); !c.ok(err) || !c.ok(c.stream().ClearTaint(view)) {
			return
		}
		got, err = c.stream().Read(context.Background(), view)
		want = values[:last]
	} else if c.explainsWithAborts(err) {
		return // a fault struck one part of the last write, and the abort another
	}
	// An earlier write that a fault struck may have left anything.
	if !c.ok(err) || c.Faults && len(want) == last {
		return
	}
	if at := slices.IndexFunc(got, func(b byte) bool { return !slices.Contains(want, b) }); at >= 0 {
		c.wrong(fmt.Errorf("after an abort, byte %d is %#x, and should be one of %#x (%d of %d bytes are so; "+
			"the values were %#x; beside a resize: %t; the account is closing: %t)",
			at, got[at], want, bytes.Count(got, got[at:at+1]), len(got), values, meanwhile, c.closing.Load()))
	}
}

// explainsWithAborts reports whether err is a taint, all of whose failures are aborts or faults.
func (c *client) explainsWithAborts(err error) bool {
	taint, tainted := errors.AsType[*tarn.TaintError](err)
	if !tainted {
		return false
	}
	others := &tarn.TaintError{Failures: slices.Clone(taint.Failures)}
	others.Failures = slices.DeleteFunc(others.Failures, func(f errorgraph.Failure) bool { return errors.Is(f.Cause, errAborted) })
	return c.explains(value{}, others)
}
