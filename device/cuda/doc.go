// Package cuda is the backend for NVIDIA's GPUs. It needs no cgo, and at run time only a driver that supports
// CUDA 12.4. tarn.Open never chooses it, since it runs no WGSL: pass the result of [Open] as Config.Backend.
//
// # Kernels
//
// A kernel comes as [device.Source.Cubin], PTX or, if NVRTC is installed, CUDA C, and needs a Block. A Uniform arrives
// by value. A buffer arrives as a pointer, or as a pointer and its size if the parameter has 16 bytes:
//
//	struct Floats { float *at; size_t bytes; };
//	extern "C" __global__ void scale(const float *x, Floats y, float factor)
//
// Nothing checks a kernel's accesses. One that faults loses the device, and CUDA with it, for the whole process.
//
// # The path of a batch
//
//  1. Submit checks each command and resolves its buffers to addresses, which makes a job (job.go).
//  2. The job joins its lane, which is a CUDA stream (lane.go). Submit itself issues a short job. A long one, or one
//     that could block, is left to the lane's goroutine, so lanes reach the driver in parallel.
//  3. Issuing makes the stream wait for the events of the jobs that it needs, makes the driver calls of each step, and
//     records the job's own event (issue.go). The steps of a replay go as one CUDA graph once they repeat (graph.go).
//  4. A poll queries the events, oldest first (poll.go). An error there loses the device (lost.go). It also reads
//     the events between the steps of a timed job (timing.go).
//
// Freeing memory with cuMemFree or cuMemFreeHost waits for every running kernel. So device memory is mapped instead
// (vram.go), and pinned memory is kept until Close (pinned.go).
package cuda
