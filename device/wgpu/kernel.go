package wgpu

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/internal/wgsl"
	"github.com/tarn/tarn/device/wgpu/internal/native"
)

type kernel struct {
	source   device.Source
	pipeline native.Pipeline
	params   []device.Param
	// groups has an entry for each group number up to the highest in use, even if the shader skips it.
	groups []group

	// declared is the same kernel with its inputs read-only, for bursts. It is nil until one has asked for it, and
	// if that failed.
	declared *kernel
	asked    bool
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

// Compile compiles the WGSL form of a kernel.
func (b *Backend) Compile(source device.Source) (device.Kernel, []device.Param, error) {
	b.deviceMu.Lock()
	defer b.deviceMu.Unlock()
	if b.stopped != nil {
		return 0, nil, b.stopped
	}
	if source.WGSL == "" {
		return 0, nil, invalid(fmt.Sprintf("kernel %q has no WGSL", source.Name))
	}
	k, err := b.compile(source, allWritable)
	if err != nil {
		return 0, nil, err
	}
	b.lastID++
	id := device.Kernel(b.lastID)
	b.kernels[id] = k
	return id, append([]device.Param{}, k.params...), nil
}

// DestroyKernel frees a kernel.
func (b *Backend) DestroyKernel(id device.Kernel) {
	b.deviceMu.Lock()
	defer b.deviceMu.Unlock()
	if k := b.kernels[id]; k != nil {
		delete(b.kernels, id)
		b.groups.dropKernel(k)
		b.releaseKernel(k)
	}
}

func (b *Backend) compile(source device.Source, how access) (*kernel, error) {
	if !utf8.ValidString(source.WGSL) {
		return nil, fmt.Errorf("%w: the source is not UTF-8", device.ErrCompile)
	}
	// Parsing comes before the compiler, because it refuses the nesting that would overflow the compiler's stack.
	parsed, err := wgsl.Parse(source.WGSL, source.Entry)
	if err != nil {
		return nil, err
	}
	if err := b.checkLimits(parsed); err != nil {
		return nil, err
	}
	if how == asDeclared {
		parsed = parsed.AsDeclared()
	}
	module, entry, err := b.translate(parsed)
	if err != nil {
		return nil, err
	}
	defer b.dev.ReleaseModule(module)
	k := &kernel{source: source, params: parsed.Params()}
	k.groups, err = b.planGroups(parsed.Bindings, how)
	if err != nil {
		return nil, err
	}
	for {
		err = b.link(k, module, entry)
		if err == nil {
			return k, nil
		}
		b.releaseKernel(k)
		if !k.raiseMinSize(err.Error()) {
			return nil, compileError(err)
		}
	}
}

// compileError blames the source, unless the device is at fault.
func compileError(err error) error {
	if errors.Is(err, device.ErrLost) || errors.Is(err, device.ErrOutOfMemory) {
		return err
	}
	return fmt.Errorf("%w: %w", device.ErrCompile, err)
}

// translate returns the module to run and its entry point.
func (b *Backend) translate(parsed *wgsl.Module) (module native.Module, entry string, err error) {
	// Only the original gives messages that quote the user's text, and refuses writes to read-only bindings.
	module, err = b.newModule(parsed.Original)
	if err != nil {
		return 0, "", b.hintMissingFeatures(err, parsed.Original)
	}
	source, entry := parsed.Rewritten, parsed.Entry
	if !b.skipZeroing {
		source, entry, err = parsed.Zeroing()
	}
	if source == parsed.Original {
		return module, entry, nil
	}
	b.dev.ReleaseModule(module)
	if err == nil {
		module, err = b.newModule(source)
	}
	return module, entry, err
}

func (b *Backend) newModule(source string) (native.Module, error) {
	b.dev.Try()
	module := b.dev.NewModule(source)
	if err := b.catch(); err != nil {
		b.dev.ReleaseModule(module)
		return 0, compileError(err)
	}
	return module, nil
}

// planGroups gives uniforms dynamic offsets while the device allows, so that one bind group serves every launch.
// Storage never gets them: wgpu would later zero what a kernel wrote through one, and they are slow on NVIDIA.
func (b *Backend) planGroups(bindings []wgsl.Binding, how access) ([]group, error) {
	var groups []group
	dynamic := b.limits.MaxDynamicUniformBuffersPerPipelineLayout
	for i, binding := range bindings {
		if binding.Group >= b.limits.MaxBindGroups {
			return nil, fmt.Errorf("%w: %s is in group %d, and the device has %d groups",
				device.ErrCompile, binding.Name, binding.Group, b.limits.MaxBindGroups)
		}
		for len(groups) <= int(binding.Group) {
			groups = append(groups, group{first: i})
		}
		slot := native.Slot{Binding: binding.Index, Uniform: binding.Binding == device.UniformBlock, MinSize: max(1, binding.MinSize)}
		slot.MinSize = roundUp(slot.MinSize, granule(slot))
		slot.ReadOnly = how == asDeclared && binding.Binding == device.ReadOnlyStorage
		if slot.Uniform && dynamic > 0 {
			slot.Dynamic = true
			dynamic--
		}
		g := &groups[binding.Group]
		g.slots = append(g.slots, slot)
	}
	return groups, nil
}

// granule is the multiple to which a slot's bindings are rounded up.
func granule(slot native.Slot) int64 {
	if slot.Uniform {
		return uniformGranule
	}
	return word
}

func (b *Backend) link(k *kernel, module native.Module, entry string) error {
	b.dev.Try()
	layouts := make([]native.GroupLayout, len(k.groups))
	for i := range k.groups {
		layouts[i] = b.dev.NewGroupLayout(k.groups[i].slots)
		k.groups[i].layout = layouts[i]
	}
	k.pipeline = b.dev.NewPipeline(module, entry, layouts)
	return b.catch()
}

var tooSmall = regexp.MustCompile(`group: (\d+), binding: (\d+) \} is not available in the pipeline layout\s+Buffer structure size (\d+),`)

// raiseMinSize takes a binding's true size from the compiler's complaint, and says whether there was one.
// The size includes padding and one element of an open array. The C API has no other way to learn it, and knowing it
// lets a launch be refused before it spoils its batch.
func (k *kernel) raiseMinSize(message string) bool {
	match := tooSmall.FindStringSubmatch(message)
	if match == nil {
		return false
	}
	var numbers [3]int64
	for i := range numbers {
		numbers[i], _ = strconv.ParseInt(match[i+1], 10, 64) // digits, and too many give the largest value
	}
	if numbers[0] >= int64(len(k.groups)) {
		return false
	}
	slots := k.groups[numbers[0]].slots
	i := slices.IndexFunc(slots, func(s native.Slot) bool { return int64(s.Binding) == numbers[1] })
	if i < 0 || slots[i].MinSize >= numbers[2] {
		return false
	}
	slots[i].MinSize = numbers[2]
	return true
}

// releaseKernel takes nil, or a linked kernel that has no cached bind group.
func (b *Backend) releaseKernel(k *kernel) {
	if k == nil {
		return
	}
	b.releaseKernel(k.declared)
	b.dev.ReleasePipeline(k.pipeline)
	for _, g := range k.groups {
		b.dev.ReleaseGroupLayout(g.layout)
	}
}
