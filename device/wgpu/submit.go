package wgpu

import (
	"fmt"
	"slices"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/wgpu/internal/native"
)

// recording is the state of the encoder in use. Its slices are kept between batches to spare the heap.
type recording struct {
	fence   device.Fence
	encoder native.Encoder
	// pass is 0 between compute passes. kernel and bound say what is set in it.
	pass   native.Pass
	kernel *kernel
	bound  []boundGroup
	// staging lists the Upload and Download buffers named, some of them more than once.
	staging []*buffer

	key     []device.Range
	offsets []uint32
	entries []native.GroupEntry
}

// maxAttempts bounds the encodings of one batch. A third is needed only if another user of the device put an error
// of its own into our scope.
const maxAttempts = 8

// Submit starts a batch.
func (b *Backend) Submit(batch device.Batch) ([]device.Failure, error) {
	if err := b.check(); err != nil {
		return nil, err
	}
	// Even when idle, a poll is how wgpu learns that the driver lost the device, short of aborting in the submit.
	// The encoding then fails, but on an adopted device it would first call the owner's handler, which may abort.
	if b.dev.Poll(); b.dev.Shared && b.check() != nil {
		return nil, b.stopped
	}
	b.rec.fence = batch.Fence
	var refused []error // by command, once there is need
	for attempt := 1; ; attempt++ {
		commands, failures, err := b.encode(batch.Commands, refused)
		if b.stopped != nil {
			b.dev.ReleaseCommands(commands)
			return nil, b.stopped
		}
		// The last attempt is empty, so an error in it is somebody else's.
		if err == nil || attempt > maxAttempts {
			b.submit(commands)
			return failures, nil
		}
		b.discard(commands)
		if refused == nil {
			refused = make([]error, len(batch.Commands))
		}
		for i := range refused {
			if refused[i] == nil && attempt == maxAttempts {
				refused[i] = err
			} else if refused[i] == nil {
				refused[i] = b.tryAlone(batch.Commands[i : i+1])
			}
		}
	}
}

// tryAlone returns wgpu's error for a command, which it does not locate within a batch.
func (b *Backend) tryAlone(command []device.Command) error {
	var err error
	for range 2 { // an error that does not come again was somebody else's
		var commands native.Commands
		commands, _, err = b.encode(command, nil)
		b.discard(commands)
		if err == nil {
			break
		}
	}
	return err
}

// encode records the commands that have no error in refused, which may be nil. It leaves out and lists those too
// that fail our own checks. The error is wgpu's, and means that the result must not be submitted.
func (b *Backend) encode(commands []device.Command, refused []error) (native.Commands, []device.Failure, error) {
	var failures []device.Failure
	b.dev.Try()
	b.rec.encoder = b.dev.NewEncoder()
	b.rec.staging = b.rec.staging[:0]
	b.scratch.nextJob = 0
	for i := range commands {
		var err error
		if refused != nil {
			err = refused[i]
		}
		if err == nil {
			err = b.record(&commands[i], i)
		}
		if err != nil {
			failures = append(failures, device.Failure{Fence: b.rec.fence, Index: i, Err: err})
		}
	}
	encoded := b.dev.Finish(b.outsidePass())
	err := b.catch()
	if err != nil {
		b.groups.clear() // any that were just made may be invalid
	}
	return encoded, failures, err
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

func (b *Backend) discard(commands native.Commands) {
	b.dev.ReleaseCommands(commands)
	b.forgetGrids(b.rec.fence)
}

func (b *Backend) submit(commands native.Commands) {
	for _, buf := range b.rec.staging {
		buf.lastUse = b.rec.fence
		if buf.mapped != nil {
			buf.mapped = nil
			b.dev.Unmap(buf.handle)
		}
	}
	b.dev.Submit(commands)
	b.submitted = b.rec.fence
	b.dev.Signal(uint64(b.submitted))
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

// Poll reports progress without waiting.
func (b *Backend) Poll() (device.Fence, []device.Failure, error) {
	if err := b.pump(); err != nil {
		return 0, nil, err
	}
	finished := b.finished()
	failures, err := b.inspectGrids(finished)
	if err != nil {
		return 0, nil, err
	}
	return finished, failures, nil
}

func (b *Backend) finished() device.Fence { return device.Fence(b.dev.Done()) }

// probeInterval spaces out the checks of an adopted device, each of which opens an error scope.
const probeInterval = 10 * time.Millisecond

// pump lets wgpu notice finished work. The check comes first because polling a lost device frees all its buffers,
// while other goroutines may still be using their mapped bytes.
func (b *Backend) pump() error {
	err := b.stopped
	if !b.dev.Shared {
		err = b.check()
	} else if now := time.Now(); now.After(b.nextProbe) {
		b.nextProbe = now.Add(probeInterval)
		err = b.check()
	}
	if err == nil && b.finished() < b.submitted {
		b.dev.Poll()
	}
	return err
}
