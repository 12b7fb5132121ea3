package streamactor

import (
	"context"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/staging"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// Job is one request of a message. One of its methods sets it up in the sender's goroutine, where it is checked and
// takes hold of its buffers, kernel and graph. A job on which none is called is already done.
//
// A job belongs to whoever has its message: the sender, then the mailbox, and in between a goroutine that waits for room.
type Job struct {
	// These are the answer, with Results.
	Buffer core.Buffer
	Data   []byte
	Err    error

	message *posted
	index   int32 // in its message
	kind    jobKind
	makes   product
	// unresolved is set if it was set up with a placeholder.
	unresolved bool
	op         core.Op
	request    core.Request
	data       []byte // of a write, or the room for a read
	replay     timeline.Replay
	program    *core.Program // which it holds
	extra      *extra
}

// extra is the part of a job that the common ones do without, so that a batch of those stays small.
type extra struct {
	Results
	// handler runs a jobHandler or a jobRelease.
	handler func() error
	// wait is set by a handler whose buffer is still to come. It runs without the turn.
	wait func() (core.Buffer, error)
	// ctx ends a read.
	ctx context.Context
	// epoch is that in which a wait or a transfer was sent.
	epoch *epoch
	// abort is the cause of one that has begun.
	abort    *error
	deferred deferred
}

// Results is the part of the answer that few jobs have.
type Results struct {
	Graph  *core.GraphHandle
	Pin    *Pin
	Usage  *core.Usage
	Report *core.StreamReport
}

// Results returns nil if there are none.
func (j *Job) Results() *Results {
	if j.extra == nil {
		return nil
	}
	return &j.extra.Results
}

func (j *Job) needExtra() *extra {
	if j.extra == nil {
		j.extra = new(extra)
	}
	return j.extra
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
	jobHandler
	jobRelease
)

// never is the Cancel of a job that has no context. Nothing but the service's stopping ends its waits.
var never core.Cancel

// handle makes the job run a handler.
func (j *Job) handle(handler func(*Actor) error) {
	j.kind, j.needExtra().handler = jobHandler, func() error { return handler(j.message.stream) }
}

// reset makes a job that is done ready for another message. Clearing all of it would take longer than an allocation.
func (j *Job) reset() {
	j.Buffer, j.Data, j.Err, j.makes, j.unresolved = core.Buffer{}, nil, nil, 0, false
	j.data, j.program = nil, nil
	if x := j.extra; x != nil {
		*x = extra{deferred: deferred{buffers: x.deferred.buffers[:0], held: x.deferred.held[:0]}}
	}
	j.op.Scope, j.op.ProgramHeld = core.AsStream, false
}

// Real exempts the job from dry runs. It precedes the call that sets the job up.
func (j *Job) Real() { j.op.Scope = core.AlwaysReal }

// Alloc asks for a buffer. The caller sets the flags that it returns, as with Upload and AllocWait.
func (j *Job) Alloc(size int64, label string) *core.AllocFlags {
	j.kind, j.makes = jobAlloc, aBuffer
	r := &j.request
	r.Size, r.Label, r.Site, r.AllocFlags = size, label, j.message.stream.peers.Sites.Here(), core.AllocFlags{}
	r.Scope = j.op.Scope
	return &r.AllocFlags
}

// Upload asks for a buffer that holds data.
func (j *Job) Upload(data []byte, label string) *core.AllocFlags {
	flags := j.Alloc(int64(len(data)), label)
	j.kind, j.data = jobUpload, data
	return flags
}

// Write copies data to the start of dst.
func (j *Job) Write(dst core.Buffer, data []byte) {
	j.kind, j.data = jobWork, data
	j.op.SetPrefix(core.Write, j.message.stream.shared, j.Use(dst), core.Writes, int64(len(data)))
}

// Perform runs the launch, copy or fill that set makes. It must pass each buffer through Use.
func (j *Job) Perform(set func(*core.Op, *core.Shared)) {
	j.kind = jobWork
	set(&j.op, j.message.stream.shared)
	if j.op.Err == nil {
		j.op.Err = j.holdProgram()
	}
}

func (j *Job) holdProgram() error {
	if j.op.Program == nil || j.program != nil {
		return nil
	}
	if !j.op.Program.Hold() {
		return j.op.Program.Released()
	}
	j.program = j.op.Program
	return nil
}

// Replay runs a graph.
func (j *Job) Replay(g *core.GraphHandle) {
	if index, placeholder := core.MakerOfGraph(g); placeholder {
		j.handle(func(s *Actor) error {
			maker, err := j.maker(index, aGraph)
			if err == nil {
				j.replay, err = s.timeline.BeginReplay(maker.extra.Graph)
			}
			if err != nil {
				return err
			}
			return s.runReplay(j)
		})
		return
	}
	j.replay, j.Err = j.message.stream.timeline.BeginReplay(g)
	if j.Err == nil {
		j.kind = jobReplay
	}
}

// Read asks for a buffer's bytes. Here and elsewhere, ctx may be nil.
func (j *Job) Read(ctx context.Context, src core.Buffer) {
	j.Sync(ctx)
	src = j.Use(src)
	j.op.SetPrefix(core.Read, j.message.stream.shared, src, core.Reads, src.Size())
}

// ReadInto asks for the first len(dst) bytes of a buffer, in dst.
func (j *Job) ReadInto(ctx context.Context, dst []byte, src core.Buffer) {
	j.Sync(ctx)
	j.data = dst
	j.op.SetPrefix(core.Read, j.message.stream.shared, j.Use(src), core.Reads, int64(len(dst)))
}

// Sync waits for the stream's earlier work, and for all work on the buffers that are added to the result.
func (j *Job) Sync(ctx context.Context) *core.Op {
	j.kind = jobRead
	if ctx != nil {
		j.needExtra().ctx = ctx
	}
	j.op.Begin(core.Check, j.message.stream.shared)
	return &j.op
}

// Flush submits the stream's work.
func (j *Job) Flush() { j.kind = jobFlush }

// simple reports whether the job's handler can stop with errWouldWait, and be run again.
func (j *Job) simple() bool {
	switch j.kind {
	case jobAlloc:
		return !j.request.Zeroed
	case jobUpload, jobWork:
		return len(j.data) <= staging.SmallWrite
	}
	return j.kind != jobHandler && j.kind != jobFlush
}

// run is the handler of a job.
func (s *Actor) run(j *Job) error {
	if j.unresolved {
		j.resolve()
	}
	switch j.kind {
	case jobAlloc, jobUpload:
		return s.runAlloc(j)
	case jobWork:
		if err := j.message.rejection; err != nil {
			return s.reject(&j.op, err)
		}
		return s.perform(never, &j.op, j.data)
	case jobReplay:
		return s.runReplay(j)
	case jobFlush:
		return s.flush(never)
	case jobRead:
		return s.runRead(j)
	}
	return j.extra.handler()
}

func (s *Actor) runReplay(j *Job) error {
	if err := j.message.rejection; err != nil {
		j.replay.Aborted = true
		s.timeline.EndReplay(s.work, &j.replay, err)
		return err
	}
	return s.replay(never, &j.replay, j.op.Scope)
}

func (s *Actor) runRead(j *Job) error {
	var c core.Cancel
	if j.extra != nil {
		c.Call = j.extra.ctx
	}
	r, err := s.beginRead(c, &j.op)
	if err != nil {
		return err
	}
	data := j.data
	if j.op.Kind == core.Read && data == nil {
		data = make([]byte, j.op.Accesses[0].Size)
	}
	j.message.pending.Add(1)
	s.shared.Go(func() {
		reserveStack(0)
		j.Err = s.receive(c, r, data)
		if j.Err == nil {
			j.Data = data
		}
		s.finishPart(j.message)
	})
	return nil
}

func (s *Actor) runAlloc(j *Job) (err error) {
	if core.IsZero(j.Buffer) { // An upload may have stopped after this part.
		if a := s.allocatePlain(&j.request); a != nil {
			j.Buffer = a.FirstOwner()
		} else {
			j.Buffer, err = s.allocate(never, &j.request)
		}
		if err != nil || j.kind == jobAlloc {
			return err
		}
		j.op.SetPrefix(core.Write, s.shared, j.Buffer, core.Writes, int64(len(j.data)))
	}
	return s.perform(never, &j.op, j.data)
}

// release lets go of what a job holds.
func (s *Actor) release(j *Job) {
	if j.kind != jobAlloc {
		s.timeline.EndReplay(s.work, &j.replay, nil)
	}
	if j.program != nil && j.program.Drop() {
		s.timeline.EndKernel(j.program)
	}
	j.op.Done()
	if j.extra != nil {
		j.extra.deferred.drop()
		if j.extra.abort != nil {
			s.aborting.CompareAndSwap(j.extra.abort, nil)
		}
	}
	j.kind = jobDone
}
