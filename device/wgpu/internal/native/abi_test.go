package native

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

var cStructs = map[string]reflect.Type{
	"StringView":                  reflect.TypeFor[stringView](),
	"ChainedStruct":               reflect.TypeFor[chainedStruct](),
	"BufferMapCallbackInfo":       reflect.TypeFor[callbackInfo](),
	"DeviceLostCallbackInfo":      reflect.TypeFor[callbackInfo](),
	"PopErrorScopeCallbackInfo":   reflect.TypeFor[callbackInfo](),
	"QueueWorkDoneCallbackInfo":   reflect.TypeFor[callbackInfo](),
	"RequestDeviceCallbackInfo":   reflect.TypeFor[callbackInfo](),
	"UncapturedErrorCallbackInfo": reflect.TypeFor[uncapturedErrorCallbackInfo](),
	"InstanceCapabilities":        reflect.TypeFor[instanceCapabilities](),
	"InstanceDescriptor":          reflect.TypeFor[instanceDescriptor](),
	"InstanceExtras":              reflect.TypeFor[instanceExtras](),
	"AdapterInfo":                 reflect.TypeFor[adapterInfo](),
	"Limits":                      reflect.TypeFor[Limits](),
	"QueueDescriptor":             reflect.TypeFor[labelled](),
	"ShaderModuleDescriptor":      reflect.TypeFor[labelled](),
	"DeviceDescriptor":            reflect.TypeFor[deviceDescriptor](),
	"BufferDescriptor":            reflect.TypeFor[bufferDescriptor](),
	"ShaderSourceWGSL":            reflect.TypeFor[shaderSourceWGSL](),
	"BufferBindingLayout":         reflect.TypeFor[bufferBindingLayout](),
	"BindGroupLayoutEntry":        reflect.TypeFor[bindGroupLayoutEntry](),
	"BindGroupLayoutDescriptor":   reflect.TypeFor[bindGroupLayoutDescriptor](),
	"PipelineLayoutDescriptor":    reflect.TypeFor[pipelineLayoutDescriptor](),
	"ConstantEntry":               reflect.TypeFor[constantEntry](),
	"ProgrammableStageDescriptor": reflect.TypeFor[programmableStageDescriptor](),
	"ComputePipelineDescriptor":   reflect.TypeFor[computePipelineDescriptor](),
	"QuerySetDescriptor":          reflect.TypeFor[querySetDescriptor](),
	"ComputePassTimestampWrites":  reflect.TypeFor[computePassTimestampWrites](),
	"ComputePassDescriptor":       reflect.TypeFor[computePassDescriptor](),
	"BindGroupEntry":              reflect.TypeFor[GroupEntry](),
	"BindGroupDescriptor":         reflect.TypeFor[bindGroupDescriptor](),
}

