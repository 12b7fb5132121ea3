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

// Submit starts a batch.
func (b *Backend) Submit(batch device.Batch) ([]device.Failure, error) {
	if err := b.failure(); err != nil {
		return nil, err
	}
	// Whoever else has the device could not tell when our error scopes are open.
	if !batch.Deferrable || !b.dev.Private() {
		b.deviceMu.Lock()
	} else if len(batch.Commands) >= worthDeferring && runtime.GOMAXPROCS(0) > 1 || !b.deviceMu.TryLock() {
		b.backlog.add(batch)
		return b.backlog.takeFailures(), nil
	}
	defer b.deviceMu.Unlock()
	b.startAll()
	b.start([]device.Batch{batch})
	if b.stopped != nil {
		return nil, b.stopped
	}
	return b.backlog.takeFailures(), nil
}

// start submits batches, all together unless wgpu refuses one of their commands. It may find the device lost.
func (b *Backend) start(batches []device.Batch) {
	// Encoding for a lost device fails, but on an adopted one it would first call the owner's handler, which may abort.
	if b.stopped != nil || b.dev.Shared && b.check() != nil {
		return
	}
	switch err := b.attempt(batches, nil); {
	case err == nil:
	case len(batches) == 1:
		b.startWithoutRefused(batches[0], err)
	default:
		for i := range batches {
			b.start(batches[i : i+1])
		}
	}
}

// attempt submits batches without their refused commands, or returns wgpu's reason for refusing the rest.
func (b *Backend) attempt(batches []device.Batch, refused []error) error {
	err := b.encode(batches, refused)
	if refused != nil && !slices.Contains(refused, nil) {
		err = nil // with every command left out, it is somebody else's
	}
	// A poll is how wgpu learns that the driver has lost the device, short of aborting in the submit. So one comes as
	// late as it can.
	if err == nil && b.check() == nil {
		b.dev.Poll()
	}
	if err != nil || b.check() != nil {
		b.discard()
		return err
	}
	b.submit()
	b.backlog.note(0, b.rec.failures)
	return nil
}

// startWithoutRefused submits what can run of a batch that wgpu refused with err.
func (b *Backend) startWithoutRefused(batch device.Batch, err error) {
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
	batch.Commands = batch.Commands[index : index+1]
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
		if refused == nil {
			b.recordInBursts(batch.Commands)
			continue
		}
		for i, err := range refused {
			if err == nil {
				err = b.record(&batch.Commands[i], i)
			}
			b.rec.leaveOut(i, err)
		}
	}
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
}

func (b *Backend) submit() {
	staging := b.unmapStaging()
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
