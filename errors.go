package tarn

import (
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/errorgraph"
	"github.com/tarn/tarn/internal/core"
)

// Test for these with [errors.Is]. After any but ErrDeviceLost and ErrInternal, the service goes on.
var (
	// ErrInvalid means that an argument makes no sense: a negative size, the zero Buffer, a wrong argument count.
	ErrInvalid = core.ErrInvalid
	// ErrRange means that a view or a transfer does not fit its buffer, or a buffer is too small for its use.
	ErrRange = core.ErrRange
	// ErrLimit means that a grid, a binding, a name or a count is past a limit of the device or of tarn.
	ErrLimit = core.ErrLimit
	// ErrReleased means that a buffer, kernel, graph or pin was used or released after its release.
	ErrReleased = core.ErrReleased
	// ErrForeign means that a buffer, kernel or graph belongs to another service.
	ErrForeign = core.ErrForeign
	// ErrClosed means that the stream, its account or the service has been closed.
	ErrClosed = core.ErrClosed

	// ErrTooBig means that no buffer of that size can ever exist on this device or in this layout.
	ErrTooBig = core.ErrTooBig
	// ErrOutOfMemory means that the budget, the device or an account has no room now. See [OutOfMemoryError],
	// [AccountFullError] and [PoolFullError].
	ErrOutOfMemory = device.ErrOutOfMemory
	// ErrNoRoom means that [Stream.TryAlloc] would have needed a new page.
	ErrNoRoom = core.ErrNoRoom
	// ErrBusy means that a stream has too many unanswered messages, or that [Stream.TryAlloc] would have had to wait.
	ErrBusy = core.ErrBusy

	// ErrCompile means that a kernel's source was refused.
	ErrCompile = device.ErrCompile
	// ErrUnsupported means that the device can never do what was asked.
	ErrUnsupported = device.ErrUnsupported
	// ErrCapture means that a call came out of order in a capture, or that a recording failed.
	ErrCapture = core.ErrCapture
	// ErrPlan means that a plan is damaged, or was made for other limits.
	ErrPlan = core.ErrPlan

	// ErrDeviceLost means that the device is gone. Every waiting and later call gets it, except releases and Close.
	ErrDeviceLost = device.ErrLost
	// ErrInternal means that tarn or its backend broke an invariant. The service then stops as for a lost device.
	ErrInternal = core.ErrInternal
)

// TaintError answers a read of bytes that a failure left unwritten. Its Failures give each root cause, and the chain
// of operations by which it spread. Get it with [errors.As]; [errors.Is] sees through it to the causes.
type TaintError = errorgraph.Error
