package device

// Compute is a [Storage] that runs kernels.
type Compute interface {
	// Compile prepares a kernel and lists its parameters, or returns nil for them if it cannot tell.
	// The error wraps [ErrCompile], or [ErrUnsupported] if the source has no form that this backend runs.
	Compile(Source) (Kernel, []Param, error)

	// DestroyKernel frees a kernel that no unfinished batch names.
	DestroyKernel(Kernel)
}

// Kernel names a compiled kernel. The backend chooses the number, and never 0.
type Kernel uint64

// Source is a kernel in the forms that backends run. Give each form that you have.
type Source struct {
	// Name stands for the kernel in errors.
	Name string
	// WGSL is a shader module. The kernel's parameters are its buffer bindings, by group and then by binding: all of
	// them if it has one compute entry point and no two share a place, and otherwise those that Entry uses.
	WGSL string
	// Entry names the entry point. It may be empty if there is only one.
	Entry string
	// Overrides gives values to the override declarations of WGSL, as WebGPU's pipeline constants do. A key is a
	// declaration's name or, in decimal, its @id. A bool takes 0 or 1. The other forms do not see these values.
	Overrides map[string]float64
	// Host is the kernel as a Go function.
	Host HostFunc
	// Params lists the parameters of a kernel without WGSL, so that launches can be checked. It is optional.
	Params []Param

	// Cubin, PTX and CUDA are the forms that package cuda runs: machine code, assembly, and CUDA C, which needs NVRTC.
	// It takes the first that suits the GPU.
	Cubin     []byte
	PTX, CUDA string
	// Block is the size of a workgroup in those forms, which unlike WGSL do not state it. They need it.
	Block Block
	// SharedMemory is the bytes of dynamic shared memory that each such workgroup gets.
	SharedMemory int
}

// Block counts the threads of a workgroup along each axis. A Y or Z of 0 means 1.
type Block struct{ X, Y, Z uint32 }

// HostFunc runs a whole launch on the CPU. It gets the bytes of each argument, and must not keep them.
// An error or a panic fails the launch.
type HostFunc func(grid Grid, args [][]byte) error

// Grid counts workgroups along each axis.
type Grid struct{ X, Y, Z uint32 }

// Param describes one parameter of a kernel.
type Param struct {
	Name    string
	Binding Binding
	// MinSize is the fewest bytes that hold the parameter's type, without trailing padding and with no element in
	// an array of unfixed length. It is 0 if unknown.
	MinSize int64
}

// Binding says how a kernel declares a parameter.
type Binding uint8

// The ways to declare a parameter.
const (
	ReadWriteStorage Binding = iota
	ReadOnlyStorage
	UniformBlock
	// PointerOrValue is a parameter of which only the size is known, as MinSize. It takes a uniform of just that size.
	// With 8 bytes it may instead take a storage range, as a pointer, and with 16 as a pointer and a size.
	PointerOrValue
)
