// Package null is a backend that only counts. Its Main buffers hold no bytes and its kernels do nothing, so it can
// stand in for a device of any size when only the bookkeeping matters.
package null

import (
	"fmt"
	"sync/atomic"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/internal/wgsl"
)

const defaultMaxBuffer = 2047 << 20

// Options configure a [Backend]. The zero value is ready to use.
type Options struct {
	// MaxBuffer is the size of the largest Main buffer, 2047 MiB by default.
	MaxBuffer int64
	// Capacity, if positive, bounds the bytes of all Main buffers together.
	Capacity int64
}

// Counts say what a [Backend] has done and holds.
type Counts struct {
	// Calls counts the calls to every method but Counts and Abilities.
	Calls int64
	// MainCreated counts the Main buffers ever created.
	MainCreated int64
	// LiveBuffers counts the buffers of all kinds that exist now.
	LiveBuffers int64
	// LiveMainBytes sums the sizes of the Main buffers that exist now.
	LiveMainBytes int64
}

// Backend implements [device.Storage], [device.Compute] and [device.Declarer]. Every batch finishes at once.
type Backend struct {
	options    Options
	buffers    map[device.Buffer]buffer
	lastBuffer device.Buffer
	fence      device.Fence

	// lastKernel is atomic because Compile may run beside any call.
	lastKernel atomic.Uint64

	calls, mainCreated, liveBuffers, liveMainBytes atomic.Int64
}

type buffer struct {
	mainBytes int64
	staging   []byte
}

// New returns an empty backend.
func New(options Options) *Backend {
	if options.MaxBuffer <= 0 {
		options.MaxBuffer = defaultMaxBuffer
	}
	return &Backend{options: options, buffers: map[device.Buffer]buffer{}}
}

// Counts may be called from any goroutine.
func (b *Backend) Counts() Counts {
	return Counts{
		Calls:         b.calls.Load(),
		MainCreated:   b.mainCreated.Load(),
		LiveBuffers:   b.liveBuffers.Load(),
		LiveMainBytes: b.liveMainBytes.Load(),
	}
}

// Info gives limits like a GPU's.
func (b *Backend) Info() device.Info {
	b.calls.Add(1)
	return device.Info{Name: "null", Limits: device.Limits{
		Alignment:        256,
		MaxBuffer:        b.options.MaxBuffer,
		BindAlignment:    32,
		BindGranule:      4,
		MaxBinding:       b.options.MaxBuffer,
		UniformAlignment: 256,
		MaxUniform:       64 << 10,
		MaxGrid:          65535,
	}}
}

// Abilities implements [device.Declarer].
func (b *Backend) Abilities() device.Abilities {
	return device.Abilities{Backend: b, Lanes: 1, ConcurrentCompile: true, QuickCalls: true}
}

// Create implements [device.Storage]. Only Upload and Download buffers take memory.
func (b *Backend) Create(kind device.Kind, size int64) (device.Buffer, error) {
	b.calls.Add(1)
	limit := b.options.MaxBuffer
	if kind != device.Main {
		limit = defaultMaxBuffer
	}
	if size <= 0 || size > limit {
		return 0, fmt.Errorf("%w: a buffer of %d bytes; the largest has %d", device.ErrUnsupported, size, limit)
	}
	var created buffer
	switch kind {
	case device.Main:
		if free := b.options.Capacity - b.liveMainBytes.Load(); b.options.Capacity > 0 && size > free {
			return 0, fmt.Errorf("%w: %d bytes wanted, %d of %d free", device.ErrOutOfMemory, size, free, b.options.Capacity)
		}
		created.mainBytes = size
		b.mainCreated.Add(1)
		b.liveMainBytes.Add(size)
	case device.Upload, device.Download:
		created.staging = make([]byte, size)
	}
	b.lastBuffer++
	b.buffers[b.lastBuffer] = created
	b.liveBuffers.Add(1)
	return b.lastBuffer, nil
}

// Destroy implements [device.Storage].
func (b *Backend) Destroy(id device.Buffer) {
	b.calls.Add(1)
	if old, ok := b.buffers[id]; ok {
		delete(b.buffers, id)
		b.liveBuffers.Add(-1)
		b.liveMainBytes.Add(-old.mainBytes)
	}
}

// Map implements [device.Storage]. No command changes the bytes.
func (b *Backend) Map(id device.Buffer) ([]byte, error) {
	b.calls.Add(1)
	if bytes := b.buffers[id].staging; bytes != nil {
		return bytes, nil
	}
	return nil, fmt.Errorf("%w: mapping buffer %d, which is no live staging buffer", device.ErrUnsupported, id)
}

// Submit finishes the batch without looking at its commands.
func (b *Backend) Submit(batch device.Batch) ([]device.Failure, error) {
	b.calls.Add(1)
	b.fence = batch.Fence
	return nil, nil
}

// Poll returns the last fence submitted.
func (b *Backend) Poll() (device.Fence, []device.Failure, error) {
	b.calls.Add(1)
	return b.fence, nil, nil
}

// Compile takes the parameters from the WGSL, if there is any, and otherwise from [device.Source.Params].
func (b *Backend) Compile(source device.Source) (device.Kernel, []device.Param, error) {
	b.calls.Add(1)
	params, err := wgsl.ParamsOf(source)
	if err != nil {
		return 0, nil, err
	}
	return device.Kernel(b.lastKernel.Add(1)), params, nil
}

// DestroyKernel implements [device.Compute].
func (b *Backend) DestroyKernel(device.Kernel) { b.calls.Add(1) }

// Close forgets every buffer.
func (b *Backend) Close() error {
	b.calls.Add(1)
	clear(b.buffers)
	b.liveBuffers.Store(0)
	b.liveMainBytes.Store(0)
	return nil
}
