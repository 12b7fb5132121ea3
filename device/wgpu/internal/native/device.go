package native

import "sync/atomic"

// Device is a WGPUDevice with its queue. One goroutine uses it at a time, unless a method says otherwise, but any may
// read the exported fields.
type Device struct {
	*common
	caller
	tries []try
	// uncaptured is where the error handler puts the errors of this Device's calls.
	uncaptured *errorSlot
}

// common is what a Device has in common with those that Concurrently derives from it.
type common struct {
	Handle, Queue uintptr
	// Shared means that another owner made the device, so its handlers get the errors outside our scopes.
	Shared bool
	// Buffers, Groups and Pipelines count the objects made here and not yet released.
	Buffers, Groups, Pipelines atomic.Int64

	fn        *functions
	callbacks *callbackSet
	instance  uintptr
	id        uintptr
	inbox     inbox
	// probe is a Buffer while the device is private, and otherwise 0.
	probe atomic.Uintptr
}

func (d *Device) callbackInfo(callback, token uintptr) callbackInfo {
	return callbackInfo{mode: allowSpontaneous, callback: callback, userdata1: d.id, userdata2: token}
}

// Release drops the references to the device and its queue.
//
// Dropping the last reference waits for the device, and aborts if the driver has lost it. So a lost device is left
// behind, without the objects that the caller has released.
func (d *Device) Release() {
	d.Poll()
	if !d.Lost() {
		d.call(d.fn.QueueRelease, d.Queue)
		d.call(d.fn.DeviceRelease, d.Handle)
	}
	d.call(d.fn.InstanceRelease, d.instance)
	removeInbox(d.id)
}

// Destroy loses the device on purpose.
func (d *Device) Destroy() { d.call(d.fn.DeviceDestroy, d.Handle) }

// Limits returns the limits that the device was opened with.
func (d *Device) Limits() Limits {
	room := reserve[Limits](&d.caller, 1)
	d.call(d.fn.DeviceGetLimits, d.Handle, address(room))
	return room[0]
}

// HasFeature says whether the device was opened with f.
func (d *Device) HasFeature(f Feature) bool {
	return uint32(d.call(d.fn.DeviceHasFeature, d.Handle, uintptr(f))) != 0
}

// Poll runs the callbacks of finished work, without waiting. It goes through the instance because that call
// survives a driver's loss of the device, where wgpuDevicePoll aborts.
func (d *Device) Poll() { d.call(d.fn.InstanceProcessEvents, d.instance) }

// Submit queues and releases commands.
func (d *Device) Submit(commands Commands) {
	d.call(d.fn.QueueSubmit, d.Queue, 1, put(&d.caller, commands))
	d.ReleaseCommands(commands)
}

// Signal makes Done reach token once all the work now in the queue has finished.
func (d *Device) Signal(token uint64) {
	callWithStruct(&d.caller, d.fn.QueueOnSubmittedWorkDone, d.callbackInfo(d.callbacks.done, uintptr(token)), d.Queue)
}

// SignalByMap is Signal just after a StartMap of a buffer that the last submit names. The answer then serves for both,
// which spares a callback. Canceling the request cancels the signal.
func (d *Device) SignalByMap(b Buffer, token uint64) {
	if !d.inbox.attach(b, token) {
		d.Signal(token)
	}
}

// Done returns the highest token that a poll has found finished.
func (d *Device) Done() uint64 { return d.inbox.done.Load() }
