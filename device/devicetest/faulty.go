package devicetest

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/tarn/tarn/device"
)

// NewFaulty wraps inner, which must be unused, and closes it on Close. It starts a goroutine only if inner is a
// [device.Signaler].
func NewFaulty(inner device.Storage, options Options) Faulty {
	abilities := device.AbilitiesOf(inner)
	f := &faulty{
		controls:  controls{progress: make(chan struct{}, 1), random: rand.New(rand.NewPCG(options.Seed, 0))},
		inner:     inner,
		info:      inner.Info(),
		abilities: abilities,
		stop:      make(chan struct{}),
		buffers:   map[device.Buffer]*trackedBuffer{},
		lanes:     make([]trackedLane, min(abilities.Lanes, device.MaxLanes)),
		kernels:   map[device.Kernel]*trackedKernel{},
	}
	f.SetRates(options.Rates)
	if signaler, ok := inner.(device.Signaler); ok {
		progress := signaler.Progress()
		f.relay.Go(func() { f.relaySignals(progress) })
	}
	wrapper := f.withInterfacesOfInner()
	f.abilities.Backend = wrapper
	return wrapper
}

// withInterfacesOfInner returns a pointer in every case, because abilities count only for a comparable value, and
// inner need not be one.
func (f *faulty) withInterfacesOfInner() Faulty {
	_, signals := f.inner.(device.Signaler)
	compute, computes := f.inner.(device.Compute)
	switch {
	case computes && signals:
		return &struct {
			*faulty
			faultyCompute
			faultySignaler
		}{f, faultyCompute{f, compute}, f.progress}
	case computes:
		return &struct {
			*faulty
			faultyCompute
		}{f, faultyCompute{f, compute}}
	case signals:
		return &struct {
			*faulty
			faultySignaler
		}{f, f.progress}
	}
	return f
}

// faulty takes its locks in the order call, compiling, kernelsMu, controls.mu.
type faulty struct {
	controls
	inner     device.Storage
	info      device.Info
	abilities device.Abilities
	stop      chan struct{}
	relay     sync.WaitGroup

	// entered counts the calls under way that may not run beside others.
	entered atomic.Int32
	// call is held through each of those. It guards buffers, lanes and the last uses of kernels.
	call    sync.Mutex
	buffers map[device.Buffer]*trackedBuffer
	lanes   []trackedLane

	// compiling is read-locked through each Compile that does not hold call, and locked through Close.
	compiling sync.RWMutex
	// closed is written under both call and compiling, so either is enough to read it.
	closed bool

	// kernelsMu guards the map kernels, which a Compile may add to beside any other call.
	kernelsMu sync.Mutex
	kernels   map[device.Kernel]*trackedKernel
}

type trackedBuffer struct {
	kind    device.Kind
	size    int64
	lastUse lastUse
}

// enter begins a call, which must end with leave. It fails once the device is closed or lost.
func (f *faulty) enter(method string) error {
	if f.entered.Add(1) > 1 {
		_ = f.violation("%s was called during another call", method)
	}
	f.call.Lock()
	return f.checkUsable(method)
}

func (f *faulty) leave() {
	f.call.Unlock()
	f.entered.Add(-1)
}

// checkUsable needs f.call or f.compiling.
func (f *faulty) checkUsable(method string) error {
	if f.closed {
		return f.violation("%s was called after Close", method)
	}
	return f.lostErr()
}

func (f *faulty) Info() device.Info { return f.info }

func (f *faulty) Abilities() device.Abilities { return f.abilities }

func (f *faulty) Create(kind device.Kind, size int64) (device.Buffer, error) {
	var err error
	concurrent := kind == device.Main && f.abilities.ConcurrentCreate
	if concurrent {
		f.call.Lock()
		defer f.call.Unlock()
		err = f.checkUsable("Create")
	} else {
		err = f.enter("Create")
		defer f.leave()
	}
	switch {
	case err != nil:
		return 0, err
	case size <= 0 || size%4 != 0 || kind > device.Spill || kind == device.Spill && !f.abilities.SpillBuffers:
		return 0, f.violation("Create of kind %d and size %d", kind, size)
	case f.due(RefusedCreate):
		return 0, f.inject(RefusedCreate)
	}
	if concurrent {
		f.call.Unlock()
	}
	id, err := f.inner.Create(kind, size)
	if concurrent {
		f.call.Lock()
	}
	if err != nil {
		return 0, err
	}
	f.buffers[id] = &trackedBuffer{kind: kind, size: size, lastUse: make(lastUse, len(f.lanes))}
	f.countBuffer(f.buffers[id], 1)
	return id, nil
}

func (f *faulty) Remap(id device.Buffer, size int64) error {
	err := f.enter("Remap")
	defer f.leave()
	b := f.buffers[id]
	remapper, remaps := f.inner.(device.Remapper)
	switch {
	case err != nil:
		return err
	case !remaps || b == nil || b.kind != device.Main || min(b.size, size) < f.abilities.PageGranule || size%4 != 0:
		return f.violation("Remap of buffer %d to %d bytes", id, size)
	case size > b.size && f.due(RefusedCreate):
		return f.inject(RefusedCreate)
	}
	if err := remapper.Remap(id, size); err != nil {
		return err
	}
	f.countBuffer(b, -1)
	b.size = size
	f.countBuffer(b, 1)
	return nil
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
	defer f.leave()
	b := f.buffers[id]
	if b == nil {
		_ = f.violation("Destroy of buffer %d, which is not live", id)
		return
	}
	delete(f.buffers, id)
	f.countBuffer(b, -1)
	user, busy := f.unfinishedUse(b.lastUse)
	switch {
	case !f.closed && !busy:
		f.inner.Destroy(id)
	case err == nil:
		_ = f.violation("Destroy of buffer %d, which unfinished %s names", id, f.batchName(user))
	}
	// Otherwise the device is lost, so its batches will never finish. Inner may still be running them, and frees
	// the buffer on Close.
}

func (f *faulty) Map(id device.Buffer) ([]byte, error) {
	err := f.enter("Map")
	defer f.leave()
	if err != nil {
		return nil, err
	}
	b := f.buffers[id]
	if b == nil || b.kind == device.Main || b.kind == device.Uniform {
		return nil, f.violation("Map of buffer %d, which is no live staging buffer", id)
	}
	if user, busy := f.unfinishedUse(b.lastUse); busy {
		return nil, f.violation("Map of buffer %d, which unfinished %s names", id, f.batchName(user))
	}
	if f.due(FailedMap) {
		return nil, f.inject(FailedMap)
	}
	return f.inner.Map(id)
}

func (f *faulty) Close() error {
	_ = f.enter("Close")
	defer f.leave()
	if f.closed {
		return nil
	}
	if !f.compiling.TryLock() {
		_ = f.violation("Close was called during Compile")
		f.compiling.Lock()
	}
	defer f.compiling.Unlock()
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
			f.signal()
			if !open {
				return
			}
		case <-f.stop:
			return
		}
	}
}

type faultySignaler chan struct{}

func (s faultySignaler) Progress() <-chan struct{} { return s }
