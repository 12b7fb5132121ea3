package cudadriver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unsafe"
)

var constants = map[string]int{
	"CUDA_ERROR_INVALID_VALUE": int(InvalidValue), "CUDA_ERROR_OUT_OF_MEMORY": int(OutOfMemory),
	"CUDA_ERROR_STUB_LIBRARY": int(StubLibrary), "CUDA_ERROR_NO_DEVICE": int(NoDevice),
	"CUDA_ERROR_NO_BINARY_FOR_GPU": int(NoBinaryForGPU), "CUDA_ERROR_NOT_READY": int(NotReady),

	"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR":            attributeComputeMajor,
	"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR":            attributeComputeMinor,
	"CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED": attributeVirtualMemory,
	"CU_MEM_ALLOCATION_TYPE_PINNED":                           allocationPinned,
	"CU_MEM_LOCATION_TYPE_DEVICE":                             locationDevice,
	"CU_MEM_ACCESS_FLAGS_PROT_READWRITE":                      accessReadWrite,
	"CU_MEM_ALLOC_GRANULARITY_MINIMUM":                        granularityMinimum,
	"CU_MEMORYTYPE_UNIFIED":                                   memoryUnified,
	"CU_JIT_ERROR_LOG_BUFFER":                                 jitErrorLog,
	"CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES":                      jitErrorLogSize,
	"CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK":                 functionMaxThreads,
	"CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES":         functionMaxDynamicShared,
	"CU_STREAM_NON_BLOCKING":                                  streamNonBlocking,
	"CU_EVENT_BLOCKING_SYNC":                                  eventBlockingSync,
	"CU_EVENT_DISABLE_TIMING":                                 eventDisableTiming,

	"sizeof(CUdevice)": int(unsafe.Sizeof(Device(0))), "sizeof(CUresult)": int(unsafe.Sizeof(Code(0))),
	"sizeof(CUdeviceptr)": int(unsafe.Sizeof(Address(0))),
}

// structs has C's name for each field that the binding uses, in order. An array is named by its first element.
var structs = map[string]struct {
	ours    any
	members string
}{
	"CUmemAllocationProp":     {allocationProperties{}, "type location.type location.id"},
	"CUmemAccessDesc":         {accessDescription{}, "location.type location.id flags"},
	"CUDA_KERNEL_NODE_PARAMS": {kernelNode{}, "func gridDimX blockDimX sharedMemBytes kernelParams"},
	"CUDA_MEMSET_NODE_PARAMS": {setNode{}, "dst value elementSize width height"},
	"CUDA_MEMCPY3D":           {copyNode{}, "srcMemoryType srcDevice dstMemoryType dstDevice WidthInBytes Height Depth"},
}

// usedFields lists the named fields of a struct and of those in it, with offsets from its start.
func usedFields(t reflect.Type, base uintptr) (fields []reflect.StructField) {
	for field := range t.Fields() {
		field.Offset += base
		switch {
		case field.Name == "_":
			continue
		case field.Type.Kind() == reflect.Struct:
			fields = append(fields, usedFields(field.Type, field.Offset)...)
			continue
		case field.Type.Kind() == reflect.Array:
			field.Type = field.Type.Elem()
		}
		fields = append(fields, field)
	}
	return fields
}

func TestConstantsStructsAndFunctionsMatchTheHeader(t *testing.T) {
	include := os.Getenv("TARN_CUDA_INCLUDE")
	if _, err := os.Stat(filepath.Join(include, "cuda.h")); err != nil && os.Getenv("TARN_REQUIRE_CUDA_TOOLS") != "1" {
		t.Skip("set TARN_CUDA_INCLUDE to the folder of cuda.h")
	}
	source := []string{"#include <stddef.h>", "#include <cuda.h>", "#define TEXT(name) #name", "#define SYMBOL(name) TEXT(name)"}
	assert := func(format string, args ...any) {
		source = append(source, fmt.Sprintf("_Static_assert(%s, %[1]q);", fmt.Sprintf(format, args...)))
	}
	for name, value := range constants {
		assert("%s == %d", name, value)
	}
	for code, name := range fatalCodes {
		assert("CUDA_ERROR_%s == %d", name, code)
	}
	for name, s := range structs {
		assert("sizeof(%s) == %d", name, reflect.TypeOf(s.ours).Size())
		members := strings.Fields(s.members)
		for i, field := range usedFields(reflect.TypeOf(s.ours), 0) {
			assert("offsetof(%s, %s) == %d", name, members[i], field.Offset)
			assert("sizeof(((%s *)0)->%s) == %d", name, members[i], field.Type.Size())
		}
	}
	// The header renames a function whose parameters have changed, and the old symbol would still load.
	for field := range reflect.TypeFor[driverFunctions]().Fields() {
		symbol := "cu" + field.Name + field.Tag.Get("suffix")
		assert("sizeof(&%s) && sizeof(SYMBOL(cu%s)) <= sizeof(%[1]q)", symbol, field.Name)
	}
	compile := exec.CommandContext(t.Context(), "cc", "-fsyntax-only", "-I", include, "-x", "c", "-")
	compile.Stdin = strings.NewReader(strings.Join(source, "\n"))
	if output, err := compile.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
