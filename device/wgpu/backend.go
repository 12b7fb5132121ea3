// Package wgpu is tarn's GPU backend. It loads wgpu-native at run time, without cgo, and runs WGSL kernels over
// Vulkan, Metal or Direct3D 12.
//
// A launch whose indirect grid is past [device.Limits.MaxGrid] does not run, and Poll reports it as a failure.
// An empty argument is bound to a placeholder that holds one element, since WebGPU has no empty binding; if the kernel
// declares it read-only, it holds zeros.
//
// Compile makes up for what wgpu-native leaves out of WebGPU. A kernel starts with its workgroup variables zeroed,
// unless [Options.SkipWorkgroupZeroing] is set, and it may say "enable subgroups". A kernel past the device's limits on
// bindings, workgroup size or workgroup memory is refused with [device.ErrCompile]. The last check misses an array
// whose length takes more than integer arithmetic to work out, and depends on nothing in [device.Source.Overrides].
//
// wgpu-native aborts the process on any error in a submit. The backend checks each batch and the device beforehand,
// but it cannot help a driver that loses the device during that very call.
//
// On Linux without XDG_RUNTIME_DIR, Mesa's device selection layer prints an error whenever adapters are listed. Unless
// the user has set that layer up, Open and Adapters turn it off by adding NODEVICE_SELECT=1 to the environment that C
// code sees; package os and child processes do not see it. That hides no adapter, but among adapters of one
// [AdapterKind] the one that showed the boot screen no longer comes first.
package wgpu

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/wgpu/internal/native"
)

// Backend is a [device.Storage] and a [device.Compute] on one wgpu device.
// Info, Abilities, Native, NativeBuffer, Live and BurstLaunches may be called from any goroutine at any time, Compile
// beside anything but Close, and the rest one at a time.
type Backend struct {
	dev    *native.Device
	info   device.Info
	limits native.Limits
	// budgeted means that Options.MemoryPercent is set.
	budgeted    bool
	skipZeroing bool
	// submitWaits means that the driver's submit may return only when the one before has finished.
	submitWaits bool

	backlog       backlog
	burstLaunches atomic.Int64
	// prepared means that rec is encoded and has yet to be submitted. Writing it takes deviceMu.
	prepared atomic.Bool

	// The locks are taken in the order compileMu, deviceMu, and then either mu or the backlog's.

	// compileMu keeps the device from being handed out during a Compile, whose errors a user's scope would then catch.
	// Compile holds it for reading, and Native for writing.
	compileMu sync.RWMutex

	// deviceMu keeps callers and the backlog's goroutine from using dev, or anything below, at once.
	deviceMu sync.Mutex

	// mu is for reading these, and a buffer's mapped bytes, without deviceMu. Writing them takes both.
	mu      sync.RWMutex
	buffers map[device.Buffer]*buffer
	closed  bool
	// stopped is why no more work is taken: the device is lost or closed.
	stopped error

	found   *buffer // by the last find
	kernels map[device.Kernel]*kernel
	// lastID numbers buffers and kernels. Numbers are never reused, so a stale one finds nothing.
	lastID uint64

	groups       groupCache
	placeholders [2]*buffer // by device.Binding
	scratch      scratch
	grids        gridWatch
	stamps       timestamps
	spares       spares
	rec          recording

	// pendingMaps lists the staging buffers that wait to be mapped again, in the order of their batches.
	pendingMaps []*buffer

	submitted device.Fence
	nextProbe time.Time
}

var (
	_ device.Storage  = (*Backend)(nil)
	_ device.Compute  = (*Backend)(nil)
	_ device.Declarer = (*Backend)(nil)

	errLost   = fmt.Errorf("wgpu: %w", device.ErrLost)
	errClosed = fmt.Errorf("%w: the backend is closed", device.ErrLost)
)

// newBackend takes over dev, even if it fails.
func newBackend(dev *native.Device, title string, options Options) (*Backend, error) {
	limits := dev.Limits()
	b := &Backend{
		dev:         dev,
		info:        device.Info{Name: "wgpu: " + title, Ordering: device.OneQueue, Limits: limitsOf(limits)},
		limits:      limits,
		budgeted:    options.MemoryPercent > 0,
		skipZeroing: options.SkipWorkgroupZeroing,
		buffers:     map[device.Buffer]*buffer{},
		kernels:     map[device.Kernel]*kernel{},
		groups:      groupCache{dev: dev, byHash: map[uint64]int{}},
	}
	if dev.HasFeature(native.TimestampQuery) {
		b.stamps.period = dev.TimestampPeriod()
	}
	b.backlog.open(b.backlogStep)
	// The scratch buffer comes first, so that data can still be moved when memory is full.
	if err := b.openScratch(); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	if !dev.Shared {
		dev.SetPrivate(b.scratch.buffer.handle)
	}
	b.compileWriteBack(perWriteBackFor(limits.MaxStorageBuffersPerShaderStage))
	return b, nil
}

// Info describes the device.
func (b *Backend) Info() device.Info { return b.info }

