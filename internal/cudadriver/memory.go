package cudadriver

import (
	"errors"
	"unsafe"
)

// Address is a CUdeviceptr. Addressing is unified, so host memory has one too.
type Address uintptr

// Add returns the address so many bytes on.
func (a Address) Add(bytes int64) Address { return a + Address(bytes) }

// Bytes returns the pinned host memory at a.
func (a Address) Bytes(size int64) []byte { return unsafe.Slice(*(**byte)(unsafe.Pointer(&a)), size) }

const (
	allocationPinned   = 1
	locationDevice     = 1
	accessReadWrite    = 3
	granularityMinimum = 0
)

type location struct {
	kind int32
	id   Device
}

// allocationProperties is CUmemAllocationProp.
type allocationProperties struct {
	kind     int32
	_        int32
	location location
	_        [2]uint64
}

// accessDescription is CUmemAccessDesc.
type accessDescription struct {
	location location
	flags    int32
}

func propertiesOn(device Device) *allocationProperties {
	return &allocationProperties{kind: allocationPinned, location: location{locationDevice, device}}
}

// Granule returns the multiple in which the device's memory is mapped.
func (d *Driver) Granule(device Device) (size int64, err error) {
	code := call(d.fn.MemGetAllocationGranularity, uintptr(unsafe.Pointer(&size)), uintptr(unsafe.Pointer(propertiesOn(device))), granularityMinimum)
	return size, d.check("cuMemGetAllocationGranularity", code)
}

// FreeMemory returns how much of the device's memory no process holds.
func (d *Driver) FreeMemory() (free int64, err error) {
	var total int64
	code := call(d.fn.MemGetInfo, uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
	return free, d.check("cuMemGetInfo", code)
}

// ReserveAddresses returns addresses that have no memory yet. Their number is a multiple of the granule.
func (d *Driver) ReserveAddresses(size int64) (at Address, err error) {
	code := call(d.fn.MemAddressReserve, uintptr(unsafe.Pointer(&at)), uintptr(size), 0, 0, 0)
	return at, d.check("cuMemAddressReserve", code)
}

// FreeAddresses undoes ReserveAddresses, once nothing is mapped there.
func (d *Driver) FreeAddresses(at Address, size int64) error {
	return d.check("cuMemAddressFree", call(d.fn.MemAddressFree, uintptr(at), uintptr(size)))
}

// Map puts new device memory at reserved addresses, in a multiple of the granule. It waits for no kernel.
func (d *Driver) Map(device Device, at Address, size int64) error {
	var handle uint64
	code := call(d.fn.MemCreate, uintptr(unsafe.Pointer(&handle)), uintptr(size), uintptr(unsafe.Pointer(propertiesOn(device))), 0)
	if code != 0 {
		return d.check("cuMemCreate", code)
	}
	// The mapping keeps the memory alive, so nobody needs to keep the handle.
	defer call(d.fn.MemRelease, uintptr(handle))
	if code := call(d.fn.MemMap, uintptr(at), uintptr(size), 0, uintptr(handle), 0); code != 0 {
		return d.check("cuMemMap", code)
	}
	access := accessDescription{location{locationDevice, device}, accessReadWrite}
	if code := call(d.fn.MemSetAccess, uintptr(at), uintptr(size), uintptr(unsafe.Pointer(&access)), 1); code != 0 {
		return errors.Join(d.check("cuMemSetAccess", code), d.Unmap(at, size))
	}
	return nil
}

// Unmap frees the memory of one Map, or of several that adjoin. It waits for no kernel, not even one that uses it.
func (d *Driver) Unmap(at Address, size int64) error {
	return d.check("cuMemUnmap", call(d.fn.MemUnmap, uintptr(at), uintptr(size)))
}

// AllocPinned returns host memory that the device can copy to and from without the CPU.
func (d *Driver) AllocPinned(size int64) (at Address, err error) {
	code := call(d.fn.MemHostAlloc, uintptr(unsafe.Pointer(&at)), uintptr(size), 0)
	return at, d.check("cuMemHostAlloc", code)
}

// FreePinned waits for every running kernel.
func (d *Driver) FreePinned(at Address) error {
	return d.check("cuMemFreeHost", call(d.fn.MemFreeHost, uintptr(at)))
}
