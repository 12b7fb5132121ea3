package wgpu

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/wgpu/internal/native"
)

type kernel struct {
	source   device.Source
	pipeline native.Pipeline
	params   []device.Param
	// groups has an entry for each group number up to the highest in use, even if the shader skips it.
	groups []group

	// readOnly is the same kernel with its inputs bound read-only, for bursts. It is nil if the kernel has no input,
	// if compiling it failed, and until readOnlyTried is set.
	readOnly      *kernel
	readOnlyTried bool
}

// access says how a kernel's read-only storage is bound.
type access uint8

const (
	// allWritable lets an input share a buffer with an output, and has wgpu take it for written.
	allWritable access = iota
	asDeclared
)

// group is the layout of one bind group of a kernel.
type group struct {
	layout native.GroupLayout
	// slots stand for the kernel's parameters from first on. Their MinSize is exact.
	slots []native.Slot
	first int
}

// Compile compiles the WGSL form of a kernel. Several goroutines may call it at once, beside any method but Close.
// It holds up the others only on a device that is shared, as [Backend.Native] describes.
func (b *Backend) Compile(source device.Source) (device.Kernel, []device.Param, error) {
	if err := b.failure(); err != nil {
		return 0, nil, err
	}
	if source.WGSL == "" {
		return 0, nil, invalid(fmt.Sprintf("kernel %q has no WGSL", source.Name))
	}
	// The read-only variant may be compiled much later, when the caller has changed its map for another kernel.
	source.Overrides = maps.Clone(source.Overrides)
	b.compileMu.RLock()
	defer b.compileMu.RUnlock()
	compile := b.compileShared
	if b.dev.Private() {
		compile = b.compilePrivate
	}
	k, err := compile(source)
	if err != nil {
		return 0, nil, err
	}
	b.deviceMu.Lock()
	defer b.deviceMu.Unlock()
	b.lastID++
	id := device.Kernel(b.lastID)
	b.kernels[id] = k
	return id, append([]device.Param{}, k.params...), nil
}

// compileShared holds deviceMu, because its error scopes would catch a batch's errors. It leaves the read-only variant
// to the first burst, which most kernels never have.
func (b *Backend) compileShared(source device.Source) (*kernel, error) {
	b.deviceMu.Lock()
	defer b.deviceMu.Unlock()
	return b.compilerOn(b.dev).compile(source, allWritable)
}

// compilePrivate compiles a kernel and its read-only variant side by side, without deviceMu. With the variant ready,
// no burst waits for the compiler, and whether launches make a burst does not depend on timing.
func (b *Backend) compilePrivate(source device.Source) (k *kernel, err error) {
	b.dev.Concurrently(func(dev *native.Device) { k, err = b.compileBothVariants(b.compilerOn(dev), source) })
	return k, err
}

func (b *Backend) compileBothVariants(c compiler, source device.Source) (*kernel, error) {
	parsed, err := c.parse(source)
	if err != nil {
		return nil, err
	}
	var readOnly *kernel
	var second sync.WaitGroup
	if hasInput(parsed.Params()) {
		second.Go(func() {
			// A kernel without the variant only goes without bursts, so its error is dropped.
			b.dev.Concurrently(func(dev *native.Device) { readOnly, _ = b.compilerOn(dev).compile(source, asDeclared) })
		})
	}
	k, err := c.build(source, parsed, allWritable)
	second.Wait()
	if err != nil {
		readOnly.release(c.dev)
		return nil, err
	}
	k.readOnly, k.readOnlyTried = readOnly, true
	return k, nil
}

func hasInput(params []device.Param) bool {
	return slices.ContainsFunc(params, func(p device.Param) bool { return p.Binding == device.ReadOnlyStorage })
}

// burstVariant returns the form of k that binds no input as writable, or nil if there is none.
func (b *Backend) burstVariant(k *kernel) *kernel {
	if k.readOnly == nil && !hasInput(k.params) {
		return k
	}
	if !k.readOnlyTried {
		k.readOnlyTried = true
		k.readOnly, _ = b.compilerOn(b.dev).compile(k.source, asDeclared) // without it the launches run one by one
	}
	return k.readOnly
}

// DestroyKernel frees a kernel.
func (b *Backend) DestroyKernel(id device.Kernel) {
	b.deviceMu.Lock()
	defer b.deviceMu.Unlock()
	if k := b.kernels[id]; k != nil {
		delete(b.kernels, id)
		b.groups.dropKernel(k)
		k.release(b.dev)
	}
}

// release takes nil, or a linked kernel that has no cached bind group.
func (k *kernel) release(dev *native.Device) {
	if k == nil {
		return
	}
	k.readOnly.release(dev)
	dev.ReleasePipeline(k.pipeline)
	for _, g := range k.groups {
		dev.ReleaseGroupLayout(g.layout)
	}
}
