// Package device defines what tarn needs from a backend: [Storage], and [Compute] if it runs kernels.
//
// tarn makes one call at a time, though not always from the same goroutine or thread, so a backend needs no lock
// against tarn. No method may wait for the device to finish work, except Close. A backend that can do more, such as
// run several queues side by side or compile beside other calls, says so in its [Abilities].
//
// The interfaces never gain methods. New abilities arrive as optional interfaces, such as [Signaler], and as struct
// fields whose zero value means what it meant before. Package devicetest checks a backend against this contract.
package device

import "errors"

// A backend wraps these so that tarn can tell the causes apart.
var (
	// ErrOutOfMemory means that the device has no room now. The same request may succeed later.
	ErrOutOfMemory = errors.New("out of device memory")
	// ErrLost means that the device is gone for good.
	ErrLost = errors.New("device lost")
	// ErrCompile means that a kernel's source was refused.
	ErrCompile = errors.New("kernel does not compile")
	// ErrUnsupported means that the backend can never do what was asked.
	ErrUnsupported = errors.New("not supported by this device")
)

// Storage is a device's memory and its queue.
type Storage interface {
	// Info describes the device. It never changes.
	Info() Info

	// Create makes a buffer with unspecified contents. Size is a positive multiple of 4. A Main buffer above
	// Limits.MaxBuffer is refused with [ErrUnsupported].
	Create(kind Kind, size int64) (Buffer, error)

	// Destroy frees a buffer that no unfinished batch names. Once the device is lost, no batch counts as unfinished.
	Destroy(Buffer)

	// Map returns the bytes of an Upload, Download or Spill buffer that no unfinished batch names. Any goroutine may use
	// them until the buffer is next named in a batch, or destroyed.
	Map(Buffer) ([]byte, error)

	// Submit starts a batch, which may be empty. The caller leaves its slices unchanged until it has finished.
	//
	// A command that cannot run is left out and reported once, by this or a later Submit or by Poll, and the others
	// still run. Report a failed copy here if at all possible: tarn can then call off a move instead of tainting the
	// moved data.
	// An error means that the device is lost.
	Submit(Batch) ([]Failure, error)

	// Poll returns, without waiting, the highest fence up to which every batch has finished, and the failures not
	// yet reported, in order. A failure is reported no later than its batch. An error means that the device is lost.
	Poll() (Fence, []Failure, error)

	// Close waits for submitted work and frees everything. It is the last call.
	Close() error
}

// Signaler is a Storage that says when polling is worthwhile. Without it, tarn polls on a timer while it waits.
type Signaler interface {
	// Progress returns a channel, always the same, that is ready to receive after a batch finishes or the device is
	// lost. Signals may merge.
	Progress() <-chan struct{}
}

// Buffer names a device buffer. The backend chooses the number, and never 0.
type Buffer uint64

// Kind says what a buffer is for.
type Kind uint8

// The kinds of buffer.
const (
	// Main buffers hold users' data. They are filled, copied from and to, and bound as storage.
	Main Kind = iota
	// Upload buffers are written through Map and copied from.
	Upload
	// Download buffers are copied to and read through Map.
	Download
	// Uniform buffers are copied to, bound as uniforms and read for indirect grids.
	Uniform
	// Spill buffers are host memory that is copied to and from Main at any offset and size. What Map returns stays valid
	// until the buffer is destroyed. Only a backend with [Abilities.SpillBuffers] is asked for them.
	Spill
)

// Info describes a device.
type Info struct {
	// Name begins with the backend's name, as in "wgpu: NVIDIA H100 (Vulkan)".
	Name     string   `json:"name"`
	Ordering Ordering `json:"ordering"`
	Limits   Limits   `json:"limits"`
}

// Ordering says what keeps batches in order.
type Ordering uint8

const (
	// OneQueue means that the batches of a lane run in the order submitted, as in WebGPU.
	OneQueue Ordering = iota
	// ByFence means that the backend orders them by [Batch.After]. tarn treats both alike: only
	// [Abilities.Lanes] lets batches overlap.
	ByFence
)

// Limits are a device's bounds. Sizes are in bytes and alignments are powers of two.
// Those from BindAlignment on matter only to a backend with [Compute].
type Limits struct {
	// Alignment divides the offset of every allocation. It is at least 4, and at least BindAlignment.
	Alignment int64 `json:"alignment"`
	// MaxBuffer is the size of the largest Main buffer.
	MaxBuffer int64 `json:"max_buffer"`
	// BindAlignment divides the offset of every storage binding.
	BindAlignment int64 `json:"bind_alignment"`
	// BindGranule is the multiple to which the backend rounds up the size of a storage binding.
	BindGranule int64 `json:"bind_granule"`
	// MaxBinding is the size of the largest storage binding.
	MaxBinding int64 `json:"max_binding"`
	// UniformAlignment divides the offset of every uniform binding.
	UniformAlignment int64 `json:"uniform_alignment"`
	// MaxUniform is the size of the largest uniform binding.
	MaxUniform int64 `json:"max_uniform"`
	// MaxGrid is the most workgroups along one axis.
	MaxGrid uint32 `json:"max_grid"`
}
