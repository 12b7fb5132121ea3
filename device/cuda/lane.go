package cuda

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/cudadriver"
)

const (
	// shortJob is the most steps that cost less to issue than to wake a goroutine for. Submit holds up the other lanes
	// meanwhile, so while any has work it issues only a launch and its read.
	shortJob, shortJobBesideOthers = 8, 3
	// queueRoom is well below the thousand or so unfinished calls at which the driver blocks a stream's caller.
	queueRoom = 512
)

// lane is a CUDA stream with the jobs that it has been given.
type lane struct {
	index  int
	stream cudadriver.Stream
	queue  cudadriver.Queue

	// Only Submit and the polls touch these, and tarn calls those one at a time.
	finished device.Fence
	spare    []*job
	queries  backoff
	// calls is the sum of those of the unfinished jobs.
	calls int
	// bounce is device memory for copies that overlap, or 0 until the first. It is set before a job that uses it is
	// added, and so the job's issuer may read it.
	bounce cudadriver.Address

	// These belong to whoever is issuing. That is one goroutine at a time, since jobs are issued in order.
	params    []unsafe.Pointer
	readBack  cudadriver.Event
	signature []byte

	// mu guards the rest. It is never held across a driver call, or with another lane's.
	mu sync.Mutex
	// advanced is signalled when issued rises.
	advanced          sync.Cond
	submitted, issued device.Fence
	// unfinished has the jobs that no poll has reported, oldest first. Only Submit and the polls change it, so they
	// may read it without the lock.
	unfinished []*job
}

func newLane(index int, stream cudadriver.Stream, queue cudadriver.Queue) *lane {
	l := &lane{index: index, stream: stream, queue: queue}
	l.advanced.L = &l.mu
	return l
}

func (b *Backend) lane(index int) (*lane, error) {
	if index < 0 || index >= len(b.lanes) {
		return nil, fmt.Errorf("%w: lane %d of %d", device.ErrUnsupported, index, len(b.lanes))
	}
	return b.lanes[index], b.lostError()
}

// Submit implements [device.Storage]. It reports the commands that break a rule at once, and a poll reports those
// that the driver refuses.
func (b *Backend) Submit(batch device.Batch) ([]device.Failure, error) {
	l, err := b.lane(batch.Lane)
	if err != nil {
		return nil, b.lose(err)
	}
	if next := l.finished + device.Fence(len(l.unfinished)) + 1; batch.Fence != next {
		return nil, b.lose(fmt.Errorf("batch %d was submitted to lane %d, whose next is %d", batch.Fence, l.index, next))
	}
	j := l.newJob(batch.Fence)
	if err := b.addNeeds(j, batch.Needs); err != nil {
		return nil, b.lose(err)
	}
	refused := b.resolve(j, batch.Commands)
	refused = append(refused, b.provideBounce(j)...)
	j.askForTimes(&batch)
	if err := b.attachGraph(j, &batch); err != nil {
		return nil, b.lose(err)
	}
	l.calls += j.calls
	mayBlock := j.readsBack || j.graph != nil || l.calls > queueRoom || slices.ContainsFunc(j.needs, (*job).unissued)
	switch idle := l.add(j); {
	case !idle: // The lane's goroutine is at work, and goes on to this job.
	case mayBlock || batch.Deferrable && b.worthAGoroutine(j):
		b.issuing.Add(1)
		b.issuers.Go(func() {
			defer b.issuing.Add(-1)
			b.issueFrom(j)
		})
		// Go keeps the latest goroutine for this core for some 50 µs, and lets an idle core have an earlier one at once.
		go func() {}()
	default:
		b.issueFrom(j)
	}
	return refused, b.lostError()
}

func (b *Backend) worthAGoroutine(j *job) bool {
	othersWork := func(l *lane) bool { return l != j.lane && len(l.unfinished) > 0 }
	steps := len(j.steps)
	return steps > shortJob || b.issuing.Load() > 1 || steps > shortJobBesideOthers && slices.ContainsFunc(b.lanes, othersWork)
}

func (l *lane) newJob(fence device.Fence) *job {
	j := new(job)
	if n := len(l.spare); n > 0 {
		j, l.spare = l.spare[n-1], l.spare[:n-1]
	}
	*j = job{
		lane: l, fence: fence, refs: 1, event: j.event, needs: j.needs[:0], steps: j.steps[:0], args: j.args[:0],
		stamps: stamps{events: j.stamps.events},
	}
	return j
}

func (j *job) unref() {
	j.refs--
	if j.refs == 0 {
		j.lane.spare = append(j.lane.spare, j)
	}
}

func (b *Backend) addNeeds(j *job, needs []device.LaneFence) error {
	for _, need := range needs {
		other, err := b.lane(need.Lane)
		switch {
		case err != nil:
			return err
		case need.Fence > other.finished+device.Fence(len(other.unfinished)):
			return fmt.Errorf("a batch needs batch %d of lane %d, which has not been submitted", need.Fence, need.Lane)
		case need.Fence > other.finished:
			needed := other.unfinished[need.Fence-other.finished-1]
			needed.refs++
			j.needs = append(j.needs, needed)
			j.calls++
		}
	}
	j.calls++ // This one records its event.
	return nil
}

// add reports whether every job before j had been issued. If so, nobody is issuing, and the caller must see to j.
func (l *lane) add(j *job) (idle bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	idle = l.issued == l.submitted
	l.submitted, l.unfinished = j.fence, append(l.unfinished, j)
	return idle
}

// markIssued returns the job behind j, or nil.
func (l *lane) markIssued(j *job) *job {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.issued = j.fence
	l.advanced.Broadcast()
	if behind := int(l.submitted - l.issued); behind > 0 {
		return l.unfinished[len(l.unfinished)-behind]
	}
	return nil
}

func (l *lane) fences() (submitted, issued device.Fence) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.submitted, l.issued
}

func (j *job) unissued() bool {
	_, issued := j.lane.fences()
	return issued < j.fence
}

func (l *lane) awaitIssued(fence device.Fence) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.issued < fence {
		l.advanced.Wait()
	}
}

// freeLane needs the context, and every lane to be idle. It destroys each event once, though a job that has finished
// may be known only to those that need it.
func (b *Backend) freeLane(l *lane) (err error) {
	destroy := func(event *cudadriver.Event) {
		if *event != 0 {
			err = cmp.Or(err, b.driver.DestroyEvent(*event))
			*event = 0
		}
	}
	destroyAll := func(j *job) {
		destroy(&j.event)
		for i := range j.stamps.events {
			destroy(&j.stamps.events[i])
		}
	}
	for _, j := range l.unfinished {
		destroyAll(j)
		err = cmp.Or(err, b.unrefGraph(j.graph))
		for _, needed := range j.needs {
			destroyAll(needed)
		}
	}
	for _, j := range l.spare {
		destroyAll(j)
	}
	destroy(&l.readBack)
	if l.bounce != 0 {
		err = cmp.Or(err, b.vram.free(l.bounce, bounceSize))
	}
	return cmp.Or(err, b.driver.DestroyStream(l.stream))
}
