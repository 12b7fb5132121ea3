package streamactor

import (
	"context"
	"io"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn/dynamic"
	"github.com/tarn/tarn/internal/core"
)

// These jobs are rare or slow enough that each may carry its handler as a closure.

// AllocWait asks for a buffer, and waits for room outside the mailbox.
func (j *Job) AllocWait(ctx context.Context, size int64, label string) *core.AllocFlags {
	flags := j.Alloc(size, label)
	j.abortable()
	j.handle(func(s *Actor) error {
		// A stream that is closing still handles what it was sent, but nothing waits on it.
		b, w, err := j.caller(ctx).serveOrJoin(j.request)
		j.Buffer = b
		if w != nil {
			j.extra.wait = func() (core.Buffer, error) {
				return s.waitInLine(core.Cancel{Call: ctx, Stream: j.extra.epoch.open}, j.request, w)
			}
		}
		return err
	})
	return flags
}

// abortable notes the epoch in which the job was sent, and keeps that if the job is set up again.
func (j *Job) abortable() {
	if j.needExtra().epoch == nil {
		j.extra.epoch = j.message.stream.epoch.Load()
	}
}

// caller is for the handler of an abortable job.
func (j *Job) caller(ctx context.Context) caller {
	return caller{j.message.stream, core.Cancel{Call: ctx, Stream: j.extra.epoch.aborted}, true}
}

// WriteFrom fills dst from r.
func (j *Job) WriteFrom(ctx context.Context, dst core.Buffer, r io.Reader) {
	j.abortable()
	dst = j.Use(dst)
	j.op.SetPrefix(core.Write, j.message.stream.shared, dst, core.Writes, dst.Size())
	j.handle(func(s *Actor) error {
		if err := s.checkUnrecorded(&j.op); err != nil {
			return err
		}
		return j.caller(ctx).writeFrom(j.op.Accesses[0], r)
	})
}

// ReadTo sends src to w.
func (j *Job) ReadTo(ctx context.Context, w io.Writer, src core.Buffer) {
	j.abortable()
	j.op.SetBuffer(core.Check, j.message.stream.shared, j.Use(src))
	j.handle(func(*Actor) error { return j.caller(ctx).readTo(&j.op, w) })
}

// Spill sends a buffer to host memory.
func (j *Job) Spill(b core.Buffer) {
	j.op.SetBuffer(core.Spill, j.message.stream.shared, j.Use(b))
	j.handle(func(s *Actor) error { return s.spill(never, &j.op) })
}

// Prefetch brings a buffer back from host memory.
func (j *Job) Prefetch(b core.Buffer) {
	j.op.SetBuffer(core.Prefetch, j.message.stream.shared, j.Use(b))
	j.handle(func(s *Actor) error { return s.prefetch(never, &j.op) })
}

// Resize asks for a buffer of size bytes in place of b.
func (j *Job) Resize(b core.Buffer, size int64) {
	old := j.Use(b)
	j.makes = aBuffer
	j.op.SetBuffer(core.Resize, j.message.stream.shared, old)
	j.handle(func(s *Actor) (err error) {
		if j.message.sender == nil && !core.IsPlaceholder(b) {
			return core.Errorf(core.ErrInvalid, "a resize without a sender would lose its buffer")
		}
		j.Buffer, err = s.resize(never, &j.op, old, size)
		if err == nil && core.IsPlaceholder(b) {
			j.message.ended = append(j.message.ended, &j.message.jobs[core.MakerOf(b)])
		}
		return err
	})
}

// Abort begins an abort now, and ends it in the job's turn.
func (j *Job) Abort(cause error) {
	if cause == nil {
		j.Err = errNoCause
		return
	}
	j.handle(func(s *Actor) error { s.endAbort(&cause); return nil })
	j.extra.abort = &cause
	j.message.stream.beginAbort(&cause)
}

// ClearTaint forgets the failures that taint b.
func (j *Job) ClearTaint(b core.Buffer) {
	b = j.Use(b)
	j.op.SetPrefix(core.ClearTaint, j.message.stream.shared, b, core.Writes, b.Size())
	j.handle(func(s *Actor) error { return s.clearTaint(never, &j.op) })
}

// Pin asks for the address of an argument's buffer.
func (j *Job) Pin(arg core.Arg) {
	j.message.makesHandles = true
	*arg.Buffer() = j.Use(*arg.Buffer())
	j.op.SetPin(j.message.stream.shared, arg)
	j.handle(func(s *Actor) error {
		if j.message.sender == nil {
			return core.Errorf(core.ErrInvalid, "a pin without a sender would never end")
		}
		p := &Pin{stream: s}
		err := s.pin(never, &j.op, p)
		if err == nil {
			j.extra.Pin = p
		}
		return err
	})
}

// PrepareCapture starts a warm-up.
func (j *Job) PrepareCapture() { j.handle(func(s *Actor) error { return s.prepareCapture(never) }) }

// BeginCapture starts the recording.
func (j *Job) BeginCapture() { j.handle(func(s *Actor) error { return s.state.BeginCapture() }) }

// AbandonCapture discards a capture, if there is one.
func (j *Job) AbandonCapture() { j.handle(func(s *Actor) error { s.abandonCapture(); return nil }) }

// EndCapture asks for the graph.
func (j *Job) EndCapture() {
	j.makes, j.message.makesHandles = aGraph, true
	j.handle(func(s *Actor) error {
		g := new(core.GraphHandle)
		err := s.endCapture(never, g)
		if err == nil {
			j.extra.Graph = g
		}
		return err
	})
}

// DryRun adds to the number of dry runs on the stream.
func (j *Job) DryRun(change int32) { j.handle(func(s *Actor) error { return s.postedDryRun(change) }) }

// SetLayout replaces the stream's dynamic pools.
func (j *Job) SetLayout(layout dynamic.Layout) {
	j.handle(func(s *Actor) error { return s.setLayout(never, layout) })
}

// Report asks for the stream's usage or, in full detail, its report.
func (j *Job) Report(detail core.Detail) {
	j.handle(func(s *Actor) (err error) {
		s.box.Park(func() {
			var report core.StreamReport
			report, err = s.Report(detail)
			switch {
			case err != nil:
			case detail == core.Full:
				s.peers.Device.Ledger.MarkLazy(report)
				j.extra.Report = &report
			default:
				j.extra.Usage = &report.Usage
			}
		})
		return err
	})
}

// Close ends the stream. The waits before it end only in its turn, since one of those may be its own batch's.
func (j *Job) Close() {
	j.handle(func(s *Actor) error {
		s.box.PostSystemMessage(&actor.Stop{})
		s.shut()
		return nil
	})
}