// Abilities declares one lane, that Compile may run beside other calls, and quick calls and bursts unless the adapter is a CPU. The
// device counts as shared if it was adopted, or once [Backend.Native] has handed it out. It declares timing if the
// device has the feature "timestamp-query".
func (b *Backend) Abilities() device.Abilities {
	return device.Abilities{
		Backend: b, Lanes: 1, ConcurrentCompile: true, QuickCalls: !b.submitWaits, Bursts: !b.submitWaits,
		Timing: b.stamps.period > 0, Shared: func() bool { return !b.dev.Private() },
	}
}

// Native returns the WGPUDevice and its WGPUQueue, or zeros after Close. They are borrowed.
//
// Error scopes belong to a device and not to a thread. So a scope that is open during a call to the backend may catch
// the backend's errors, and the backend's scopes may catch yours. On a device from [Open], errors outside any scope
// are dropped.
//
// From the first call on, as on an adopted device, the backend defers no batch and so does nothing between calls.
// Launches then cost their caller several times as long, and compiling holds up all other calls. The first call waits
// for any Compile that is under way.
func (b *Backend) Native() (device, queue uintptr) {
	if b.dev.Private() {
		b.endPrivacy()
	}
	b.mu.RLock()
	defer b.mu.RUnlock()
	if b.closed {
		return 0, 0
	}
	return b.dev.Handle, b.dev.Queue
}

func (b *Backend) endPrivacy() {
	b.compileMu.Lock()
	defer b.compileMu.Unlock()
	b.deviceMu.Lock()
	defer b.deviceMu.Unlock()
	b.startAll()
	b.dev.SetPrivate(0)
}

// NativeBuffer returns the WGPUBuffer behind id, or 0 if there is none. It is borrowed: never destroy or map it.
//
// wgpu zeroes a buffer piece by piece at first use, and overlooks dynamic offsets. Clear or write a range by a plain
// command before a shader writes to it through one, or the data is lost.
func (b *Backend) NativeBuffer(id device.Buffer) uintptr {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if buf := b.buffers[id]; buf != nil {
		return uintptr(buf.handle)
	}
	return 0
}

// Objects counts wgpu-native's objects by type, for finding leaks.
type Objects struct {
	Buffers, BindGroups, Pipelines int
}

// Live counts the native objects that the backend holds, its own few included. After Close there are none.
func (b *Backend) Live() Objects {
	return Objects{Buffers: int(b.dev.Buffers.Load()), BindGroups: int(b.dev.Groups.Load()), Pipelines: int(b.dev.Pipelines.Load())}
}

// Close waits for submitted work and frees everything. It fails if the device is found lost meanwhile.
func (b *Backend) Close() error {
	if b.closed {
		return nil
	}
	b.backlog.close()
	var err error
	for b.stopped == nil && b.finished() < b.submitted {
		err = b.pollDevice()
		if b.finished() < b.submitted {
			time.Sleep(100 * time.Microsecond)
		}
	}
	b.mu.Lock()
	buffers := b.buffers
	b.buffers, b.closed, b.stopped = nil, true, errClosed
	b.mu.Unlock()

	b.dev.SetPrivate(0)
	if b.rec.next != 0 {
		b.dev.ReleaseEncoder(b.rec.next)
	}
	b.groups.clear()
	for _, k := range b.kernels {
		k.release(b.dev)
	}
	b.kernels = nil
	for _, buf := range buffers {
		b.freeBuffer(buf)
	}
	for _, buf := range b.placeholders {
		b.freeBuffer(buf)
	}
	b.closeScratch()
	b.closeGrids()
	b.closeStamps()
	b.spares.kernel.release(b.dev)
	b.dev.Release()
	return err
}

// check returns an error if the device is lost or closed.
func (b *Backend) check() error {
	if b.stopped == nil && b.dev.Lost() {
		b.stop(errLost)
	}
	return b.stopped
}

func (b *Backend) stop(cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopped = cause
}

// failure returns b.stopped to a caller without deviceMu.
func (b *Backend) failure() error {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.stopped
}

// catch ends an error scope of the backend's own device, and stops the backend if that is lost.
func (b *Backend) catch() error {
	err := catch(b.dev)
	if errors.Is(err, device.ErrLost) {
		return b.check()
	}
	return err
}

// catch ends an error scope, and gives its error the right type.
func catch(dev *native.Device) error {
	err := dev.Catch()
	if err == nil {
		return nil
	}
	if dev.Lost() {
		return errLost
	}
	if e, ok := errors.AsType[*native.Error](err); ok && e.OutOfMemory() {
		return fmt.Errorf("wgpu: %w", device.ErrOutOfMemory)
	}
	return err
}

// invalid describes a call that breaks the contract or a limit.
func invalid(problem string) error { return fmt.Errorf("%w: %s", device.ErrUnsupported, problem) }

const (
	// word is the unit of WebGPU's copies and storage bindings.
	word           = 4
	uniformGranule = 16
)

func roundDown(n, unit int64) int64 { return n &^ (unit - 1) }
func roundUp(n, unit int64) int64   { return roundDown(n+unit-1, unit) }
