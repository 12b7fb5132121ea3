package actors

import (
	"slices"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors/streamactor"
	"github.com/tarn/tarn/internal/core"
)

// set writes the flags where they stay. Passing a struct of bytes would stall the processor, which reads it back whole.
func (m *Alloc) set(flags *core.AllocFlags) {
	flags.Mode, flags.Zeroed = core.Mode(m.Mode), m.Zeroed
	if m.Spillable {
		*flags = flags.WithSpillable(true)
	}
}

func (m Alloc) setUp(j *streamactor.Job) { m.set(j.Alloc(m.Size, m.Label)) }

func (m TryAlloc) setUp(j *streamactor.Job) {
	flags := j.Alloc(m.Size, m.Label)
	(*Alloc)(&m).set(flags)
	flags.Try = true
}

func (m AllocWait) setUp(j *streamactor.Job) {
	(&Alloc{Zeroed: m.Zeroed, Mode: m.Mode, Spillable: m.Spillable}).set(j.AllocWait(m.Context, m.Size, m.Label))
}

func (m Upload) setUp(j *streamactor.Job) {
	(&Alloc{Mode: m.Mode, Spillable: m.Spillable}).set(j.Upload(m.Data, m.Label))
}

func (m Spill) setUp(j *streamactor.Job)        { j.Spill(core.Buffer(m.Buffer)) }
func (m Prefetch) setUp(j *streamactor.Job)     { j.Prefetch(core.Buffer(m.Buffer)) }
func (m Resize) setUp(j *streamactor.Job)       { j.Resize(core.Buffer(m.Buffer), m.Size) }
func (m Write) setUp(j *streamactor.Job)        { j.Write(core.Buffer(m.Buffer), m.Data) }
func (m WriteFrom) setUp(j *streamactor.Job)    { j.WriteFrom(m.Context, core.Buffer(m.Buffer), m.Reader) }
func (m Replay) setUp(j *streamactor.Job)       { j.Replay((*core.GraphHandle)(m.Graph)) }
func (m Read) setUp(j *streamactor.Job)         { j.Read(m.Context, core.Buffer(m.Buffer)) }
func (m ReadInto) setUp(j *streamactor.Job)     { j.ReadInto(m.Context, m.Data, core.Buffer(m.Buffer)) }
func (m ReadTo) setUp(j *streamactor.Job)       { j.ReadTo(m.Context, m.Writer, core.Buffer(m.Buffer)) }
func (Flush) setUp(j *streamactor.Job)          { j.Flush() }
func (m Release) setUp(j *streamactor.Job)      { j.Release(core.Buffer(m.Buffer)) }
func (m ReleaseGraph) setUp(j *streamactor.Job) { j.ReleaseGraph((*core.GraphHandle)(m.Graph)) }
func (m Abort) setUp(j *streamactor.Job)        { j.Abort(m.Cause) }
func (m ClearTaint) setUp(j *streamactor.Job)   { j.ClearTaint(core.Buffer(m.Buffer)) }
func (m Pin) setUp(j *streamactor.Job)          { j.Pin(core.Arg(m.Arg)) }
func (PrepareCapture) setUp(j *streamactor.Job) { j.PrepareCapture() }
func (BeginCapture) setUp(j *streamactor.Job)   { j.BeginCapture() }
func (EndCapture) setUp(j *streamactor.Job)     { j.EndCapture() }
func (AbandonCapture) setUp(j *streamactor.Job) { j.AbandonCapture() }
func (BeginDryRun) setUp(j *streamactor.Job)    { j.DryRun(+1) }
func (EndDryRun) setUp(j *streamactor.Job)      { j.DryRun(-1) }
func (m SetLayout) setUp(j *streamactor.Job)    { j.SetLayout(m.Layout) }
func (Usage) setUp(j *streamactor.Job)          { j.Report(core.Summary) }
func (Report) setUp(j *streamactor.Job)         { j.Report(core.Full) }
func (Close) setUp(j *streamactor.Job)          { j.Close() }

// The protocol unwraps the requests that carry others, so one that is set up is nested where it may not be.

func (Batch) setUp(j *streamactor.Job) {
	j.Err = core.Errorf(core.ErrInvalid, "a batch cannot hold a batch")
}

func (Tagged) setUp(j *streamactor.Job) {
	j.Err = core.Errorf(core.ErrInvalid, "a Tagged cannot carry a Tagged")
}

func (Real) setUp(j *streamactor.Job) {
	j.Err = core.Errorf(core.ErrInvalid, "a Real cannot carry a Real")
}

func (m Copy) setUp(j *streamactor.Job) {
	j.Perform(func(op *core.Op, shared *core.Shared) {
		op.SetCopy(shared, j.Use(core.Buffer(m.Dst)), j.Use(core.Buffer(m.Src)))
	})
}

func (m Fill) setUp(j *streamactor.Job) {
	j.Perform(func(op *core.Op, shared *core.Shared) { op.SetFill(shared, j.Use(core.Buffer(m.Buffer)), m.Pattern) })
}

func (m Launch) setUp(j *streamactor.Job) {
	var indirect *core.Buffer
	if m.Indirect != (tarn.Buffer{}) {
		indirect = new(j.Use(core.Buffer(m.Indirect)))
	}
	j.Perform(func(op *core.Op, shared *core.Shared) {
		op.Accesses = slices.Grow(op.Accesses[:0], len(m.Args)+1)
		op.BeginLaunch(shared, (*core.KernelHandle)(m.Kernel))
		for i := range m.Args {
			arg := (*core.Arg)(&m.Args[i])
			b := j.Use(*arg.Buffer())
			op.AddArg(i, arg, &b)
		}
		op.EndLaunch(len(m.Args), m.Grid, indirect)
	})
}

func (m Sync) setUp(j *streamactor.Job) {
	op := j.Sync(m.Context)
	for _, b := range m.Buffers {
		op.Add(j.Use(core.Buffer(b)), core.Reads)
	}
}
