package native

import "errors"

// Instance is a WGPUInstance. One goroutine uses it at a time.
type Instance struct {
	caller
	fn     *functions
	Handle uintptr
}

// NewInstance starts Vulkan, Metal and Direct3D 12. OpenGL is left out: it is slow, and noisy without a display.
// A memoryPercent of 0 sets no budget.
func (l *Library) NewInstance(memoryPercent uint8, flags InstanceFlags) (*Instance, error) {
	in := &Instance{fn: &l.fn}
	extras := instanceExtras{chain: chainedStruct{sType: sTypeInstanceExtras}, backends: backendsPrimary, flags: flags}
	if memoryPercent > 0 {
		extras.budgetForDeviceCreation = put(&in.caller, memoryPercent)
	}
	in.Handle = in.call(l.fn.CreateInstance, put(&in.caller, instanceDescriptor{nextInChain: put(&in.caller, extras)}))
	if in.Handle == 0 {
		return nil, errors.New("wgpu-native made no instance")
	}
	return in, nil
}

// ShareInstance takes a reference to another owner's instance.
func (l *Library) ShareInstance(handle uintptr) *Instance {
	in := &Instance{fn: &l.fn, Handle: handle}
	in.call(l.fn.InstanceAddRef, handle)
	return in
}

// Release drops the reference to the instance. Its devices hold their own.
func (in *Instance) Release() { in.call(in.fn.InstanceRelease, in.Handle) }

// Adapters lists the adapters, each of which the caller must release.
func (in *Instance) Adapters() []Adapter {
	n := int(in.call(in.fn.InstanceEnumerateAdapters, in.Handle, 0, 0))
	// The second call takes no capacity, so leave room for adapters plugged in since the first.
	room := reserve[Adapter](&in.caller, n+64)
	n = int(in.call(in.fn.InstanceEnumerateAdapters, in.Handle, 0, address(room)))
	return append([]Adapter(nil), room[:n]...)
}

// ReleaseAdapter drops a reference to a.
func (in *Instance) ReleaseAdapter(a Adapter) { in.call(in.fn.AdapterRelease, uintptr(a)) }

// Describe says what a is.
func (in *Instance) Describe(a Adapter) (name string, api API, kind AdapterType) {
	room := reserve[adapterInfo](&in.caller, 1)
	in.call(in.fn.AdapterGetInfo, uintptr(a), address(room))
	info := room[0]
	name = info.device.String()
	callWithStruct(&in.caller, in.fn.AdapterInfoFreeMembers, info)
	return name, info.backendType, info.adapterType
}

// Limits returns the best limits that a offers.
func (in *Instance) Limits(a Adapter) Limits {
	room := reserve[Limits](&in.caller, 1)
	in.call(in.fn.AdapterGetLimits, uintptr(a), address(room))
	return room[0]
}

// HasFeature says whether a offers f.
func (in *Instance) HasFeature(a Adapter, f Feature) bool {
	return uint32(in.call(in.fn.AdapterHasFeature, uintptr(a), uintptr(f))) != 0
}

// NewDevice opens a with its best limits.
func (in *Instance) NewDevice(a Adapter, features []Feature) (*Device, error) {
	limits := in.Limits(a)
	d := in.newDevice()
	c := &d.caller
	descriptor := put(c, deviceDescriptor{
		requiredFeatureCount:        uintptr(len(features)),
		requiredFeatures:            putSlice(c, features),
		requiredLimits:              put(c, limits),
		deviceLostCallbackInfo:      d.callbackInfo(d.callbacks.lost, 0),
		uncapturedErrorCallbackInfo: uncapturedErrorCallbackInfo{callback: d.callbacks.uncaptured, userdata1: d.id},
	})
	callWithStruct(c, d.fn.AdapterRequestDevice, d.callbackInfo(d.callbacks.device, 0), uintptr(a), descriptor)
	if d.inbox.device == 0 {
		removeInbox(d.id)
		return nil, d.inbox.err
	}
	d.Handle = d.inbox.device
	d.Queue = d.call(d.fn.DeviceGetQueue, d.Handle)
	d.call(d.fn.InstanceAddRef, d.instance)
	return d, nil
}

// ShareDevice takes references to another owner's device and queue, which belong to this instance.
func (in *Instance) ShareDevice(device, queue uintptr) *Device {
	d := in.newDevice()
	d.Handle, d.Queue, d.Shared = device, queue, true
	d.call(d.fn.InstanceAddRef, d.instance)
	d.call(d.fn.DeviceAddRef, device)
	d.call(d.fn.QueueAddRef, queue)
	return d
}

func (in *Instance) newDevice() *Device {
	d := &Device{common: &common{fn: in.fn, callbacks: callbacks(), instance: in.Handle}}
	d.id, d.uncaptured = addInbox(&d.inbox), &d.inbox.uncaptured
	return d
}
