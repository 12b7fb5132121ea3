package streamactor

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// transferSize is the host memory through which a reader's or a writer's bytes pass.
const transferSize = 4 << 20

var errReaderPanicked = core.Errorf(core.ErrInvalid, "the reader panicked")

// WriteFrom fills the range of a write from r.
func (s *Actor) WriteFrom(ctx context.Context, op *core.Op, r io.Reader) error {
	c := caller{s, core.Cancel{Call: ctx, Stream: s.epoch.Load().open}, false}
	// The messages before it go first, or their writes could clear the taint that a failure leaves.
	if err := s.call(s.untilClosed(), func() error { return s.checkUnrecorded(op) }); err != nil {
		return err
	}
	return c.writeFrom(op.Accesses[0], r)
}

// writeFrom fills a range that the caller holds, and taints what it does not reach.
func (c caller) writeFrom(rest core.Access, r io.Reader) (err error) {
	size, failure := rest.Size, errReaderPanicked
	defer func() {
		if failure != nil {
			_ = c.reject(c.opOn(core.Write, rest, rest.Size), failure) // it returns the cause
		}
	}()
	if r == nil {
		err = core.Errorf(core.ErrInvalid, "WriteFrom needs a reader")
	}
	for chunk := make([]byte, min(size, transferSize)); rest.Size > 0 && err == nil; {
		data, done := chunk[:min(rest.Size, transferSize)], size-rest.Size
		err = c.callProgram(func() error {
			n, err := io.ReadFull(r, data)
			if errors.Is(err, io.EOF) {
				err = io.ErrUnexpectedEOF
			}
			if err != nil {
				return core.Errorf(err, "the reader gave %d of %d bytes", done+int64(n), size)
			}
			return nil
		})
		if err == nil {
			err = c.withTurn(func() error {
				op := c.opOn(core.Write, rest, int64(len(data)))
				if err := cmp.Or(c.cancel.Err(), c.checkUnrecorded(op)); err != nil {
					return err
				}
				return c.perform(c.cancel, op, data)
			})
		}
		if err == nil {
			rest.Offset, rest.Size = rest.Offset+int64(len(data)), rest.Size-int64(len(data))
		}
	}
	failure = err
	return err
}

// ReadTo sends the range of a check to w.
func (s *Actor) ReadTo(ctx context.Context, op *core.Op, w io.Writer) error {
	return caller{s, core.Cancel{Call: ctx, Stream: s.epoch.Load().open}, false}.readTo(op, w)
}

func (c caller) readTo(check *core.Op, w io.Writer) error {
	if w == nil {
		return core.Errorf(core.ErrInvalid, "ReadTo needs a writer")
	}
	if err := c.read(check, nil); err != nil {
		return err
	}
	rest := check.Accesses[0]
	size := rest.Size
	for chunk := make([]byte, min(size, transferSize)); rest.Size > 0; {
		data, done := chunk[:min(rest.Size, transferSize)], size-rest.Size
		if err := c.read(c.opOn(core.Read, rest, int64(len(data))), data); err != nil {
			return err
		}
		if err := c.callProgram(func() error {
			n, err := w.Write(data)
			if err == nil && n < len(data) {
				err = io.ErrShortWrite
			}
			if err != nil {
				return core.Errorf(err, "the writer took %d of %d bytes", done+int64(n), size)
			}
			return nil
		}); err != nil {
			return err
		}
		rest.Offset, rest.Size = rest.Offset+int64(len(data)), rest.Size-int64(len(data))
	}
	return nil
}

func (c caller) read(op *core.Op, data []byte) error {
	var r *timeline.Read
	err := c.withTurn(func() (err error) {
		r, err = c.beginRead(c.cancel, op)
		return err
	})
	if err == nil {
		c.withoutTurn(func() { err = c.receive(c.cancel, r, data) })
	}
	return err
}

// opOn returns an operation on the first bytes of a range. It has no hold of its own.
func (c caller) opOn(kind core.OpKind, on core.Access, size int64) *core.Op {
	on.Size = size
	return &core.Op{Kind: kind, Shared: c.shared, Accesses: []core.Access{on}}
}

// callProgram calls the program's reader or writer. For a message it does so on a goroutine that can be left behind,
// since a call that never returns must not keep an account or the service from closing.
func (c caller) callProgram(step func() error) (err error) {
	if err := c.cancel.Err(); err != nil {
		return err
	}
	if !c.posted {
		return step()
	}
	outcome := make(chan error, 1)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				outcome <- core.Errorf(core.ErrInvalid, "the reader or writer panicked: %v", cause)
			}
		}()
		outcome <- step()
	}()
	c.withoutTurn(func() {
		c.peers.Device.Attend(c.cancel)
		call, stream := c.cancel.Done()
		select {
		case err = <-outcome:
			return
		case <-call:
		case <-stream:
		case <-c.shared.Stopped():
		}
		err = cmp.Or(c.shared.Err(), c.cancel.Err())
	})
	return err
}
