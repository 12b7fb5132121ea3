package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/cudadriver"
)

const (
	defaultLanes = 24
	// maxParams is the most bytes that a kernel's parameters may have together.
	maxParams = 32764
	// maxGridYZ bounds a grid's second and third axes. Limits has one bound for all three, and gives that of the first.
	maxGridYZ = 65535
)

// Backend implements [device.Storage], [device.Compute], [device.Declarer], [device.LanePoller] and [device.Remapper].
// It works in the GPU's primary context, so its pointers and streams suit cuBLAS and the CUDA runtime.
type Backend struct {
	driver  *cudadriver.Driver
	gpu     cudadriver.Properties
	context cudadriver.Context
	info    device.Info
	lanes   []*lane
	// Both of these count the lanes' goroutines. While several are in the driver, its calls are too slow for Submit.
	issuers sync.WaitGroup
	issuing atomic.Int32
	// lost holds why nothing more may run.
	lost atomic.Pointer[error]

	// tarn makes one call at a time, and that guards these.
	vram   vram
	pinned pinnedPool
	graphs map[device.Graph]*graph
	timer  timer

	// mu guards the rest against Compile and Pointer, which run beside other calls. It is never held across a
	// driver call.
	mu      sync.Mutex
	buffers map[device.Buffer]buffer
	kernels map[device.Kernel]*kernel
	lastID  uint64
	// retired has the modules of destroyed kernels. Unloading one may wait for running kernels, so it is left to the
	// next Compile, which waits for them anyway.
	retired []cudadriver.Module
}

// Open opens a GPU. Its error wraps [ErrNoDriver], [ErrOldDriver] or [ErrNoDevice] if there is none to open.
func Open(options Options) (*Backend, error) {
	lanes := cmp.Or(options.Lanes, defaultLanes)
	if lanes < 1 || lanes > device.MaxLanes {
		return nil, fmt.Errorf("%w: Options.Lanes is %d, and must be from 1 to %d", device.ErrUnsupported, lanes, device.MaxLanes)
	}
	driver, all, err := discover(options)
	if err != nil {
		return nil, err
	}
	gpu, err := choose(all, options)
	if err != nil {
		return nil, err
	}
	if !gpu.VirtualMemory {
		return nil, fmt.Errorf("%w: %s lacks CUDA's virtual-memory calls", device.ErrUnsupported, gpu.Name)
	}
	b := &Backend{
		driver: driver, gpu: gpu,
		buffers: map[device.Buffer]buffer{}, kernels: map[device.Kernel]*kernel{}, graphs: map[device.Graph]*graph{},
	}
	b.context, err = driver.Retain(gpu.Device)
	if err != nil {
		return nil, fmt.Errorf("cannot open %s: %w", gpu.Name, b.classify(err))
	}
	if err := b.inContext(func() error { return b.start(lanes) }); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot open %s: %w", gpu.Name, err), b.Close())
	}
	return b, nil
}

func (b *Backend) start(lanes int) error {
	granule, err := b.driver.Granule(b.gpu.Device)
	if err != nil {
		return err
	}
	largest := b.gpu.Memory / granule * granule
	b.vram = newVRAM(&mapper{b.driver, b.gpu.Device, granule, largest})
	b.pinned = pinnedPool{driver: b.driver, idle: map[int64][]cudadriver.Address{}, sizes: map[cudadriver.Address]int64{}}
	b.info = device.Info{Name: "cuda: " + b.gpu.Name, Limits: device.Limits{
		Alignment: alignment, MaxBuffer: largest, MaxBinding: largest,
		// A kernel may load a float4 from any pointer that it gets, and a misaligned load loses the device.
		BindAlignment: 16, BindGranule: 1,
		UniformAlignment: 16, MaxUniform: maxParams, MaxGrid: math.MaxInt32,
	}}
	least, greatest, err := b.driver.Priorities()
	if err != nil {
		return err
	}
	for i := range lanes {
		priority := (least + greatest) / 2
		if i >= lanes-prioritized(lanes) {
			priority = least
		} else if i >= lanes-2*prioritized(lanes) {
			priority = greatest
		}
		stream, err := b.driver.NewStream(priority)
		if err != nil {
			return err
		}
		b.lanes = append(b.lanes, newLane(i, stream, b.driver.On(stream)))
	}
	return nil
}

// prioritized returns how many lanes have a high priority, and how many a low one.
func prioritized(lanes int) int { return lanes / 6 }

// inContext runs work with the context on its thread, and classifies its error.
func (b *Backend) inContext(work func() error) error {
	if err := b.driver.Enter(b.context); err != nil {
		return b.lose(err)
	}
	defer b.driver.Leave()
	return b.classify(work())
}

// Info implements [device.Storage].
func (b *Backend) Info() device.Info { return b.info }

// Abilities implements [device.Declarer].
func (b *Backend) Abilities() device.Abilities {
	n := len(b.lanes)
	return device.Abilities{
		Backend: b, Lanes: n, HighLanes: prioritized(n), LowLanes: prioritized(n),
		ConcurrentCompile: true, QuickCalls: true, Graphs: true, Timing: true,
		PageGranule: b.vram.granule, CheapPages: true, Remaps: true, SpillBuffers: true,
	}
}

// Close implements [device.Storage]. It reports a loss of the device only if no other call has found it.
func (b *Backend) Close() error {
	known := b.lostError()
	if errors.Is(known, errClosed) {
		return nil
	}
	b.issuers.Wait()
	err := errors.Join(b.inContext(b.freeAll), b.driver.Release(b.gpu.Device))
	if known != nil {
		err = nil // Every call fails on a lost device, which is no news.
	} else if lost := b.lostError(); lost != nil {
		err = lost
	}
	b.lost.Store(&errClosed)
	return err
}

func (b *Backend) freeAll() (err error) {
	for _, l := range b.lanes {
		err = cmp.Or(err, b.classify(b.driver.Synchronize(l.stream)))
	}
	for _, l := range b.lanes {
		err = cmp.Or(err, b.freeLane(l))
	}
	for _, g := range b.graphs {
		err = cmp.Or(err, b.unrefGraph(g))
	}
	b.mu.Lock()
	buffers := b.buffers
	for _, k := range b.kernels {
		b.retired = append(b.retired, k.module)
	}
	b.buffers, b.kernels = nil, nil
	b.mu.Unlock()
	for _, old := range buffers {
		err = cmp.Or(err, b.free(old))
	}
	return cmp.Or(err, b.freeTimer(), b.vram.close(), b.unloadRetired(), b.pinned.close())
}
