package streamactor

import (
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// Job is one request of a message. One of its methods sets it up in the sender's goroutine, where it is checked and
// takes hold of its buffers, kernel and graph. A job on which none is called is already done.
type Job struct {
	// These are the answer.
	Buffer core.Buffer
	Data   []byte
	Err    error

	stream  *Actor
	kind    jobKind
	op      core.Op
	request core.Request
	data    []byte      // of a write
	old     core.Buffer // of a resize
	replay  timeline.Replay
	program *core.Program // to which it has a reference
}

type jobKind uint8

const (
	jobDone jobKind = iota
	jobAlloc
	jobUpload
	jobWork
	jobReplay
	jobRead
	jobFlush
	jobSpill
	jobPrefetch
	jobResize
)

// Alloc asks for a buffer.
func (j *Job) Alloc(size int64, label string, flags core.AllocFlags) {
	j.kind, j.request = jobAlloc, core.Request{Size: size, Label: label, Site: j.stream.peers.Sites.Here(), AllocFlags: flags}
}

// Upload asks for a buffer that holds data.
func (j *Job) Upload(data []byte, label string, flags core.AllocFlags) {
	j.Alloc(int64(len(data)), label, flags)
	j.kind, j.data = jobUpload, data
}

// Write copies data to the start of dst.
func (j *Job) Write(dst core.Buffer, data []byte) {
	j.kind, j.data = jobWork, data
	j.op.SetPrefix(core.Write, j.stream.shared, dst, core.Writes, int64(len(data)))
}

// Perform runs the launch, copy or fill that set makes.
func (j *Job) Perform(set func(*core.Op, *core.Shared)) {
	j.kind = jobWork
	set(&j.op, j.stream.shared)
	if j.op.Program == nil || j.op.Err != nil {
		return
	}
	j.op.Err = j.stream.timeline.RefKernel(j.op.Program)
	if j.op.Err == nil {
		j.program = j.op.Program
	}
}

// Replay runs a graph.
func (j *Job) Replay(g *core.GraphHandle) {
	j.replay, j.Err = j.stream.timeline.BeginReplay(g)
	if j.Err == nil {
		j.kind = jobReplay
	}
}

// Read asks for a buffer's bytes.
func (j *Job) Read(src core.Buffer) {
	j.kind = jobRead
	j.op.SetPrefix(core.Read, j.stream.shared, src, core.Reads, src.Size())
}

// Sync waits for the stream's earlier work, and for all work on the buffers that are added to the result.
func (j *Job) Sync() *core.Op {
	j.kind = jobRead
	j.op.Begin(core.Check, j.stream.shared)
	return &j.op
}

// Flush submits the stream's work.
func (j *Job) Flush() { j.kind = jobFlush }

// Spill sends a buffer to host memory.
func (j *Job) Spill(b core.Buffer) {
	j.kind = jobSpill
	j.op.SetBuffer(core.Spill, j.stream.shared, b)
}

// Prefetch brings a buffer back from host memory.
func (j *Job) Prefetch(b core.Buffer) {
	j.kind = jobPrefetch
	j.op.SetBuffer(core.Prefetch, j.stream.shared, b)
}

// Resize asks for a buffer of size bytes in place of b.
func (j *Job) Resize(b core.Buffer, size int64) {
	j.kind, j.old, j.request.Size = jobResize, b, size
	j.op.SetBuffer(core.Resize, j.stream.shared, b)
}

// run is the handler of a job. Nothing but the service's stopping ends its waits.
func (s *Actor) run(p *posted, j *Job) (err error) {
	var never core.Cancel
	switch j.kind {
	case jobAlloc, jobUpload:
		return s.runAlloc(j)
	case jobWork:
		return s.perform(never, &j.op, j.data)
	case jobReplay:
		return s.replay(never, &j.replay, core.AsStream)
	case jobFlush:
		return s.flush(never)
	case jobSpill:
		return s.spill(never, &j.op)
	case jobPrefetch:
		return s.prefetch(never, &j.op)
	case jobResize:
		if p.sender == nil {
			return core.Errorf(core.ErrInvalid, "a resize without a sender would lose its buffer")
		}
		j.Buffer, err = s.resize(never, &j.op, j.old, j.request.Size)
		return err
	}
	r, err := s.beginRead(never, &j.op)
	if err != nil {
		return err
	}
	var data []byte
	if j.op.Kind == core.Read {
		data = make([]byte, j.op.Accesses[0].Size)
	}
	p.pending.Add(1)
	s.shared.Go(func() {
		j.Err = s.receive(never, r, data)
		if j.Err == nil {
			j.Data = data
		}
		s.finishPart(p)
	})
	return nil
}

func (s *Actor) runAlloc(j *Job) error {
	b, err := s.allocate(core.Cancel{}, &j.request)
	if err == nil && j.kind == jobUpload {
		j.Write(b, j.data)
		if err := s.perform(core.Cancel{}, &j.op, j.data); err != nil {
			_ = b.Release() // the error that matters is the one in hand
			return err
		}
	}
	j.Buffer = b
	return err
}

// release lets go of what a job holds.
func (s *Actor) release(j *Job) {
	s.timeline.EndReplay(s.work, &j.replay, nil)
	if j.program != nil {
		s.timeline.UnrefKernel(j.program)
	}
	j.op.Done()
	j.kind = jobDone
}
