package wgpu

import (
	"fmt"
	"runtime"
	"slices"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/wgpu/internal/native"
)

// recording is the state of the encoder in use. Its slices are kept between batches to spare the heap.
type recording struct {
	fence device.Fence
	// next, unless 0, is an encoder made ahead of need.
	encoder, next native.Encoder
	encoded       native.Commands
	// pass is 0 between compute passes. kernel and bound say what is set in it.
	pass   native.Pass
	kernel *kernel
	bound  []boundGroup
	// staging lists the Upload and Download buffers named, some of them more than once.
	staging []*buffer
	// failures lists the commands left out.
	failures      []device.Failure
	burstLaunches int64

	key     []device.Range
	offsets []uint32
	entries []native.GroupEntry
}

// maxAttempts bounds the encodings of one batch. A third is needed only if another user of the device put an error
// of its own into our scope.
const maxAttempts = 8

// Submit starts a batch. On a CPU adapter, one that is not deferred waits for the batches before it to finish.
func (b *Backend) Submit(batch device.Batch) ([]device.Failure, error) {
	if err := b.failure(); err != nil {
		return nil, err
	}
	var err error
	// Whoever else has the device could not tell when our error scopes are open.
	if batch.Deferrable && b.dev.Private() {
		err = b.startOrDefer(batch)
	} else {
		err = b.startNow(batch)
	}
	if err != nil {
		return nil, err
	}
	return b.backlog.takeFailures(), nil
}

func (b *Backend) startNow(batch device.Batch) error {
	b.deviceMu.Lock()
	defer b.deviceMu.Unlock()
	b.startAll()
	b.prepare([]device.Batch{batch})
	b.submitPrepared()
	return b.stopped
}

// startOrDefer never waits, whether for deviceMu, for the backlog or for the device.
func (b *Backend) startOrDefer(batch device.Batch) error {
	large := len(batch.Commands) >= worthDeferring && runtime.GOMAXPROCS(0) > 1
	if large || !b.backlog.empty() || !b.deviceMu.TryLock() {
		b.backlog.add(batch)
		return nil
	}
	defer b.deviceMu.Unlock()
	if b.prepared.Load() {
		b.backlog.add(batch)
		return nil
	}
	b.prepare([]device.Batch{batch})
	if !b.trySubmitPrepared() {
		b.backlog.notify()
	}
	return b.stopped
}

// prepare encodes batches for submitPrepared, all together unless wgpu refuses one of their commands. It first submits
// what is prepared already, and may find the device lost.
func (b *Backend) prepare(batches []device.Batch) {
	b.submitPrepared()
	// Encoding for a lost device fails, but on an adopted one it would first call the owner's handler, which may abort.
	if b.stopped != nil || b.dev.Shared && b.check() != nil {
		return
	}
	switch err := b.attempt(batches, nil); {
	case err == nil:
	case len(batches) == 1:
		b.prepareWithoutRefused(batches[0], err)
	default:
		for i := range batches {
			b.prepare(batches[i : i+1])
		}
	}
}

// attempt prepares batches without their refused commands, or returns wgpu's reason for refusing the rest.
func (b *Backend) attempt(batches []device.Batch, refused []error) error {
	err := b.encode(batches, refused)
	// With every command left out, an error is somebody else's.
	if err != nil && (refused == nil || slices.Contains(refused, nil)) {
		b.discard()
		return err
	}
	b.prepared.Store(true)
	return nil
}

// prepareWithoutRefused prepares what can run of a batch that wgpu refused with err.
func (b *Backend) prepareWithoutRefused(batch device.Batch, err error) {
	refused := make([]error, len(batch.Commands))
	for attempt := 1; err != nil && b.stopped == nil; attempt++ {
		for i := range refused {
			if refused[i] == nil && attempt == maxAttempts {
				refused[i] = err
			} else if refused[i] == nil {
				refused[i] = b.tryAlone(batch, i)
			}
		}
		err = b.attempt([]device.Batch{batch}, refused)
	}
}

// tryAlone returns wgpu's error for a command, which it does not locate within a batch.
func (b *Backend) tryAlone(batch device.Batch, index int) error {
	batch.Commands, batch.Times = batch.Commands[index:index+1], nil
	var err error
	for range 2 { // an error that does not come again was somebody else's
		err = b.encode([]device.Batch{batch}, nil)
		b.discard()
		if err == nil {
			break
		}
	}
	return err
}

