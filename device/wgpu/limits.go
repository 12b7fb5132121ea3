package wgpu

import (
	"fmt"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/internal/wgsl"
)

// checkLimits refuses a kernel that asks for more than the device has. wgpu-native misses some of these cases and leaves
// them to crash the driver, and words the others for its own users.
func (c compiler) checkLimits(m *wgsl.Module) error {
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
