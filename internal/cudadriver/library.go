// Package cudadriver binds the CUDA driver and NVRTC through purego.
//
// It adds no safety. Calls that act on a context need one on their thread: see [Driver.Enter].
package cudadriver

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/tarn/tarn/internal/clib"
)

// MinVersion is CUDA 12.4, the first whose driver lists a kernel's parameters.
const MinVersion Version = 12040

// ErrOld means that the driver is older than [MinVersion].
var ErrOld = errors.New("the CUDA driver is too old")

// Version is a CUDA release, as 1000 times the major number plus 10 times the minor.
type Version int32

func (v Version) String() string { return fmt.Sprintf("%d.%d", v/1000, v%1000/10) }

// Driver is a loaded libcuda. It is never unloaded, since it leaves threads behind. Any goroutine may use it.
type Driver struct {
	Version Version
	fn      driverFunctions
}

// driverFunctions holds the address of the C function "cu" + name + the tag's suffix for each field.
type driverFunctions struct {
	Init, GetErrorName, GetErrorString                             uintptr
	DeviceGetCount, DeviceGet, DeviceGetName, DeviceGetAttribute   uintptr
	DevicePrimaryCtxRetain, CtxGetStreamPriorityRange              uintptr
	DeviceGetUuid, DeviceTotalMem, DevicePrimaryCtxRelease         uintptr `suffix:"_v2"` //nolint:revive // it is C's name
	CtxPushCurrent, CtxPopCurrent, StreamDestroy, EventDestroy     uintptr `suffix:"_v2"`
	MemGetInfo, GraphAddKernelNode                                 uintptr `suffix:"_v2"`
	StreamCreateWithPriority, StreamWaitEvent, StreamSynchronize   uintptr
	EventCreate, EventRecord, EventQuery, EventSynchronize         uintptr
	EventElapsedTime                                               uintptr
	MemGetAllocationGranularity, MemAddressReserve, MemAddressFree uintptr
	MemCreate, MemRelease, MemMap, MemUnmap, MemSetAccess          uintptr
	MemHostAlloc, MemFreeHost                                      uintptr
	MemcpyAsync, MemsetD8Async, MemsetD32Async                     uintptr
	ModuleLoadDataEx, ModuleUnload, ModuleGetFunction              uintptr
	ModuleGetFunctionCount, ModuleEnumerateFunctions               uintptr
	FuncGetName, FuncGetParamInfo, LaunchKernel                    uintptr
	FuncGetAttribute, FuncSetAttribute                             uintptr
	GraphCreate, GraphAddMemcpyNode, GraphAddMemsetNode            uintptr
	GraphInstantiateWithFlags, GraphDestroy                        uintptr
	GraphLaunch, GraphExecDestroy                                  uintptr
}

// Load loads the driver at path, or by the system's search if path is a bare name.
func Load(path string) (*Driver, error) {
	library, err := open(path)
	if err != nil {
		return nil, err
	}
	getVersion, err := clib.Symbol(library, "cuDriverGetVersion")
	if err != nil {
		return nil, fmt.Errorf("not a CUDA driver: %w", err)
	}
	d := new(Driver)
	if code := call(getVersion, uintptr(unsafe.Pointer(&d.Version))); code != 0 {
		return nil, fmt.Errorf("cuDriverGetVersion gave error %d", code)
	}
	if d.Version < MinVersion {
		return nil, fmt.Errorf("%w: it supports CUDA %v, and %v is needed", ErrOld, d.Version, MinVersion)
	}
	return d, bind(library, "cu", &d.fn)
}

func open(path string) (uintptr, error) {
	if runtime.GOARCH != "amd64" && runtime.GOARCH != "arm64" {
		return 0, fmt.Errorf("no binding for %s processors", runtime.GOARCH)
	}
	return clib.Open(path)
}

// bind fills in a struct of function addresses.
func bind(library uintptr, prefix string, functions any) error {
	for field, value := range reflect.ValueOf(functions).Elem().Fields() {
		address, err := clib.Symbol(library, prefix+field.Name+field.Tag.Get("suffix"))
		if err != nil {
			return fmt.Errorf("the library is incomplete: %w", err)
		}
		value.SetUint(uint64(address))
	}
	return nil
}

// call keeps alive, on the heap, whatever its caller converts to uintptr in the argument list.
//
//go:uintptrescapes
func call(fn uintptr, args ...uintptr) Code {
	result, _, _ := purego.SyscallN(fn, args...)
	return Code(result)
}

func cString(s string) *byte { return &append([]byte(s), 0)[0] }

// goString copies text that ends with a zero.
func goString(text *byte) string {
	n := 0
	for text != nil && *(*byte)(unsafe.Add(unsafe.Pointer(text), n)) != 0 {
		n++
	}
	return string(unsafe.Slice(text, n))
}
