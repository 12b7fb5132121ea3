package cudadriver

import (
	"fmt"
	"runtime"
	"strings"
	"unsafe"
)

type (
	// Module is a CUmodule.
	Module uintptr
	// Function is a CUfunction.
	Function uintptr
)

const (
	jitErrorLog     = 5
	jitErrorLogSize = 6

	functionMaxThreads       = 0
	functionMaxDynamicShared = 8
)

// LoadModule loads PTX or a cubin, and waits for every running kernel. Its error ends with the compiler's log.
func (d *Driver) LoadModule(image string) (Module, error) {
	var m Module
	log := make([]byte, 16<<10)
	var pinner runtime.Pinner
	pinner.Pin(&log[0])
	defer pinner.Unpin()
	options := [...]int32{jitErrorLog, jitErrorLogSize}
	values := [...]uintptr{uintptr(unsafe.Pointer(&log[0])), uintptr(len(log) - 1)}
	code := call(d.fn.ModuleLoadDataEx, uintptr(unsafe.Pointer(&m)), uintptr(unsafe.Pointer(cString(image))),
		uintptr(len(options)), uintptr(unsafe.Pointer(&options)), uintptr(unsafe.Pointer(&values)))
	err := d.check("cuModuleLoadDataEx", code)
	if err != nil && log[0] != 0 {
		err = fmt.Errorf("%w\n%s", err, strings.TrimSpace(goString(&log[0])))
	}
	return m, err
}

// UnloadModule may wait for every running kernel.
func (d *Driver) UnloadModule(m Module) error {
	return d.check("cuModuleUnload", call(d.fn.ModuleUnload, uintptr(m)))
}

// FunctionNames lists a module's kernels.
func (d *Driver) FunctionNames(m Module) ([]string, error) {
	var count uint32
	code := call(d.fn.ModuleGetFunctionCount, uintptr(unsafe.Pointer(&count)), uintptr(m))
	if code != 0 || count == 0 {
		return nil, d.check("cuModuleGetFunctionCount", code)
	}
	functions := make([]Function, count)
	code = call(d.fn.ModuleEnumerateFunctions, uintptr(unsafe.Pointer(&functions[0])), uintptr(count), uintptr(m))
	if code != 0 {
		return nil, d.check("cuModuleEnumerateFunctions", code)
	}
	var names []string
	for _, f := range functions {
		var name *byte
		if code := call(d.fn.FuncGetName, uintptr(unsafe.Pointer(&name)), uintptr(f)); code != 0 {
			return nil, d.check("cuFuncGetName", code)
		}
		names = append(names, goString(name))
	}
	return names, nil
}

// Function returns a kernel, and loads it now. Otherwise its first launch would, and would wait for other kernels.
func (d *Driver) Function(m Module, name string) (f Function, err error) {
	code := call(d.fn.ModuleGetFunction, uintptr(unsafe.Pointer(&f)), uintptr(m), uintptr(unsafe.Pointer(cString(name))))
	return f, d.check("cuModuleGetFunction", code)
}

// ParamSizes returns the size of each of a kernel's parameters.
func (d *Driver) ParamSizes(f Function) (sizes []int64, err error) {
	for {
		var offset, size int64
		code := call(d.fn.FuncGetParamInfo, uintptr(f), uintptr(len(sizes)), uintptr(unsafe.Pointer(&offset)), uintptr(unsafe.Pointer(&size)))
		if code == InvalidValue { // This is how the driver says that there are no more.
			return sizes, nil
		}
		if code != 0 {
			return nil, d.check("cuFuncGetParamInfo", code)
		}
		sizes = append(sizes, size)
	}
}

// MaxThreads returns the size of the largest block that can run a kernel.
func (d *Driver) MaxThreads(f Function) (n int32, err error) {
	code := call(d.fn.FuncGetAttribute, uintptr(unsafe.Pointer(&n)), functionMaxThreads, uintptr(f))
	return n, d.check("cuFuncGetAttribute", code)
}

// AllowSharedMemory lets a kernel be launched with so much dynamic shared memory.
func (d *Driver) AllowSharedMemory(f Function, size int32) error {
	return d.check("cuFuncSetAttribute", call(d.fn.FuncSetAttribute, uintptr(f), functionMaxDynamicShared, uintptr(size)))
}
