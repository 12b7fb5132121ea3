package native

// NewEncoder starts recording commands.
func (d *Device) NewEncoder() Encoder {
	return Encoder(d.call(d.fn.DeviceCreateCommandEncoder, d.Handle, 0))
}

// ReleaseEncoder drops an encoder that will not be finished.
func (d *Device) ReleaseEncoder(e Encoder) { d.call(d.fn.CommandEncoderRelease, uintptr(e)) }

// Finish releases e and returns its commands. Most errors in them are reported only now.
func (d *Device) Finish(e Encoder) Commands {
	commands := Commands(d.call(d.fn.CommandEncoderFinish, uintptr(e), 0))
	d.ReleaseEncoder(e)
	return commands
}

// ReleaseCommands drops commands that will not be submitted.
func (d *Device) ReleaseCommands(c Commands) { d.call(d.fn.CommandBufferRelease, uintptr(c)) }

// Copy records a copy between two different buffers, in multiples of 4 bytes.
func (d *Device) Copy(e Encoder, dst Buffer, to int64, src Buffer, from, size int64) {
	d.call(d.fn.CommandEncoderCopyBufferToBuffer, uintptr(e), uintptr(src), uintptr(from), uintptr(dst), uintptr(to), uintptr(size))
}

// Clear records the zeroing of a range, in multiples of 4 bytes.
func (d *Device) Clear(e Encoder, b Buffer, offset, size int64) {
	d.call(d.fn.CommandEncoderClearBuffer, uintptr(e), uintptr(b), uintptr(offset), uintptr(size))
}

// BeginPass starts a compute pass. The encoder takes no other command until it ends.
func (d *Device) BeginPass(e Encoder) Pass {
	return Pass(d.call(d.fn.CommandEncoderBeginComputePass, uintptr(e), 0))
}

// EndPass ends and releases p.
func (d *Device) EndPass(p Pass) {
	d.call(d.fn.ComputePassEncoderEnd, uintptr(p))
	d.call(d.fn.ComputePassEncoderRelease, uintptr(p))
}

// SetPipeline chooses the pipeline of later dispatches.
func (d *Device) SetPipeline(p Pass, pipeline Pipeline) {
	d.call(d.fn.ComputePassEncoderSetPipeline, uintptr(p), uintptr(pipeline))
}

// SetGroup binds g, with an offset for each dynamic slot in the order of their binding numbers.
func (d *Device) SetGroup(p Pass, index int, g Group, offsets []uint32) {
	d.call(d.fn.ComputePassEncoderSetBindGroup, uintptr(p), uintptr(index), uintptr(g), uintptr(len(offsets)), putSlice(&d.caller, offsets))
}

// Dispatch records a launch.
func (d *Device) Dispatch(p Pass, x, y, z uint32) {
	d.call(d.fn.ComputePassEncoderDispatchWorkgroups, uintptr(p), uintptr(x), uintptr(y), uintptr(z))
}

// DispatchIndirect records a launch whose grid is read from b.
func (d *Device) DispatchIndirect(p Pass, b Buffer, offset int64) {
	d.call(d.fn.ComputePassEncoderDispatchWorkgroupsIndirect, uintptr(p), uintptr(b), uintptr(offset))
}
