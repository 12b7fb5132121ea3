package wgpu

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/internal/wgsl"
)

// checkLimits refuses a kernel that asks for more than the device has. wgpu-native misses some of these cases and leaves
// them to crash the driver, and words the others for its own users.
func (c compiler) checkLimits(m *wgsl.Module) error {
	for _, f := range shaderFeatures {
		if slices.Contains(m.Enables, f.extension) && !c.dev.HasFeature(features[f.name]) {
			return fmt.Errorf("%w: enable %s needs %q in wgpu.Options.Features", device.ErrCompile, f.extension, f.name)
		}
	}
	var uniforms int64
	for _, binding := range m.Bindings {
		if binding.Binding == device.UniformBlock {
			uniforms++
		}
	}
	workgroupBytes, err := m.WorkgroupBytes()
	if err != nil {
		return err
	}
	l := c.limits
	for _, need := range []struct {
		what  string
		count int64
		limit uint32
	}{
		{"storage bindings", int64(len(m.Bindings)) - uniforms, l.MaxStorageBuffersPerShaderStage},
		{"uniform bindings", uniforms, l.MaxUniformBuffersPerShaderStage},
		{"bytes of workgroup memory", workgroupBytes, l.MaxComputeWorkgroupStorageSize},
	} {
		if need.count > int64(need.limit) {
			return fmt.Errorf("%w: it has %d %s, and the device allows %d", device.ErrCompile, need.count, need.what, need.limit)
		}
	}
	size, err := m.OverriddenSize()
	if err != nil {
		return err
	}
	axes := [...]uint32{l.MaxComputeWorkgroupSizeX, l.MaxComputeWorkgroupSizeY, l.MaxComputeWorkgroupSizeZ}
	invocations := int64(1)
	for i, n := range size[:min(len(size), len(axes))] {
		invocations *= n
		if n > int64(axes[i]) || invocations > int64(l.MaxComputeInvocationsPerWorkgroup) {
			return fmt.Errorf("%w: its @workgroup_size is %v, and the device allows %v with %d invocations in all",
				device.ErrCompile, size, axes, l.MaxComputeInvocationsPerWorkgroup)
		}
	}
	return nil
}

// shaderFeatures says how a source shows that it needs a feature: for sure by a directive, or likely by a word.
var shaderFeatures = []struct {
	name, extension string
	words           *regexp.Regexp
}{
	{"shader-f16", "f16", regexp.MustCompile(`\bf16\b`)},
	{"shader-f64", "", regexp.MustCompile(`\bf64\b|[\d.]lf\b`)},
	{"shader-int64", "", regexp.MustCompile(`\b[iu]64\b|\dl[iu]\b`)},
	{"subgroups", "subgroups", regexp.MustCompile(`\b(subgroup[A-Z]|quad(Swap|Broadcast)|subgroup_(size|id|invocation_id)\b|num_subgroups\b)`)},
	{"subgroup-barrier", "", regexp.MustCompile(`\bsubgroupBarrier\b`)},
}

// hintMissingFeatures adds the features that a refused source seems to lack, since the compiler says only "Unable to cast".
func (c compiler) hintMissingFeatures(err error, source string) error {
	for _, f := range shaderFeatures {
		if errors.Is(err, device.ErrCompile) && f.words.MatchString(source) && !c.dev.HasFeature(features[f.name]) {
			err = fmt.Errorf("%w\nit may need %q in wgpu.Options.Features", err, f.name)
		}
	}
	return err
}
