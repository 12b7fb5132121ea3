package cudadriver

import "unsafe"

// Queue takes work that runs in order. It is a stream, from [Driver.On], or a graph that is being built.
type Queue interface {
	// Copy adds a copy between ranges that do not overlap.
	Copy(dst, src Address, size int64) error
	// SetBytes adds the setting of count bytes.
	SetBytes(dst Address, value byte, count int64) error
	// SetWords adds the setting of count words, at a multiple of 4.
	SetWords(dst Address, value uint32, count int64) error
	// Launch adds a kernel. Each of params points to a parameter's value, which is read before Launch returns.
	Launch(f Function, grid, block [3]uint32, sharedMemory int32, params []unsafe.Pointer) error
}

// On returns a stream as a Queue, whose methods block while the stream is full.
func (d *Driver) On(s Stream) Queue { return &streamQueue{d, uintptr(s)} }

type streamQueue struct {
	*Driver
	stream uintptr
}

func (q *streamQueue) Copy(dst, src Address, size int64) error {
	return q.check("cuMemcpyAsync", call(q.fn.MemcpyAsync, uintptr(dst), uintptr(src), uintptr(size), q.stream))
}

func (q *streamQueue) SetBytes(dst Address, value byte, count int64) error {
	return q.check("cuMemsetD8Async", call(q.fn.MemsetD8Async, uintptr(dst), uintptr(value), uintptr(count), q.stream))
}

func (q *streamQueue) SetWords(dst Address, value uint32, count int64) error {
	return q.check("cuMemsetD32Async", call(q.fn.MemsetD32Async, uintptr(dst), uintptr(value), uintptr(count), q.stream))
}

func (q *streamQueue) Launch(f Function, grid, block [3]uint32, sharedMemory int32, params []unsafe.Pointer) error {
	return q.check("cuLaunchKernel", call(q.fn.LaunchKernel, uintptr(f),
		uintptr(grid[0]), uintptr(grid[1]), uintptr(grid[2]), uintptr(block[0]), uintptr(block[1]), uintptr(block[2]),
		uintptr(sharedMemory), q.stream, uintptr(unsafe.Pointer(unsafe.SliceData(params))), 0))
}
