package devicetest

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn/device"
)

// checkOrder says how a batch's lane, fence or needs break the contract.
func (f *faulty) checkOrder(batch *device.Batch) error {
	if !f.hasLane(batch.Lane) {
		return fmt.Errorf("on lane %d of %d", batch.Lane, len(f.lanes))
	}
	if last := f.lanes[batch.Lane].submitted; batch.Fence != last+1 || batch.After >= batch.Fence {
		return fmt.Errorf("to run after %d, when the last was %d%s", batch.After, last, f.laneSuffix(batch.Lane))
	}
	for i, need := range batch.Needs {
		switch {
		case need.Lane == batch.Lane:
			return fmt.Errorf("which needs its own lane %d", need.Lane)
		case !f.hasLane(need.Lane):
			return fmt.Errorf("which needs lane %d of %d", need.Lane, len(f.lanes))
		case need.Fence > f.lanes[need.Lane].submitted:
			return fmt.Errorf("which needs unsubmitted %s", f.batchName(need))
		case slices.ContainsFunc(batch.Needs[:i], func(earlier device.LaneFence) bool { return earlier.Lane == need.Lane }):
			return fmt.Errorf("which needs lane %d twice", need.Lane)
		}
	}
	return nil
}

// checkCommand notes that the batch user names a command's buffers and kernel, and says how the command breaks the
// contract.
func (f *faulty) checkCommand(user device.LaneFence, c *device.Command) error {
	switch c.Op {
	case device.Fill:
		_, err := f.checkRange(user, c.Dst, device.Main)
		return err
	case device.Copy:
		return f.checkCopy(user, c.Dst, c.Src)
	case device.Launch:
		return f.checkLaunch(user, c)
	}
	return fmt.Errorf("unknown operation %d", c.Op)
}

func (f *faulty) checkRange(user device.LaneFence, r device.Range, kinds ...device.Kind) (*trackedBuffer, error) {
	b := f.buffers[r.Buffer]
	switch {
	case b == nil:
		return nil, fmt.Errorf("buffer %d is not live", r.Buffer)
	case !slices.Contains(kinds, b.kind):
		return nil, fmt.Errorf("buffer %d is of kind %d, not of %d", r.Buffer, b.kind, kinds)
	case r.Offset < 0 || r.Size <= 0 || r.Size > b.size-r.Offset:
		return nil, fmt.Errorf("%+v is empty or outside its buffer of %d bytes", r, b.size)
	}
	b.lastUse[user.Lane] = user.Fence
	return b, nil
}

func (f *faulty) checkCopy(user device.LaneFence, dst, src device.Range) error {
	from, err := f.checkRange(user, src, device.Main, device.Upload, device.Spill)
	if err != nil {
		return err
	}
	to, err := f.checkRange(user, dst, device.Main, device.Uniform, device.Download, device.Spill)
	switch {
	case err != nil:
		return err
	case dst.Size != src.Size:
		return fmt.Errorf("a copy of %d bytes to %d", src.Size, dst.Size)
	case (to.kind == device.Spill || from.kind == device.Spill) && to.kind != device.Main && from.kind != device.Main:
		return fmt.Errorf("the copy of %+v to %+v has a Spill buffer and no Main one", src, dst)
	case to.kind == device.Download && (from.kind != device.Main || (src.Offset|dst.Offset|dst.Size)%4 != 0):
		return fmt.Errorf("the download of %+v to %+v is not from Main in multiples of 4", src, dst)
	}
	return nil
}

func (f *faulty) checkLaunch(user device.LaneFence, c *device.Command) error {
	k := f.kernel(c.Kernel)
	if k == nil {
		return fmt.Errorf("kernel %d is not live", c.Kernel)
	}
	k.lastUse[user.Lane] = user.Fence
	if c.Indirect.Buffer != 0 {
		if _, err := f.checkRange(user, c.Indirect, device.Uniform); err != nil {
			return err
		}
		if c.Indirect.Size != 12 {
			return fmt.Errorf("an indirect grid of %d bytes", c.Indirect.Size)
		}
	} else if g := c.Grid; min(g.X, g.Y, g.Z) == 0 || max(g.X, g.Y, g.Z) > f.info.Limits.MaxGrid {
		return fmt.Errorf("the grid %+v has an axis of 0 or past the limit", g)
	}
	if k.params != nil && len(c.Args) != len(k.params) {
		return fmt.Errorf("%d arguments for %d parameters", len(c.Args), len(k.params))
	}
	for i, arg := range c.Args {
		kinds := []device.Kind{device.Main, device.Uniform}
		if k.params != nil && k.params[i].Binding == device.UniformBlock {
			kinds = kinds[1:]
		} else if k.params != nil && k.params[i].Binding != device.PointerOrValue {
			kinds = kinds[:1]
		}
		if err := f.checkArg(user, arg, kinds); err != nil {
			return fmt.Errorf("argument %d: %w", i, err)
		}
	}
	return nil
}

func (f *faulty) checkArg(user device.LaneFence, arg device.Range, kinds []device.Kind) error {
	if arg.Buffer == 0 && arg.Size == 0 {
		if kinds[0] != device.Main {
			return errors.New("an empty uniform")
		}
		return nil
	}
	b, err := f.checkRange(user, arg, kinds...)
	if err != nil {
		return err
	}
	limits := f.info.Limits
	alignment, granule, limit := limits.BindAlignment, limits.BindGranule, limits.MaxBinding
	if b.kind == device.Uniform {
		alignment, granule, limit = limits.UniformAlignment, 16, limits.MaxUniform
	}
	switch {
	case arg.Offset&(alignment-1) != 0:
		return fmt.Errorf("%+v is not aligned to %d", arg, alignment)
	case arg.Size > limit:
		return fmt.Errorf("%+v is past the limit of %d bytes", arg, limit)
	case roundUp(arg.Size, granule) > b.size-arg.Offset:
		return fmt.Errorf("%+v, rounded up to a multiple of %d, is outside its buffer", arg, granule)
	}
	return nil
}

// checkUnchanged records a violation if the caller has changed the slices of a batch since Submit.
func (f *faulty) checkUnchanged(batch *trackedBatch) {
	id := device.LaneFence{Lane: batch.given.Lane, Fence: batch.given.Fence}
	if !slices.EqualFunc(batch.given.Commands, batch.copied.Commands, sameCommand) {
		_ = f.violation("the commands of %s changed before it finished", f.batchName(id))
	}
	if !slices.Equal(batch.given.Needs, batch.copied.Needs) {
		_ = f.violation("the needs of %s changed before it finished", f.batchName(id))
	}
}

func sameCommand(a, b device.Command) bool {
	return a.Op == b.Op && a.Pattern == b.Pattern && a.Dst == b.Dst && a.Src == b.Src &&
		a.Kernel == b.Kernel && a.Grid == b.Grid && a.Indirect == b.Indirect && a.Fresh == b.Fresh && slices.Equal(a.Args, b.Args)
}

func roundUp(n, powerOfTwo int64) int64 { return (n + powerOfTwo - 1) &^ (powerOfTwo - 1) }
