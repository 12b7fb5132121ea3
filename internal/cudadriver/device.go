package cudadriver

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"sync"
	"unsafe"

	"github.com/tarn/tarn/internal/clib"
)

type (
	// Device is a CUdevice.
	Device int32
	// Context is a CUcontext.
	Context uintptr
)

const (
	attributeComputeMajor  = 75
	attributeComputeMinor  = 76
	attributeVirtualMemory = 102
)

// Properties describe a device.
type Properties struct {
	Device Device
	// UUID is written as nvidia-smi writes it.
	Name, UUID string
	Memory     int64
	// Architecture is 10 times the major compute capability plus the minor.
	Architecture  int
	VirtualMemory bool
}

// askForQueues raises the number of hardware queues from 8 to the most, unless the user has chosen. Streams that share
// a queue wait for each other's chains of work. The driver reads the variable only when it first starts.
var askForQueues = sync.OnceFunc(func() {
	const name = "CUDA_DEVICE_MAX_CONNECTIONS"
	if _, set := os.LookupEnv(name); !set {
		clib.AddToEnvironment(name + "=32")
	}
})

// Devices starts the driver, and lists the devices that it shows to this process.
func (d *Driver) Devices() ([]Properties, error) {
	askForQueues()
	if err := d.check("cuInit", call(d.fn.Init, 0)); err != nil {
		return nil, err
	}
	var count int32
	err := d.check("cuDeviceGetCount", call(d.fn.DeviceGetCount, uintptr(unsafe.Pointer(&count))))
	all := make([]Properties, count)
	for i := range all {
		err = cmp.Or(err, d.describe(i, &all[i]))
	}
	return all, err
}

func (d *Driver) describe(index int, p *Properties) error {
	err := d.check("cuDeviceGet", call(d.fn.DeviceGet, uintptr(unsafe.Pointer(&p.Device)), uintptr(index)))
	device := uintptr(p.Device)
	attribute := func(which uintptr) int {
		var value int32
		code := call(d.fn.DeviceGetAttribute, uintptr(unsafe.Pointer(&value)), which, device)
		err = cmp.Or(err, d.check("cuDeviceGetAttribute", code))
		return int(value)
	}
	p.Architecture = 10*attribute(attributeComputeMajor) + attribute(attributeComputeMinor)
	p.VirtualMemory = attribute(attributeVirtualMemory) != 0
	var name [256]byte
	var id [16]byte
	err = cmp.Or(err,
		d.check("cuDeviceGetName", call(d.fn.DeviceGetName, uintptr(unsafe.Pointer(&name)), uintptr(len(name)-1), device)),
		d.check("cuDeviceGetUuid", call(d.fn.DeviceGetUuid, uintptr(unsafe.Pointer(&id)), device)),
		d.check("cuDeviceTotalMem", call(d.fn.DeviceTotalMem, uintptr(unsafe.Pointer(&p.Memory)), device)))
	p.Name, p.UUID = goString(&name[0]), fmt.Sprintf("GPU-%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	return err
}

// Retain returns the device's primary context, which is the one that CUDA's own libraries use.
func (d *Driver) Retain(device Device) (c Context, err error) {
	err = d.check("cuDevicePrimaryCtxRetain", call(d.fn.DevicePrimaryCtxRetain, uintptr(unsafe.Pointer(&c)), uintptr(device)))
	return c, err
}

// Release undoes Retain.
func (d *Driver) Release(device Device) error {
	return d.check("cuDevicePrimaryCtxRelease", call(d.fn.DevicePrimaryCtxRelease, uintptr(device)))
}

// Enter locks the goroutine to its thread and makes c current there. Unless it fails, call [Driver.Leave].
func (d *Driver) Enter(c Context) error {
	runtime.LockOSThread()
	err := d.check("cuCtxPushCurrent", call(d.fn.CtxPushCurrent, uintptr(c)))
	if err != nil {
		runtime.UnlockOSThread()
	}
	return err
}

// Leave gives the thread back the context that it had, which other CUDA code in the process may rely on.
func (d *Driver) Leave() {
	call(d.fn.CtxPopCurrent, 0)
	runtime.UnlockOSThread()
}
