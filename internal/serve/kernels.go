package serve

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/wire"
)

const (
	maxKernels = 4096
	// maxSources bounds the sources of a session's kernels together, since a driver keeps about as much again.
	maxSources     = 256 << 20
	compilesAtOnce = 4
)

// kernels are a session's, and are numbered as its buffers are.
type kernels struct {
	// compiling has an element for each compile that is running.
	compiling chan struct{}

	// mu guards the rest. The count and the sources include the compiles that are under way.
	mu       sync.Mutex
	byNumber map[uint64]kernel
	last     uint64
	count    int
	sources  int
}

type kernel struct {
	handle *tarn.Kernel
	// params is nil if the device cannot list them.
	params []device.Param
	source int
}

func (k *kernels) reserve(source int) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.count == maxKernels:
		return core.Errorf(core.ErrLimit, "the session has %d kernels", maxKernels)
	case k.sources+source > maxSources:
		return core.Errorf(core.ErrLimit, "the sources of the session's kernels would pass %s", core.Bytes(maxSources))
	}
	k.count, k.sources = k.count+1, k.sources+source
	return nil
}

func (k *kernels) unreserve(source int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.count, k.sources = k.count-1, k.sources-source
}

func (k *kernels) add(added kernel) uint64 {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.byNumber == nil {
		k.byNumber = map[uint64]kernel{}
	}
	k.last++
	k.byNumber[k.last] = added
	return k.last
}

func (k *kernels) find(number uint64) (kernel, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	found, ok := k.byNumber[number]
	if !ok {
		return kernel{}, core.Errorf(core.ErrInvalid, "the session has no kernel %d", number)
	}
	return found, nil
}

// destroy is called by the reader alone, so the kernel cannot go between its steps.
func (k *kernels) destroy(number uint64) error {
	found, err := k.find(number)
	if err != nil {
		return err
	}
	k.unreserve(found.source)
	k.mu.Lock()
	delete(k.byNumber, number)
	k.mu.Unlock()
	return found.handle.Release()
}

// releaseAll follows the end of the session's other goroutines.
func (k *kernels) releaseAll() {
	for _, found := range k.byNumber {
		_ = found.handle.Release() // it fails only if the service has closed
	}
}

func (c *session) compile(request *wire.Compile, reply *wire.Reply) error {
	if err := wire.CheckSource(request); err != nil {
		return err
	}
	size := proto.Size(request)
	if err := c.kernels.reserve(size); err != nil {
		return err
	}
	handle, err := c.compileReserved(request)
	if err != nil {
		c.kernels.unreserve(size)
		return err
	}
	program := core.ProgramOf((*core.KernelHandle)(handle))
	params := program.Params
	// The error of every refused launch repeats these names.
	if len(program.Name) > core.MaxName || slices.ContainsFunc(params, func(p device.Param) bool { return len(p.Name) > core.MaxName }) {
		c.kernels.unreserve(size)
		return errors.Join(core.Errorf(core.ErrLimit, "the name of a kernel, or of its parameter, may have %d bytes", core.MaxName), handle.Release())
	}
	reply.Body = &wire.Reply_Compiled{Compiled: &wire.Compiled{
		Kernel: c.kernels.add(kernel{handle, params, size}), Params: wire.EncodeParams(params), ParamsUnknown: params == nil,
	}}
	return nil
}

func (c *session) compileReserved(request *wire.Compile) (*tarn.Kernel, error) {
	source, err := request.Decode()
	if err != nil {
		return nil, err
	}
	forbidden := !c.server.AllowCUDA && len(source.Cubin)+len(source.PTX)+len(source.CUDA) > 0
	if forbidden {
		source.Cubin, source.PTX, source.CUDA = nil, "", ""
	}
	c.kernels.compiling <- struct{}{}
	defer func() { <-c.kernels.compiling }()
	if err := c.ctx.Err(); err != nil {
		return nil, err
	}
	handle, err := c.server.Service.Compile(source)
	if forbidden && errors.Is(err, tarn.ErrUnsupported) && isCUDA(c.server.welcome.GetDevice()) {
		return nil, core.Errorf(tarn.ErrUnsupported, "a CUDA kernel could touch any client's memory, "+
			"and the server was not started with --allow-cuda-kernels")
	}
	if errors.Is(err, tarn.ErrUnsupported) && strings.HasPrefix(c.server.welcome.GetDevice(), "host") {
		return nil, core.Errorf(tarn.ErrUnsupported, "a served host runs no kernels: start the server with --device wgpu or cuda")
	}
	// The service puts the kernel's name before the backend's error, and so will the client's.
	return handle, cmp.Or(errors.Unwrap(err), err)
}

func isCUDA(deviceName string) bool { return strings.HasPrefix(deviceName, "cuda") }
