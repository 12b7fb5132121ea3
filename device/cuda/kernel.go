package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/internal/wgsl"
	"github.com/tarn/tarn/internal/cudadriver"
)

const (
	maxBlockZ = 64
	// uniformUnit is the multiple up to which zeros follow a uniform.
	uniformUnit = 16
)

// kernel does not change once Compile has returned.
type kernel struct {
	id           device.Kernel
	name         string
	module       cudadriver.Module
	function     cudadriver.Function
	block        [3]uint32
	sharedMemory int32
	params       []device.Param
	// sizes has the bytes that the driver reads for each parameter.
	sizes []int64
}

// Compile needs [device.Source.Cubin], PTX or CUDA. It takes the parameters from the WGSL if there is any, or else
// from [device.Source.Params], and checks them against the kernel's own. With neither, each is [device.PointerOrValue].
//
// It may be called beside any method except Close. The driver makes it wait for the kernels that are running.
func (b *Backend) Compile(source device.Source) (device.Kernel, []device.Param, error) {
	if err := b.lostError(); err != nil {
		return 0, nil, err
	}
	declared, err := wgsl.ParamsOf(source)
	switch {
	case err != nil:
		return 0, nil, err
	case len(source.Cubin) == 0 && source.PTX == "" && source.CUDA == "":
		return 0, nil, fmt.Errorf("%w: CUDA runs Source.Cubin, Source.PTX or Source.CUDA, and all are empty", device.ErrUnsupported)
	case source.Block.X == 0:
		return 0, nil, fmt.Errorf("%w: a CUDA kernel needs Source.Block, and its X is 0", device.ErrCompile)
	case source.SharedMemory < 0 || source.SharedMemory > math.MaxInt32:
		return 0, nil, fmt.Errorf("%w: Source.SharedMemory is %d", device.ErrCompile, source.SharedMemory)
	}
	k := &kernel{block: [3]uint32{source.Block.X, max(source.Block.Y, 1), max(source.Block.Z, 1)}, sharedMemory: int32(source.SharedMemory)}
	if err := b.inContext(func() error { return b.build(k, source, declared) }); err != nil {
		return 0, nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lastID++
	k.id = device.Kernel(b.lastID)
	b.kernels[k.id] = k
	return k.id, slices.Clone(k.params), nil
}

func (b *Backend) build(k *kernel, source device.Source, declared []device.Param) (err error) {
	if err := b.unloadRetired(); err != nil {
		return err
	}
	k.module, err = b.load(source)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, b.driver.UnloadModule(k.module))
		}
	}()
	entry, err := b.entryOf(k.module, source)
	if err != nil {
		return err
	}
	k.name = cmp.Or(source.Name, entry)
	k.function, err = b.driver.Function(k.module, entry)
	if err != nil {
		return err
	}
	k.sizes, err = b.driver.ParamSizes(k.function)
	if err != nil {
		return err
	}
	k.params, err = reconcile(declared, k.sizes)
	if err != nil {
		return err
	}
	return b.checkResources(k)
}

func (b *Backend) entryOf(module cudadriver.Module, source device.Source) (string, error) {
	names, err := b.driver.FunctionNames(module)
	slices.Sort(names)
	switch {
	case err != nil:
		return "", err
	case slices.Contains(names, source.Entry):
		return source.Entry, nil
	// Entry may be meant for the WGSL alone, since no kernel in CUDA C can be called main.
	case len(names) == 1 && (source.Entry == "" || source.WGSL != ""):
		return names[0], nil
	}
	return "", fmt.Errorf(`%w: Source.Entry is %q, and the kernels are %q; C++ changes a name unless it is extern "C"`,
		device.ErrCompile, source.Entry, names)
}

// takesBuffer reports whether a parameter has the size of a pointer, or of a pointer and a size.
func takesBuffer(size int64) bool { return size == 8 || size == 16 }

// reconcile returns the parameters of a kernel whose driver reads so many bytes for each.
func reconcile(declared []device.Param, sizes []int64) ([]device.Param, error) {
	params := make([]device.Param, len(sizes))
	if declared != nil && len(declared) != len(sizes) {
		return nil, fmt.Errorf("%w: %d parameters are declared, and the CUDA kernel has %d", device.ErrCompile, len(declared), len(sizes))
	}
	for i, size := range sizes {
		p := &params[i]
		p.Binding = device.PointerOrValue
		if declared != nil {
			*p = declared[i]
		}
		switch uniform := p.Binding == device.UniformBlock; {
		case p.Binding == device.PointerOrValue || uniform && p.MinSize == 0:
			p.MinSize = size
		case uniform && (size < p.MinSize || size > roundUp(p.MinSize, uniformUnit)):
			return nil, fmt.Errorf("%w: parameter %d is declared as a uniform of %d bytes, and has %d in the CUDA kernel",
				device.ErrCompile, i+1, p.MinSize, size)
		case !uniform && !takesBuffer(size):
			return nil, fmt.Errorf("%w: parameter %d is declared as a buffer, and its %d bytes in the CUDA kernel are no pointer",
				device.ErrCompile, i+1, size)
		}
	}
	return params, nil
}

// checkResources refuses now what the driver would refuse at every launch.
func (b *Backend) checkResources(k *kernel) error {
	most, err := b.driver.MaxThreads(k.function)
	if err != nil {
		return err
	}
	// The product of three axes could overflow an integer.
	if x, y, z := k.block[0], k.block[1], k.block[2]; float64(x)*float64(y)*float64(z) > float64(most) || z > maxBlockZ {
		return fmt.Errorf("%w: a block of %d×%d×%d; this kernel takes %d threads, and %d along Z", device.ErrUnsupported, x, y, z, most, maxBlockZ)
	}
	if k.sharedMemory == 0 {
		return nil
	}
	err = b.driver.AllowSharedMemory(k.function, k.sharedMemory)
	if cudadriver.CodeOf(err) == cudadriver.InvalidValue {
		return fmt.Errorf("%w: %d bytes of shared memory are more than a block can have: %w", device.ErrUnsupported, k.sharedMemory, err)
	}
	return err
}

// DestroyKernel implements [device.Compute]. The kernel's code leaves the GPU at the next Compile, or at Close.
func (b *Backend) DestroyKernel(id device.Kernel) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if k := b.kernels[id]; k != nil {
		b.retired = append(b.retired, k.module)
		delete(b.kernels, id)
	}
}

func (b *Backend) unloadRetired() (err error) {
	b.mu.Lock()
	retired := b.retired
	b.retired = nil
	b.mu.Unlock()
	for _, module := range retired {
		err = cmp.Or(err, b.driver.UnloadModule(module))
	}
	return err
}
