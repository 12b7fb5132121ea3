// Package native binds the compute calls of wgpu-native through purego.
//
// It adds no safety. The library aborts the process on an error in Submit or MappedRange, on a binding or a
// clear of no bytes, and on a handle of 0, so callers must keep all of those from happening.
package native

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"runtime"
	"strings"

	"github.com/tarn/tarn/internal/clib"
)

// Version is the one release whose struct layouts, messages and faults this package was written against.
const Version = "27.0.4.0"

// ErrVersion means that a library is another release of wgpu-native.
var ErrVersion = errors.New("unsupported wgpu-native version")

// Library is a loaded copy of wgpu-native. It is never unloaded, since drivers leave threads behind.
type Library struct {
	// Path is the file that the system loaded.
	Path string
	fn   functions
}

// functions holds the address of the C function "wgpu" + name for each field.
type functions struct {
	CreateInstance            uintptr
	InstanceAddRef            uintptr
	InstanceEnumerateAdapters uintptr
	InstanceProcessEvents     uintptr
	InstanceRelease           uintptr

	AdapterGetInfo         uintptr
	AdapterGetLimits       uintptr
	AdapterHasFeature      uintptr
	AdapterInfoFreeMembers uintptr
	AdapterRelease         uintptr
	AdapterRequestDevice   uintptr

	DeviceAddRef         uintptr
	DeviceDestroy        uintptr
	DeviceGetLimits      uintptr
	DeviceGetQueue       uintptr
	DeviceHasFeature     uintptr
	DevicePopErrorScope  uintptr
	DevicePushErrorScope uintptr
	DeviceRelease        uintptr

	DeviceCreateBindGroup       uintptr
	DeviceCreateBindGroupLayout uintptr
	DeviceCreateBuffer          uintptr
	DeviceCreateCommandEncoder  uintptr
	DeviceCreateComputePipeline uintptr
	DeviceCreatePipelineLayout  uintptr
	DeviceCreateQuerySet        uintptr
	DeviceCreateShaderModule    uintptr

	BufferDestroy             uintptr
	BufferGetConstMappedRange uintptr
	BufferGetMappedRange      uintptr
	BufferMapAsync            uintptr
	BufferRelease             uintptr
	BufferUnmap               uintptr

	BindGroupLayoutRelease uintptr
	BindGroupRelease       uintptr
	ComputePipelineRelease uintptr
	PipelineLayoutRelease  uintptr
	QuerySetRelease        uintptr
	ShaderModuleRelease    uintptr

	CommandBufferRelease             uintptr
	CommandEncoderBeginComputePass   uintptr
	CommandEncoderClearBuffer        uintptr
	CommandEncoderCopyBufferToBuffer uintptr
	CommandEncoderFinish             uintptr
	CommandEncoderRelease            uintptr
	CommandEncoderResolveQuerySet    uintptr

	ComputePassEncoderDispatchWorkgroups         uintptr
	ComputePassEncoderDispatchWorkgroupsIndirect uintptr
	ComputePassEncoderEnd                        uintptr
	ComputePassEncoderRelease                    uintptr
	ComputePassEncoderSetBindGroup               uintptr
	ComputePassEncoderSetPipeline                uintptr

	QueueAddRef              uintptr
	QueueGetTimestampPeriod  uintptr
	QueueOnSubmittedWorkDone uintptr
	QueueRelease             uintptr
	QueueSubmit              uintptr
	QueueWriteBuffer         uintptr
}

// Load loads the library at path, or by the system's search if path is a bare name.
func Load(path string) (*Library, error) {
	if runtime.GOARCH != "amd64" && runtime.GOARCH != "arm64" {
		return nil, fmt.Errorf("no binding for %s processors", runtime.GOARCH)
	}
	handle, err := openLibrary(path)
	if err != nil {
		return nil, err
	}
	getVersion, err := clib.Symbol(handle, "wgpuGetVersion")
	if err != nil {
		return nil, fmt.Errorf("not wgpu-native: %w", err)
	}
	if err := checkVersion(uint32(new(caller).call(getVersion))); err != nil {
		return nil, err
	}
	lib := &Library{Path: loadedPath(handle, getVersion, path)}
	for field, value := range reflect.ValueOf(&lib.fn).Elem().Fields() {
		address, err := clib.Symbol(handle, "wgpu"+field.Name)
		if err != nil {
			return nil, fmt.Errorf("incomplete wgpu-native: %w", err)
		}
		value.SetUint(uint64(address))
	}
	return lib, nil
}

// checkVersion takes the user's word for a library that was built from source, and so reports 0. It cannot assume the
// release, since the structs of another would corrupt memory.
func checkVersion(v uint32) error {
	found := fmt.Sprintf("%d.%d.%d.%d", v>>24, v>>16&0xFF, v>>8&0xFF, v&0xFF)
	switch {
	case v == 0 && strings.TrimPrefix(os.Getenv("TARN_WGPU_VERSION"), "v") != Version:
		return fmt.Errorf("%w: found %s, as in a build from source; if that source was release %s, set TARN_WGPU_VERSION=%[3]s",
			ErrVersion, found, Version)
	case v != 0 && found != Version:
		return fmt.Errorf("%w: found %s, need %s", ErrVersion, found, Version)
	}
	return nil
}
