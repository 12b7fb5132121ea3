package native

import (
	"structs"

	"github.com/ebitengine/purego"
)

// QuerySet is a WGPUQuerySet of timestamps.
type QuerySet uintptr

// QueryResolve is the usage of a buffer that [Device.Resolve] writes to.
const QueryResolve Usage = 0x200

const queryTimestamp = 0x2

type querySetDescriptor struct {
	_           structs.HostLayout
	nextInChain uintptr
	label       stringView
	kind, count uint32
}

type computePassTimestampWrites struct {
	_                                              structs.HostLayout
	querySet                                       QuerySet
	beginningOfPassWriteIndex, endOfPassWriteIndex uint32
}

type computePassDescriptor struct {
	_               structs.HostLayout
	nextInChain     uintptr
	label           stringView
	timestampWrites uintptr
}

// NewQuerySet makes room for count timestamps. The set must be released even if that failed.
func (d *Device) NewQuerySet(count int) QuerySet {
	descriptor := querySetDescriptor{kind: queryTimestamp, count: uint32(count)}
	return QuerySet(d.call(d.fn.DeviceCreateQuerySet, d.Handle, put(&d.caller, descriptor)))
}

// ReleaseQuerySet drops the reference to q. Recorded commands hold their own.
func (d *Device) ReleaseQuerySet(q QuerySet) { d.call(d.fn.QuerySetRelease, uintptr(q)) }

// BeginTimedPass is BeginPass for a pass that writes the timestamp first when it begins, and the next when it ends.
func (d *Device) BeginTimedPass(e Encoder, q QuerySet, first int) Pass {
	writes := computePassTimestampWrites{querySet: q, beginningOfPassWriteIndex: uint32(first), endOfPassWriteIndex: uint32(first + 1)}
	descriptor := computePassDescriptor{timestampWrites: put(&d.caller, writes)}
	return Pass(d.call(d.fn.CommandEncoderBeginComputePass, uintptr(e), put(&d.caller, descriptor)))
}

// Resolve records the copying of the first count timestamps to the start of dst, as 8 bytes each. Earlier commands must
// have written them all, or the device may wait for ever.
func (d *Device) Resolve(e Encoder, dst Buffer, q QuerySet, count int) {
	d.call(d.fn.CommandEncoderResolveQuerySet, uintptr(e), uintptr(q), 0, uintptr(count), uintptr(dst), 0)
}

// TimestampPeriod returns the nanoseconds in one unit of a timestamp. WebGPU makes that 1, but wgpu-native passes on the
// driver's ticks.
func (d *Device) TimestampPeriod() float64 {
	// The result comes in a floating-point register, which call does not read.
	var period func(queue uintptr) float32
	purego.RegisterFunc(&period, d.fn.QueueGetTimestampPeriod)
	return float64(period(d.Queue))
}
