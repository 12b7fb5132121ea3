package wgpu

import (
	"cmp"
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

// compiler makes kernels. It touches nothing of the backend's that changes, so it needs no lock but whatever guards
// its dev: deviceMu for the backend's own, and none for one from [native.Device.Concurrently].
type compiler struct {
	dev         *native.Device
	limits      *native.Limits
	skipZeroing bool
}

func (b *Backend) compilerOn(dev *native.Device) compiler {
	return compiler{dev: dev, limits: &b.limits, skipZeroing: b.skipZeroing}
}

func (c compiler) compile(source device.Source, how access) (*kernel, error) {
	parsed, err := c.parse(source)
	if err != nil {
		return nil, err
	}
	return c.build(source, parsed, how)
}

// parse refuses what must not reach wgpu, such as the nesting that would overflow its stack.
func (c compiler) parse(source device.Source) (*wgsl.Module, error) {
	if !utf8.ValidString(source.WGSL) {
		return nil, fmt.Errorf("%w: the source is not UTF-8", device.ErrCompile)
	}
	parsed, err := wgsl.Parse(source)
	if err != nil {
		return nil, err
	}
	return parsed, cmp.Or(c.checkEnables(parsed), c.checkLimits(parsed))
}

func (c compiler) build(source device.Source, parsed *wgsl.Module, how access) (*kernel, error) {
	if how == asDeclared {
		parsed = parsed.AsDeclared()
	}
	module, parsed, err := c.translate(parsed)
	if err != nil {
		return nil, err
	}
	defer c.dev.ReleaseModule(module)
	k := &kernel{source: source, params: parsed.Params()}
	k.groups, err = c.planGroups(parsed.Bindings, how)
	if err != nil {
		return nil, err
	}
	for {
		err = c.link(k, module, parsed)
		if err == nil {
			return k, nil
		}
		k.release(c.dev)
		if !k.raiseMinSize(err.Error()) {
			return nil, linkError(err, parsed)
		}
	}
}

// linkError says in tarn's terms that an override has no value, which wgpu finds only when it makes the pipeline.
func linkError(err error, parsed *wgsl.Module) error {
	err = compileError(err)
	if errors.Is(err, device.ErrCompile) {
		return cmp.Or(parsed.UnsetOverrides(), err)
	}
	return err
}

// compileError blames the source, unless the device is at fault.
func compileError(err error) error {
	if errors.Is(err, device.ErrLost) || errors.Is(err, device.ErrOutOfMemory) {
		return err
	}
	return fmt.Errorf("%w: %w", device.ErrCompile, err)
}

// translate returns the module to run, and the form of the source that it was made from.
func (c compiler) translate(parsed *wgsl.Module) (native.Module, *wgsl.Module, error) {
	// Only the original gives messages that quote the user's text, and refuses writes to read-only bindings.
	module, err := c.newModule(parsed.Original)
	if err != nil {
		return 0, nil, c.hintMissingFeatures(err, parsed.Original)
	}
	if !c.skipZeroing {
		parsed, err = parsed.Zeroing()
	}
	if err == nil && parsed.Rewritten == parsed.Original {
		return module, parsed, nil
	}
	c.dev.ReleaseModule(module)
	if err == nil {
		module, err = c.newModule(parsed.Rewritten)
	}
	return module, parsed, err
}

func (c compiler) newModule(source string) (native.Module, error) {
	c.dev.Try()
	module := c.dev.NewModule(source)
	if err := catch(c.dev); err != nil {
		c.dev.ReleaseModule(module)
		return 0, compileError(err)
	}
	return module, nil
}

// planGroups gives uniforms dynamic offsets while the device allows, so that one bind group serves every launch.
// Storage never gets them: wgpu would later zero what a kernel wrote through one, and they are slow on NVIDIA.
func (c compiler) planGroups(bindings []wgsl.Binding, how access) ([]group, error) {
	var groups []group
	dynamic := c.limits.MaxDynamicUniformBuffersPerPipelineLayout
	for i, binding := range bindings {
		if binding.Group >= c.limits.MaxBindGroups {
			return nil, fmt.Errorf("%w: %s is in group %d, and the device has %d groups",
				device.ErrCompile, binding.Name, binding.Group, c.limits.MaxBindGroups)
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

func (c compiler) link(k *kernel, module native.Module, parsed *wgsl.Module) error {
	c.dev.Try()
	layouts := make([]native.GroupLayout, len(k.groups))
	for i := range k.groups {
		layouts[i] = c.dev.NewGroupLayout(k.groups[i].slots)
		k.groups[i].layout = layouts[i]
	}
	k.pipeline = c.dev.NewPipeline(module, parsed.Entry, parsed.Constants, layouts)
	return catch(c.dev)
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
