package native

// SetPrivate says that nobody else has the device's handle, and so nobody else can open an error scope. Every error
// then reaches our own handler, which is many times cheaper than a scope. Lost needs a live buffer for that, which it
// leaves unchanged. A buffer of 0 ends the privacy. Any goroutine may call it.
func (d *Device) SetPrivate(probe Buffer) { d.probe.Store(uintptr(probe)) }

// Private reports whether the device is private. Any goroutine may call it.
func (d *Device) Private() bool { return d.probe.Load() != 0 }

// try is a Try that has yet to meet its Catch.
type try struct {
	scoped bool
	outer  *Error // what the enclosing one had caught, without a scope
}

// Try starts catching errors. Unless the device is private, they may come from any thread that uses it.
func (d *Device) Try() {
	scoped := !d.Private()
	d.tries = append(d.tries, try{scoped, d.uncaptured.Swap(nil)})
	if scoped {
		d.call(d.fn.DevicePushErrorScope, d.Handle, filterOutOfMemory)
		d.call(d.fn.DevicePushErrorScope, d.Handle, filterValidation)
	}
}

// Catch ends the last Try and returns its first error, which is an [*Error].
func (d *Device) Catch() error {
	if err := d.catch(); err != nil {
		return err
	}
	return nil
}

func (d *Device) catch() *Error {
	last := d.tries[len(d.tries)-1]
	d.tries = d.tries[:len(d.tries)-1]
	uncaptured := d.uncaptured.Swap(last.outer)
	if !last.scoped {
		return uncaptured
	}
	d.inbox.err = uncaptured
	for range 2 {
		callWithStruct(&d.caller, d.fn.DevicePopErrorScope, d.callbackInfo(d.callbacks.scope, 0), d.Handle)
	}
	return d.inbox.err
}

// Lost asks the library whether the device is lost. It must be asked: the callback comes only from the few calls
// that fail with nothing but the loss, and never when the loss happens.
func (d *Device) Lost() bool {
	switch probe := d.probe.Load(); {
	case d.inbox.lost.Load():
	case probe != 0:
		d.call(d.fn.QueueWriteBuffer, d.Queue, probe, 0, 0, 0) // of no bytes; our handler hears of the loss
	case d.Shared:
		// The callback is the owner's, and may abort. This call reports the loss as failed validation instead.
		d.Try()
		d.ReleaseGroupLayout(d.NewGroupLayout(nil))
		if err := d.catch(); err != nil && err.lost() {
			d.inbox.lost.Store(true)
		}
	default:
		d.ReleaseEncoder(d.NewEncoder())
	}
	return d.inbox.lost.Load()
}