var cConstants = map[string]uint64{
	"BufferUsage_MapRead":               uint64(MapRead),
	"BufferUsage_MapWrite":              uint64(MapWrite),
	"BufferUsage_CopySrc":               uint64(CopySrc),
	"BufferUsage_CopyDst":               uint64(CopyDst),
	"BufferUsage_Uniform":               uint64(Uniform),
	"BufferUsage_Storage":               uint64(Storage),
	"BufferUsage_Indirect":              uint64(Indirect),
	"BufferUsage_QueryResolve":          uint64(QueryResolve),
	"QueryType_Timestamp":               queryTimestamp,
	"FeatureName_TimestampQuery":        uint64(TimestampQuery),
	"FeatureName_ShaderF16":             uint64(ShaderF16),
	"NativeFeature_ShaderF64":           uint64(ShaderF64),
	"NativeFeature_Subgroup":            uint64(Subgroup),
	"NativeFeature_SubgroupBarrier":     uint64(SubgroupBarrier),
	"NativeFeature_ShaderInt64":         uint64(ShaderInt64),
	"AdapterType_DiscreteGPU":           uint64(DiscreteGPU),
	"AdapterType_IntegratedGPU":         uint64(IntegratedGPU),
	"AdapterType_CPU":                   uint64(CPU),
	"BackendType_D3D12":                 uint64(D3D12),
	"BackendType_Metal":                 uint64(Metal),
	"BackendType_Vulkan":                uint64(Vulkan),
	"InstanceFlag_DiscardHalLabels":     uint64(DiscardLabels),
	"SType_ShaderSourceWGSL":            sTypeWGSL,
	"SType_InstanceExtras":              sTypeInstanceExtras,
	"InstanceBackend_Primary":           backendsPrimary,
	"ShaderStage_Compute":               stageCompute,
	"BufferBindingType_Uniform":         bindingUniform,
	"BufferBindingType_Storage":         bindingStorage,
	"BufferBindingType_ReadOnlyStorage": bindingReadOnly,
	"MapMode_Read":                      mapModeRead,
	"MapMode_Write":                     mapModeWrite,
	"CallbackMode_AllowSpontaneous":     allowSpontaneous,
	"ErrorFilter_Validation":            filterValidation,
	"ErrorFilter_OutOfMemory":           filterOutOfMemory,
	"ErrorType_NoError":                 errorNone,
	"ErrorType_OutOfMemory":             errorOutOfMemory,
	"MapAsyncStatus_Success":            statusSuccess,
	"RequestDeviceStatus_Success":       statusSuccess,

	"NativeFeature_PipelineStatisticsQuery":      uint64(PipelineStatistics),
	"NativeFeature_TimestampQueryInsideEncoders": uint64(TimestampsInEncoders),
	"NativeFeature_TimestampQueryInsidePasses":   uint64(TimestampsInPasses),
}

func unavailable(t *testing.T, reason string) {
	t.Helper()
	if os.Getenv("TARN_REQUIRE_WGPU") == "1" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

func TestLayoutsAndConstantsMatchTheHeaders(t *testing.T) {
	include := os.Getenv("TARN_WGPU_INCLUDE")
	if include == "" {
		include = filepath.Join(filepath.Dir(os.Getenv("TARN_WGPU_LIB")), "..", "include")
	}
	if _, err := os.Stat(filepath.Join(include, "wgpu.h")); err != nil {
		unavailable(t, "set TARN_WGPU_INCLUDE to the folder of wgpu.h and webgpu.h")
	}
	if _, err := exec.LookPath("cc"); err != nil {
		unavailable(t, err.Error())
	}

	var body strings.Builder
	checks := 0
	check := func(expression string, ours uint64) {
		checks++
		fmt.Fprintf(&body, "\tCHECK(%s, %dull);\n", expression, ours)
	}
	for name, value := range cConstants {
		check("WGPU"+name, value)
	}
	for name, goType := range cStructs {
		check(fmt.Sprintf("sizeof(WGPU%s)", name), uint64(goType.Size()))
		for field := range goType.Fields() {
			member := strings.ToLower(field.Name[:1]) + field.Name[1:]
			switch member {
			case "_":
				continue
			case "kind":
				member = "type"
			}
			check(fmt.Sprintf("offsetof(WGPU%s, %s)", name, member), uint64(field.Offset))
			check(fmt.Sprintf("sizeof(((WGPU%s *)0)->%s)", name, member), uint64(field.Type.Size()))
		}
	}
	source := `#include <stdio.h>
#include "wgpu.h"
#define CHECK(e, ours) if ((e) == ours) n++; else printf("%s is %llu in C, %llu in Go\n", #e, (unsigned long long)(e), ours)
int main(void) {
	int n = 0;
` + body.String() + `printf("%d match", n); }`

	program := filepath.Join(t.TempDir(), "abi.exe")
	compile := exec.Command("cc", "-I", include, "-o", program, "-x", "c", "-")
	compile.Stdin = strings.NewReader(source)
	if output, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	output, err := exec.Command(program).CombinedOutput()
	if err != nil || string(output) != fmt.Sprintf("%d match", checks) {
		t.Errorf("of %d checks (error %v):\n%s", checks, err, output)
	}
}
