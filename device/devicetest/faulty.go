package devicetest

import (
	"math/rand/v2"
	"sync"

	"github.com/tarn/tarn/device"
)

// NewFaulty wraps inner, which must be unused, and closes it on Close. It starts a goroutine only if inner is a
// [device.Signaler].
func NewFaulty(inner device.Storage, options Options) Faulty {
	f := &faulty{
		controls: controls{progress: make(chan struct{}, 1), random: rand.New(rand.NewPCG(options.Seed, 0))},
		inner:    inner,
		info:     inner.Info(),
		stop:     make(chan struct{}),
		buffers:  map[device.Buffer]*trackedBuffer{},
		kernels:  map[device.Kernel]*trackedKernel{},
	}
	f.SetRates(options.Rates)
	signaler, signals := inner.(device.Signaler)
	if signals {
		progress := signaler.Progress()
		f.relay.Go(func() { f.relaySignals(progress) })
	}
	compute, computes := inner.(device.Compute)
	switch {
	case computes && signals:
		return struct {
			*faulty
			faultyCompute
			faultySignaler
		}{f, faultyCompute{f, compute}, f.progress}
	case computes:
		return struct {
			*faulty
			faultyCompute
		}{f, faultyCompute{f, compute}}
	case signals:
		return struct {
			*faulty
			faultySignaler
		}{f, f.progress}
	}
	return f
}

type faulty struct {
	controls
	inner device.Storage
	info  device.Info
	stop  chan struct{}
	relay sync.WaitGroup

	// call is held through each call of the contract, and guards the rest.
	call    sync.Mutex
	closed  bool
	buffers map[device.Buffer]*trackedBuffer
	kernels map[device.Kernel]*trackedKernel
	// unfinished has the batches after finished, up to submitted. A batch is unfinished until the caller is told
	// otherwise, whatever inner has done.
	unfinished          []*trackedBatch
	finished, submitted device.Fence
}

type trackedBuffer struct {
	kind    device.Kind
	size    int64
	lastUse device.Fence
}

type trackedKernel struct {
	params  []device.Param
	lastUse device.Fence
}

// enter begins a call, which must end by unlocking f.call. It fails once the device is closed or lost.
func (f *faulty) enter(method string) error {
	if !f.call.TryLock() {
		_ = f.violation("%s was called during another call", method)
		f.call.Lock()
	}
	if f.closed {
		return f.violation("%s was called after Close", method)
	}
	return f.lostErr()
}

func (f *faulty) Info() device.Info { return f.info }

func (f *faulty) Create(kind device.Kind, size int64) (device.Buffer, error) {
	err := f.enter("Create")
	defer f.call.Unlock()
	switch {
	case err != nil:
		return 0, err
	case size <= 0 || size%4 != 0 || kind > device.Uniform:
		return 0, f.violation("Create of kind %d and size %d", kind, size)
	case f.due(RefusedCreate):
		return 0, f.inject(RefusedCreate)
	}
	id, err := f.inner.Create(kind, size)
	if err != nil {
		return 0, err
	}
	f.buffers[id] = &trackedBuffer{kind: kind, size: size}
	f.countBuffer(f.buffers[id], 1)
	return id, nil
}

func (f *faulty) countBuffer(b *trackedBuffer, sign int64) {
	f.locked(func() {
		f.stats.LiveBuffers += sign
		if b.kind == device.Main {
			f.stats.LiveMainBytes += sign * b.size
			f.stats.PeakMainBytes = max(f.stats.PeakMainBytes, f.stats.LiveMainBytes)
		}
	})
}

func (f *faulty) Destroy(id device.Buffer) {
	err := f.enter("Destroy")
	defer f.call.Unlock()
	b := f.buffers[id]
	if b == nil {
		_ = f.violation("Destroy of buffer %d, which is not live", id)
		return
	}
	delete(f.buffers, id)
	f.countBuffer(b, -1)
	switch {
	case !f.closed && b.lastUse <= f.finished:
		f.inner.Destroy(id)
	case err == nil:
		_ = f.violation("Destroy of buffer %d, which unfinished batch %d names", id, b.lastUse)
	}
	// Otherwise the device is lost, so its batches will never finish. Inner may still be running them, and frees
	// the buffer on Close.
}

func (f *faulty) Map(id device.Buffer) ([]byte, error) {
	err := f.enter("Map")
	defer f.call.Unlock()
	switch b := f.buffers[id]; {
	case err != nil:
		return nil, err
	case b == nil || b.kind != device.Upload && b.kind != device.Download:
		return nil, f.violation("Map of buffer %d, which is no live staging buffer", id)
	case b.lastUse > f.finished:
		return nil, f.violation("Map of buffer %d, which unfinished batch %d names", id, b.lastUse)
	case f.due(FailedMap):
		return nil, f.inject(FailedMap)
	}
	return f.inner.Map(id)
}

func (f *faulty) Close() error {
	_ = f.enter("Close")
	defer f.call.Unlock()
	if f.closed {
		return nil
	}
	f.closed = true
	close(f.stop)
	f.relay.Wait()
	f.locked(func() { f.stats.Closed = true })
	return f.inner.Close()
}

func (f *faulty) relaySignals(inner <-chan struct{}) {
	for {
		select {
		case _, open := <-inner:
			if f.signal(); !open {
				return
			}
		case <-f.stop:
			return
		}
	}
}

type faultySignaler chan struct{}

func (s faultySignaler) Progress() <-chan struct{} { return s }

type faultyCompute struct {
	f       *faulty
	compute device.Compute
}

func (c faultyCompute) Compile(source device.Source) (device.Kernel, []device.Param, error) {
	f := c.f
	err := f.enter("Compile")
	defer f.call.Unlock()
	if err != nil {
		return 0, nil, err
	}
	id, params, err := c.compute.Compile(source)
	if err != nil {
		return 0, nil, err
	}
	f.kernels[id] = &trackedKernel{params: params}
	f.locked(func() { f.stats.LiveKernels++ })
	return id, params, nil
}

func (c faultyCompute) DestroyKernel(id device.Kernel) {
	f := c.f
	err := f.enter("DestroyKernel")
	defer f.call.Unlock()
	k := f.kernels[id]
	if k == nil {
		_ = f.violation("DestroyKernel of kernel %d, which is not live", id)
		return
	}
	delete(f.kernels, id)
	f.locked(func() { f.stats.LiveKernels-- })
	switch {
	case !f.closed && k.lastUse <= f.finished:
		c.compute.DestroyKernel(id)
	case err == nil:
		_ = f.violation("DestroyKernel of kernel %d, which unfinished batch %d names", id, k.lastUse)
	}
}