// encode records the commands that have no error in refused, which is nil or belongs to the only batch. It leaves out
// and lists those too that fail our own checks. The error is wgpu's, and means that the result must not be submitted.
func (b *Backend) encode(batches []device.Batch, refused []error) error {
	b.dev.Try()
	b.rec.encoder, b.rec.next = b.rec.next, 0
	if b.rec.encoder == 0 {
		b.rec.encoder = b.dev.NewEncoder()
	}
	b.rec.staging, b.rec.failures, b.rec.burstLaunches = b.rec.staging[:0], nil, 0
	b.scratch.nextJob = 0
	for _, batch := range batches {
		b.rec.fence = batch.Fence
		if refused == nil && len(batch.Times) == 0 {
			b.recordInBursts(batch.Commands)
			continue
		}
		for i := range batch.Commands {
			if refused != nil && refused[i] != nil {
				b.rec.leaveOut(i, refused[i])
			} else {
				b.rec.leaveOut(i, b.recordTimed(&batch, i))
			}
		}
	}
	b.resolveStamps()
	b.sendPlaces()
	b.rec.encoded = b.dev.Finish(b.outsidePass())
	err := b.catch()
	if err != nil {
		b.groups.clear() // any that were just made may be invalid
	}
	return err
}

// leaveOut notes why a command was not recorded, unless err is nil.
func (r *recording) leaveOut(index int, err error) {
	if err != nil {
		r.failures = append(r.failures, device.Failure{Fence: r.fence, Index: index, Err: err})
	}
}

// record checks a command, and records nothing that has an effect unless it passes.
func (b *Backend) record(c *device.Command, index int) error {
	switch c.Op {
	case device.Launch:
		return b.launch(c, index)
	case device.Copy:
		return b.copy(c.Dst, c.Src)
	case device.Fill:
		return b.fill(c.Dst, c.Pattern)
	}
	return invalid(fmt.Sprintf("unknown operation %d", c.Op))
}

func (b *Backend) discard() {
	b.dev.ReleaseCommands(b.rec.encoded)
	b.forgetGrids()
	b.forgetStamps()
}

// trySubmitPrepared is submitPrepared, unless that would wait for the device. It reports whether nothing is left.
//
// wgpu makes each submit wait on a semaphore of the one before, and lavapipe does that waiting inside the call. wgpu's
// own locks are held meanwhile, so that not even another thread could poll. Hence the wait is kept out of the library.
func (b *Backend) trySubmitPrepared() bool {
	if b.submitWaits && b.prepared.Load() && b.pollDevice() == nil && b.finished() < b.submitted {
		return false
	}
	b.submitPrepared()
	return true
}

// submitPrepared hands what is prepared, if anything, to the device, or drops it if the device is lost.
func (b *Backend) submitPrepared() {
	if !b.prepared.Swap(false) {
		return
	}
	// A poll is how wgpu learns that the driver has lost the device, short of aborting in the submit. So one comes as
	// late as it can.
	if b.check() == nil {
		b.dev.Poll()
	}
	if b.check() != nil {
		b.discard()
		return
	}
	b.backlog.note(0, b.rec.failures)
	staging := b.unmapStaging()
	b.noteSubmitTime()
	b.dev.Submit(b.rec.encoded)
	b.submitted = b.rec.fence
	b.requestFenceAndMaps(staging)
	b.burstLaunches.Add(b.rec.burstLaunches)
	if !b.dev.Shared {
		b.rec.next = b.dev.NewEncoder() // while the device is busy, and not while it waits for the next batch
	}
}

// outsidePass returns the encoder, ready for a command other than a dispatch.
func (b *Backend) outsidePass() native.Encoder {
	if b.rec.pass != 0 {
		b.dev.EndPass(b.rec.pass)
		b.rec.pass, b.rec.kernel = 0, nil
	}
	return b.rec.encoder
}

// use returns the compute pass, with k's pipeline set.
func (b *Backend) use(k *kernel) native.Pass {
	r := &b.rec
	if r.pass == 0 {
		r.pass = b.dev.BeginPass(r.encoder)
	}
	if r.kernel != k {
		r.kernel = k
		r.bound = slices.Grow(r.bound[:0], len(k.groups))[:len(k.groups)]
		for i := range r.bound {
			r.bound[i].handle = 0
		}
		b.dev.SetPipeline(r.pass, k.pipeline)
	}
	return r.pass
}
