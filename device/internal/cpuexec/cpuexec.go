// Package cpuexec runs a backend's commands on byte slices.
package cpuexec

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"strings"

	"github.com/tarn/tarn/device"
)

// Objects resolves the names in a command. Its methods return zero values for a name that they do not know.
type Objects interface {
	Bytes(device.Buffer) []byte
	Func(device.Kernel) device.HostFunc
}

// Runner runs one command at a time.
type Runner struct {
	Objects Objects
	Limits  device.Limits
	args    [][]byte
}

// Run does a command's work, or says why it could not. A kernel's panic becomes an error.
func (r *Runner) Run(c *device.Command) error {
	switch c.Op {
	case device.Copy:
		dst, err := r.resolve(c.Dst)
		if err != nil {
			return err
		}
		src, err := r.resolve(c.Src)
		if err != nil {
			return err
		}
		if len(dst) != len(src) {
			return fmt.Errorf("cannot copy %d bytes to %d", len(src), len(dst))
		}
		copy(dst, src)
		return nil
	case device.Fill:
		dst, err := r.resolve(c.Dst)
		if err == nil {
			Fill(dst, c.Pattern)
		}
		return err
	case device.Launch:
		return r.launch(c)
	}
	return fmt.Errorf("%w: operation %d", device.ErrUnsupported, c.Op)
}

// Fill repeats the little-endian bytes of pattern over dst.
func Fill(dst []byte, pattern uint32) {
	if pattern == 0 {
		clear(dst)
		return
	}
	// Doubling stops here so that the source of each copy stays in the cache.
	const maxChunk = 16 << 10
	var first [4]byte
	binary.LittleEndian.PutUint32(first[:], pattern)
	for n := copy(dst, first[:]); n < len(dst); {
		n += copy(dst[n:], dst[:min(n, maxChunk)])
	}
}

// resolve clips the capacity, so that a kernel cannot reach its neighbours by appending or reslicing.
func (r *Runner) resolve(at device.Range) ([]byte, error) {
	if at.Buffer == 0 && at.Size == 0 {
		return nil, nil
	}
	whole := r.Objects.Bytes(at.Buffer)
	switch {
	case whole == nil:
		return nil, fmt.Errorf("buffer %d does not exist", at.Buffer)
	case at.Offset < 0 || at.Size < 0 || at.Size > int64(len(whole))-at.Offset:
		return nil, fmt.Errorf("%d bytes at %d lie outside buffer %d, which has %d", at.Size, at.Offset, at.Buffer, len(whole))
	}
	end := at.Offset + at.Size
	return whole[at.Offset:end:end], nil
}

func (r *Runner) launch(c *device.Command) error {
	kernel := r.Objects.Func(c.Kernel)
	if kernel == nil {
		return fmt.Errorf("kernel %d does not exist", c.Kernel)
	}
	grid, err := r.grid(c)
	if err != nil || grid.X == 0 || grid.Y == 0 || grid.Z == 0 {
		return err
	}
	r.args = r.args[:0]
	for i, arg := range c.Args {
		bytes, err := r.resolve(arg)
		if err != nil {
			return fmt.Errorf("argument %d: %w", i, err)
		}
		r.args = append(r.args, bytes)
	}
	return call(kernel, grid, r.args[:len(r.args):len(r.args)])
}

func (r *Runner) grid(c *device.Command) (device.Grid, error) {
	grid := c.Grid
	if c.Indirect.Buffer != 0 {
		b, err := r.resolve(device.Range{Buffer: c.Indirect.Buffer, Offset: c.Indirect.Offset, Size: 12})
		if err != nil {
			return grid, fmt.Errorf("indirect grid: %w", err)
		}
		le := binary.LittleEndian
		grid = device.Grid{X: le.Uint32(b), Y: le.Uint32(b[4:]), Z: le.Uint32(b[8:])}
	}
	if limit := r.Limits.MaxGrid; max(grid.X, grid.Y, grid.Z) > limit {
		return grid, fmt.Errorf("%w: a grid of %d×%d×%d; the limit is %d along each axis", device.ErrUnsupported, grid.X, grid.Y, grid.Z, limit)
	}
	return grid, nil
}

func call(kernel device.HostFunc, grid device.Grid, args [][]byte) (err error) {
	defer func() {
		switch value := recover().(type) {
		case nil:
		case error:
			err = fmt.Errorf("kernel panicked: %w%s", value, kernelStack())
		default:
			err = fmt.Errorf("kernel panicked: %v%s", value, kernelStack())
		}
	}()
	return kernel(grid, args)
}

// kernelStack lists a panicking kernel's innermost frames, without the runtime's and ours.
func kernelStack() string {
	const maxFrames = 6
	var pcs [maxFrames + 8]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(3, pcs[:])])
	var out strings.Builder
	for shown, more := 0, true; more && shown < maxFrames; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if strings.HasSuffix(frame.Function, "/cpuexec.call") {
			break
		}
		if !strings.HasPrefix(frame.Function, "runtime.") {
			fmt.Fprintf(&out, "\n\t%s (%s:%d)", frame.Function, frame.File, frame.Line)
			shown++
		}
	}
	return out.String()
}
