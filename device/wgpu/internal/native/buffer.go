package native

import (
	"runtime"
	"unsafe"
)

// NewBuffer makes a buffer, which must be released even if that failed.
func (d *Device) NewBuffer(usage Usage, size int64, mapped bool) Buffer {
	d.Buffers.Add(1)
	descriptor := bufferDescriptor{usage: usage, size: uint64(size), mappedAtCreation: cBool(mapped)}
	return Buffer(d.call(d.fn.DeviceCreateBuffer, d.Handle, put(&d.caller, descriptor)))
}

// DestroyBuffer frees b's memory once submitted work is done with it. Submitting more work on b aborts.
func (d *Device) DestroyBuffer(b Buffer) { d.call(d.fn.BufferDestroy, uintptr(b)) }

// ReleaseBuffer drops the reference to b. Bind groups and recorded commands hold their own.
func (d *Device) ReleaseBuffer(b Buffer) {
	d.Buffers.Add(-1)
	d.call(d.fn.BufferRelease, uintptr(b))
}

// StartMap asks for the first size bytes of b, whose usage is given, to be mapped once submitted work is done with it.
func (d *Device) StartMap(b Buffer, usage Usage, size int64) {
	mode := uintptr(mapModeRead)
	if usage&MapWrite != 0 {
		mode = mapModeWrite
	}
	d.inbox.askMap(b)
	callWithStruct(&d.caller, d.fn.BufferMapAsync, d.callbackInfo(d.callbacks.mapped, uintptr(b)), uintptr(b), mode, 0, uintptr(size))
}

// Mapped takes the answer to StartMap, if a poll has brought it.
func (d *Device) Mapped(b Buffer) (answered bool, err error) { return d.inbox.takeMap(b, false) }

// CancelMap undoes StartMap, whether or not it has its answer.
func (d *Device) CancelMap(b Buffer) {
	_, _ = d.inbox.takeMap(b, true) // the answer no longer matters
	d.Unmap(b)
}

// FinishMap polls until StartMap has its answer or the device is lost. For an idle buffer one poll is enough, unless
// another thread's poll is delivering the answer.
func (d *Device) FinishMap(b Buffer) error {
	for polls := 0; ; polls++ {
		if answered, err := d.Mapped(b); answered {
			return err
		}
		if d.Lost() {
			return &Error{Message: "device lost while mapping"}
		}
		if polls > 0 {
			runtime.Gosched()
		}
		d.Poll()
	}
}

// MappedRange returns the first size bytes of b, which is mapped.
func (d *Device) MappedRange(b Buffer, usage Usage, size int64) []byte {
	get := d.fn.BufferGetConstMappedRange
	if usage&MapWrite != 0 {
		get = d.fn.BufferGetMappedRange
	}
	return unsafe.Slice(foreign[byte](d.call(get, uintptr(b), 0, uintptr(size))), size)
}

// Unmap gives b back to the device.
func (d *Device) Unmap(b Buffer) { d.call(d.fn.BufferUnmap, uintptr(b)) }

// Write stores data, a positive multiple of 4 bytes, in b at the start of the next Submit, ahead of all its commands.
func (d *Device) Write(b Buffer, offset int64, data []byte) {
	d.pinner.Pin(&data[0])
	defer d.pinner.Unpin()
	d.call(d.fn.QueueWriteBuffer, d.Queue, uintptr(b), uintptr(offset), address(data), uintptr(len(data)))
}
