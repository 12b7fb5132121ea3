// Package host is the backend that needs no GPU: buffers are memory from the operating system, outside the Go heap,
// and kernels are Go functions. The race detector does not see that memory.
package host

import (
	"fmt"
	"math"
	"runtime"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/internal/cpuexec"
	"github.com/tarn/tarn/device/internal/wgsl"
)

const defaultMaxBuffer = 2047 << 20

// Options configure a [Backend]. The zero value is ready to use.
type Options struct {
	// MaxBuffer is the size of the largest Main buffer and of the largest binding, 2047 MiB by default.
	MaxBuffer int64
	// Capacity, if positive, bounds the bytes of all Main buffers together.
	Capacity int64
	// Lanes is the number of goroutines that run batches, 1 by default. With more, kernels may run at the same time,
	// even two launches of one kernel. tarn refuses a backend with more than [device.MaxLanes].
	Lanes int
}

// Backend implements [device.Storage], [device.Compute], [device.Signaler], [device.Declarer] and [device.LanePoller].
// One goroutine for each lane runs its batches in order, so a kernel that blocks delays the commands behind it and the
// batches that need them, and no call but Close.
type Backend struct {
	info      device.Info
	capacity  int64
	mainBytes int64
	objects   *objects
	// declaredLanes may pass [device.MaxLanes], so that tarn sees the mistake. No more than that many are started.
	declaredLanes int
	lanes         *laneGroup
}

// New returns an empty backend. Close it to free its memory and its goroutines.
func New(options Options) *Backend {
	if options.MaxBuffer <= 0 {
		options.MaxBuffer = defaultMaxBuffer
	}
	limits := device.Limits{
		Alignment:        256,
		MaxBuffer:        options.MaxBuffer,
		BindAlignment:    8,
		BindGranule:      1,
		MaxBinding:       options.MaxBuffer,
		UniformAlignment: 16,
		// These two are a GPU's, so that what runs here runs there.
		MaxUniform: 64 << 10,
		MaxGrid:    65535,
	}
	objects, lanes := newObjects(), max(options.Lanes, 1)
	return &Backend{
		info:          device.Info{Name: "host: " + runtime.GOOS + "/" + runtime.GOARCH, Limits: limits},
		capacity:      options.Capacity,
		objects:       objects,
		declaredLanes: lanes,
		lanes:         startLanes(min(lanes, device.MaxLanes), cpuexec.Runner{Objects: objects, Limits: limits}),
	}
}

// Info implements [device.Storage].
func (b *Backend) Info() device.Info { return b.info }

// Abilities implements [device.Declarer].
func (b *Backend) Abilities() device.Abilities {
	return device.Abilities{Backend: b, Lanes: b.declaredLanes, ConcurrentCompile: true, QuickCalls: true, Timing: true}
}

// Create implements [device.Storage]. A page of the buffer takes no physical memory until it is touched.
func (b *Backend) Create(kind device.Kind, size int64) (device.Buffer, error) {
	limit := int64(math.MaxInt)
	if kind == device.Main {
		limit = min(limit, b.info.Limits.MaxBuffer)
	}
	if size <= 0 || size > limit {
		return 0, fmt.Errorf("%w: a buffer of %d bytes; the largest has %d", device.ErrUnsupported, size, limit)
	}
	if free := b.capacity - b.mainBytes; kind == device.Main && b.capacity > 0 && size > free {
		return 0, fmt.Errorf("%w: %d bytes wanted, %d of %d free", device.ErrOutOfMemory, size, free, b.capacity)
	}
	bytes, err := mapMemory(int(size))
	if err != nil {
		return 0, fmt.Errorf("%w: the system refused %d bytes: %w", device.ErrOutOfMemory, size, err)
	}
	if kind == device.Main {
		b.mainBytes += size
	}
	return b.objects.addBuffer(buffer{kind, bytes}), nil
}

// Destroy implements [device.Storage].
func (b *Backend) Destroy(id device.Buffer) {
	old := b.objects.buffer(id)
	if old.bytes == nil {
		return
	}
	if old.kind == device.Main {
		b.mainBytes -= int64(len(old.bytes))
	}
	b.objects.removeBuffer(id)
}

// Map implements [device.Storage].
func (b *Backend) Map(id device.Buffer) ([]byte, error) {
	if found := b.objects.buffer(id); found.kind == device.Upload || found.kind == device.Download {
		return found.bytes, nil
	}
	return nil, fmt.Errorf("%w: mapping buffer %d, which is no live staging buffer", device.ErrUnsupported, id)
}

// Bytes returns all of a buffer's memory, or nil if there is no such buffer. It is for frameworks that pin buffers,
// and may be called from any goroutine. Touching the bytes once the buffer is destroyed crashes the program.
func (b *Backend) Bytes(id device.Buffer) []byte { return b.objects.Bytes(id) }

// Submit queues the batch. Polling its lane reports all of its failures.
func (b *Backend) Submit(batch device.Batch) ([]device.Failure, error) {
	return nil, b.lanes.submit(batch)
}

// Poll implements [device.Storage].
func (b *Backend) Poll() (device.Fence, []device.Failure, error) { return b.lanes.poll(0) }

// PollLane implements [device.LanePoller].
func (b *Backend) PollLane(lane int) (device.Fence, []device.Failure, error) {
	return b.lanes.poll(lane)
}

// Progress implements [device.Signaler]. All lanes signal on the one channel.
func (b *Backend) Progress() <-chan struct{} { return b.lanes.progress }

// Compile needs [device.Source.Host]. It takes the parameters from the WGSL, if there is any, and otherwise from
// [device.Source.Params]. It may be called beside any method except Close.
func (b *Backend) Compile(source device.Source) (device.Kernel, []device.Param, error) {
	if source.Host == nil {
		return 0, nil, fmt.Errorf("%w: the host runs only Go kernels, and Source.Host is nil", device.ErrUnsupported)
	}
	params, err := wgsl.ParamsOf(source)
	if err != nil {
		return 0, nil, err
	}
	return b.objects.addKernel(source.Host), params, nil
}

// DestroyKernel implements [device.Compute].
func (b *Backend) DestroyKernel(id device.Kernel) { b.objects.removeKernel(id) }

// Close implements [device.Storage].
func (b *Backend) Close() error {
	b.lanes.stop()
	return b.objects.removeAll()
}
