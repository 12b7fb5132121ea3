package native

import (
	"runtime"
	"sync/atomic"
)

// Concurrently calls work with a second Device for the same WGPUDevice, which it may use while other goroutines use
// theirs. Any goroutine may call it. The device must stay private until it returns, since an open error scope would
// catch the errors of every thread.
//
// The library calls the error handler on the thread of the call that failed, before that call returns. So work is
// locked to its thread, and the handler tells its errors from all others by the thread that it finds itself on.
func (d *Device) Concurrently(work func(*Device)) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	own := &Device{common: d.common, uncaptured: new(errorSlot)}
	thread := currentThread()
	d.inbox.setErrorSlot(thread, own.uncaptured)
	defer d.inbox.removeErrorSlot(thread)
	work(own)
}

// errorSlot holds the first error that no scope has caught since it was cleared.
type errorSlot = atomic.Pointer[Error]

// threadID tells a thread from all others that are alive.
type threadID uintptr

func (in *inbox) setErrorSlot(thread threadID, slot *errorSlot) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.errorSlots == nil {
		in.errorSlots = map[threadID]*errorSlot{}
	}
	in.errorSlots[thread] = slot
}

func (in *inbox) removeErrorSlot(thread threadID) {
	in.mu.Lock()
	defer in.mu.Unlock()
	delete(in.errorSlots, thread)
}

// errorSlotOf returns the slot for the errors of a thread's calls.
func (in *inbox) errorSlotOf(thread threadID) *errorSlot {
	in.mu.Lock()
	defer in.mu.Unlock()
	if slot := in.errorSlots[thread]; slot != nil {
		return slot
	}
	return &in.uncaptured
}
