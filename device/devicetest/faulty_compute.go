package devicetest

import "github.com/tarn/tarn/device"

// faultyCompute has the methods that a Faulty has only if it wraps a [device.Compute].
type faultyCompute struct {
	f       *faulty
	compute device.Compute
}

type trackedKernel struct {
	params  []device.Param
	lastUse lastUse
}

func (c faultyCompute) Compile(source device.Source) (device.Kernel, []device.Param, error) {
	f := c.f
	var err error
	if f.abilities.ConcurrentCompile {
		f.compiling.RLock()
		defer f.compiling.RUnlock()
		err = f.checkUsable("Compile")
	} else {
		err = f.enter("Compile")
		defer f.leave()
	}
	if err != nil {
		return 0, nil, err
	}
	id, params, err := c.compute.Compile(source)
	if err != nil {
		return 0, nil, err
	}
	f.addKernel(id, params)
	return id, params, nil
}

func (c faultyCompute) DestroyKernel(id device.Kernel) {
	f := c.f
	err := f.enter("DestroyKernel")
	defer f.leave()
	k := f.kernel(id)
	if k == nil {
		_ = f.violation("DestroyKernel of kernel %d, which is not live", id)
		return
	}
	// The record goes first, since inner may give the number to a concurrent Compile as soon as it is free.
	f.removeKernel(id)
	user, busy := f.unfinishedUse(k.lastUse)
	switch {
	case !f.closed && !busy:
		c.compute.DestroyKernel(id)
	case err == nil:
		_ = f.violation("DestroyKernel of kernel %d, which unfinished %s names", id, f.batchName(user))
	}
}

// kernel returns nil unless the kernel is live.
func (f *faulty) kernel(id device.Kernel) *trackedKernel {
	f.kernelsMu.Lock()
	defer f.kernelsMu.Unlock()
	return f.kernels[id]
}

func (f *faulty) addKernel(id device.Kernel, params []device.Param) {
	f.kernelsMu.Lock()
	defer f.kernelsMu.Unlock()
	f.kernels[id] = &trackedKernel{params: params, lastUse: make(lastUse, len(f.lanes))}
	f.locked(func() { f.stats.LiveKernels++ })
}

func (f *faulty) removeKernel(id device.Kernel) {
	f.kernelsMu.Lock()
	defer f.kernelsMu.Unlock()
	delete(f.kernels, id)
	f.locked(func() { f.stats.LiveKernels-- })
}
