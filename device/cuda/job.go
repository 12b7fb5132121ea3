package cuda

import (
	"cmp"
	"fmt"
	"math"
	"unsafe"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/cudadriver"
)

// job is a batch whose commands have been checked and resolved to addresses. Each lane reuses its own.
type job struct {
	lane  *lane
	fence device.Fence
	needs []*job
	steps []step
	args  []argument
	// graph is nil unless the steps may run as one.
	graph *graph
	// calls is about how many places it takes in the stream's queue.
	calls int
	// readsBack is set if it copies device memory to a Uniform buffer, for which its issuer has to wait.
	readsBack bool
	// refs counts its own lane, until it is reported finished, and the unfinished jobs that need it. While there are
	// any, its event must not come to stand for later work. Only Submit and the polls touch it.
	refs int

	// Whoever issues the job writes these, and others read them only once the lane says that it has been issued.
	event    cudadriver.Event
	failures []device.Failure
	stamps   stamps
}

// step is one command.
type step struct {
	op      device.Op
	index   int
	pattern uint32
	// A launch has its indirect grid, if any, in src.
	dst, src buffer
	kernel   *kernel
	grid     device.Grid
	// firstArg is where a launch's arguments begin in the job's.
	firstArg int
}

// argument begins with a buffer as a kernel takes it. A parameter of 8 bytes gets the address, and one of 16 both.
type argument struct {
	address cudadriver.Address
	size    int64
	// byValue is set if the kernel takes the bytes at the address instead.
	byValue bool
}

// value returns the bytes that the driver reads for a parameter of some size.
func (a *argument) value(size int64) []byte {
	if a.byValue {
		return a.address.Bytes(size)
	}
	return unsafe.Slice((*byte)(unsafe.Pointer(a)), size)
}

// resolve fills in a job's steps, and returns the commands that it leaves out.
func (b *Backend) resolve(j *job, commands []device.Command) (refused []device.Failure) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range commands {
		c := &commands[i]
		s := step{op: c.Op, index: i, pattern: c.Pattern}
		var err error
		switch c.Op {
		case device.Copy:
			err = b.resolveCopy(&s, c)
		case device.Fill:
			s.dst, err = b.locateIn(device.Main, c.Dst)
		case device.Launch:
			err = b.resolveLaunch(j, &s, c)
		default:
			err = fmt.Errorf("%w: operation %d", device.ErrUnsupported, c.Op)
		}
		if err != nil {
			refused = append(refused, j.failure(i, err))
			continue
		}
		j.steps = append(j.steps, s)
		j.calls += s.calls()
		j.readsBack = j.readsBack || s.readsBack()
	}
	return refused
}

func (j *job) failure(index int, err error) device.Failure {
	return device.Failure{Lane: j.lane.index, Fence: j.fence, Index: index, Err: err}
}

func (b *Backend) resolveCopy(s *step, c *device.Command) error {
	var errs [2]error
	s.dst, errs[0] = b.locate(c.Dst)
	s.src, errs[1] = b.locate(c.Src)
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	if s.dst.size != s.src.size {
		return fmt.Errorf("%w: a copy of %d bytes into %d", device.ErrUnsupported, s.src.size, s.dst.size)
	}
	return nil
}

func (b *Backend) resolveLaunch(j *job, s *step, c *device.Command) (err error) {
	k := b.kernels[c.Kernel]
	switch {
	case k == nil:
		return fmt.Errorf("%w: kernel %d is not live", device.ErrUnsupported, c.Kernel)
	case len(c.Args) != len(k.params):
		return fmt.Errorf("%w: kernel %q takes %d arguments and got %d", device.ErrUnsupported, k.name, len(k.params), len(c.Args))
	}
	s.kernel, s.grid, s.firstArg = k, c.Grid, len(j.args)
	for i, r := range c.Args {
		arg, err := b.resolveArg(r, k.params[i], k.sizes[i])
		if err != nil {
			return fmt.Errorf("%w (argument %d of kernel %q)", err, i+1, k.name)
		}
		j.args = append(j.args, arg)
	}
	if c.Indirect.Buffer != 0 {
		s.src, err = b.locateIn(device.Uniform, device.Range{Buffer: c.Indirect.Buffer, Offset: c.Indirect.Offset, Size: 12})
		return err
	}
	return checkGrid(c.Grid)
}

// resolveArg checks a range against a parameter of which the driver will read size bytes.
func (b *Backend) resolveArg(r device.Range, p device.Param, size int64) (arg argument, err error) {
	var found buffer
	if r.Buffer != 0 {
		found, err = b.locate(r)
	}
	byValue, either := found.kind == device.Uniform, p.Binding == device.PointerOrValue
	switch {
	case err != nil:
	case byValue && !either && p.Binding != device.UniformBlock:
		err = fmt.Errorf("%w: a uniform was given for a buffer", device.ErrUnsupported)
	case !byValue && (found.kind != device.Main || p.Binding == device.UniformBlock || !takesBuffer(size)):
		err = fmt.Errorf("%w: a buffer was given for a value of %d bytes", device.ErrUnsupported, size)
	case (byValue || !either) && found.size < p.MinSize:
		err = fmt.Errorf("%w: %d bytes were given for a type of %d", device.ErrUnsupported, found.size, p.MinSize)
	}
	return argument{found.address, found.size, byValue}, err
}

func checkGrid(g device.Grid) error {
	if g.X > math.MaxInt32 || max(g.Y, g.Z) > maxGridYZ {
		return fmt.Errorf("%w: a grid of %d×%d×%d; CUDA takes %d along X, and %d along Y and Z",
			device.ErrUnsupported, g.X, g.Y, g.Z, math.MaxInt32, maxGridYZ)
	}
	return nil
}

func (s *step) readsBack() bool {
	return s.op == device.Copy && s.dst.kind == device.Uniform && s.src.kind == device.Main
}

func (s *step) calls() int {
	switch {
	case s.op == device.Fill:
		return maxFillCalls
	case s.bounces():
		return 2 * int(1+s.dst.size/bounceSize)
	case s.overlaps():
		return int(1 + s.dst.size/s.shift())
	}
	return 1
}
