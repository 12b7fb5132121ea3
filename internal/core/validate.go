package core

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/tarn/tarn/device"
)

// Route says how a launch's argument reaches the kernel.
type Route uint8

// The routes.
const (
	InPlace    Route = iota // bound where it lies
	AsUniform               // copied into uniform memory, since a page cannot be bound as both
	ViaScratch              // copied aside and, if written, back: the device cannot bind this range
)

// UniformUnit is the multiple to which WGSL rounds up the size of a uniform struct.
const UniformUnit = 16

func (op *Op) route(i int, limits *device.Limits) Route {
	arg := &op.Accesses[i]
	switch {
	case op.param(i).Binding == device.UniformBlock:
		return AsUniform
	case arg.Size == 0:
		return InPlace
	case arg.Offset&(limits.BindAlignment-1) != 0:
		return ViaScratch
	case arg.Size&(limits.BindGranule-1) != 0 && arg.Offset+arg.Size != arg.Allocation.Size:
		// The backend rounds the binding up. At an allocation's end that takes in padding; here, a neighbour's bytes.
		return ViaScratch
	}
	return InPlace
}

// UniformSpace returns the bytes of uniform memory that size bytes of data take.
func UniformSpace(size int64, limits *device.Limits) int64 {
	return AlignUp(size, max(limits.UniformAlignment, UniformUnit))
}

func (op *Op) routeArg(i int, limits *device.Limits) {
	arg := &op.Accesses[i]
	arg.Route = op.route(i, limits)
	switch arg.Route {
	case AsUniform:
		op.Uniforms += UniformSpace(arg.Size, limits)
	case ViaScratch:
		op.Scratch += AlignUp(arg.Size, limits.Alignment)
	}
}

// argError says which argument an error is about. Its text is made only when asked for, since a launch that names a
// placeholder gets one that nobody reads.
type argError struct {
	cause   error
	program *Program
	index   int
}

func (e *argError) Unwrap() error { return e.cause }

func (e *argError) Error() string {
	switch p, i := e.program, e.index; {
	case p == nil:
		return fmt.Sprintf("%v (argument %d)", e.cause, i+1)
	case i < len(p.Params) && p.Params[i].Name != "":
		return fmt.Sprintf("%v (argument %d, %s, of kernel %q)", e.cause, i+1, p.Params[i].Name, p.Name)
	default:
		return fmt.Sprintf("%v (argument %d of kernel %q)", e.cause, i+1, p.Name)
	}
}

func (op *Op) checkKernel(args int) error {
	switch p := op.Program; {
	case p == nil:
		return errNoKernel
	case p.Shared != op.Shared:
		return Errorf(ErrForeign, "kernel %q was compiled by another service", p.Name)
	case p.Err != nil:
		return p.Err
	case p.released.Load() && !op.ProgramHeld:
		return p.Released()
	case args > MaxArgs:
		return Errorf(ErrLimit, "kernel %q got %d arguments, and a launch takes at most %d", p.Name, args, MaxArgs)
	case p.Params != nil && args != len(p.Params):
		return Errorf(ErrInvalid, "kernel %q takes %s and got %d%s", p.Name, Count(int64(len(p.Params)), "argument"), args, listParams(p.Params))
	}
	return nil
}

var bindingNames = map[device.Binding]string{
	device.ReadWriteStorage: "read_write", device.ReadOnlyStorage: "read", device.UniformBlock: "uniform",
}

// listParams returns the end of a message, such as ": x (read), y (read_write)".
func listParams(params []device.Param) string {
	var list strings.Builder
	separator := ": "
	for i, p := range params {
		name := cmp.Or(p.Name, fmt.Sprint("argument ", i+1))
		fmt.Fprintf(&list, "%s%s (%s)", separator, name, cmp.Or(bindingNames[p.Binding], Count(p.MinSize, "byte")))
		separator = ", "
	}
	return list.String()
}

func (op *Op) checkLimits() error {
	limits, name := &op.Shared.Limits, op.Program.Name
	if g := op.Grid; max(g.X, g.Y, g.Z) > limits.MaxGrid {
		return Errorf(ErrLimit, "kernel %q got a grid of %d×%d×%d, and the device takes %d along an axis",
			name, g.X, g.Y, g.Z, limits.MaxGrid)
	}
	for i := range op.Args() {
		if err := op.checkPointerOrValue(i); err != nil {
			return &argError{err, op.Program, i}
		}
		arg, param := &op.Accesses[i], op.param(i)
		// Most arguments are aligned storage of a good size, and are bound in place.
		if arg.Direction != Inline && (param.Binding == device.ReadWriteStorage || param.Binding == device.ReadOnlyStorage && arg.Direction == Reads) &&
			arg.Size >= param.MinSize && arg.Size <= limits.MaxBinding && arg.Offset&(limits.BindAlignment-1)|arg.Size&(limits.BindGranule-1) == 0 {
			continue
		}
		if err := checkArg(arg, param, limits); err != nil {
			return &argError{err, op.Program, i}
		}
		op.routeArg(i, limits)
	}
	if op.Indirect {
		op.Uniforms += UniformSpace(IndirectSize, limits)
	}
	switch uniform, scratch := op.Uniforms, op.Scratch; {
	case uniform > MaxUniforms:
		return Errorf(ErrLimit, "kernel %q got %d bytes of uniforms, and a launch takes %d", name, uniform, MaxUniforms)
	case scratch > min(MaxScratch, limits.MaxBuffer):
		return Errorf(ErrLimit, "kernel %q got %d bytes of unaligned views, and a launch takes %d: "+
			"start large views at a multiple of %d, with a size that is a multiple of %d",
			name, scratch, min(MaxScratch, limits.MaxBuffer), limits.BindAlignment, limits.BindGranule)
	}
	return nil
}

// These stand for the parameters of a kernel that does not say how it binds them.
var untypedStorage, untypedUniform = device.Param{}, device.Param{Binding: device.UniformBlock}

func (op *Op) param(i int) *device.Param {
	switch {
	case op.Program.Params != nil && op.Program.Params[i].Binding != device.PointerOrValue:
		return &op.Program.Params[i]
	case op.Accesses[i].Direction == Inline:
		return &untypedUniform
	}
	return &untypedStorage
}

// checkPointerOrValue checks an argument against a parameter of which only the size is known.
func (op *Op) checkPointerOrValue(i int) error {
	params := op.Program.Params
	if params == nil || params[i].Binding != device.PointerOrValue {
		return nil
	}
	switch arg, size := &op.Accesses[i], params[i].MinSize; {
	case arg.Direction == Inline && arg.Size != size:
		return Errorf(ErrInvalid, "a uniform of %d bytes was given for a parameter of %d", arg.Size, size)
	case arg.Direction != Inline && size != 8 && size != 16:
		return Errorf(ErrInvalid, "a buffer was given for a parameter of %d bytes, which is no pointer", size)
	}
	return nil
}

func checkArg(arg *Access, param *device.Param, limits *device.Limits) error {
	uniform := param.Binding == device.UniformBlock
	switch {
	case arg.Direction == Inline && !uniform:
		return Errorf(ErrInvalid, "a Uniform was given for a storage binding")
	case arg.Direction&Writes != 0 && param.Binding != device.ReadWriteStorage:
		return Errorf(ErrInvalid, "an Out or InOut was given for a binding that the kernel cannot write")
	case uniform && arg.Size == 0:
		return Errorf(ErrInvalid, "a uniform is empty")
	case arg.Size < param.MinSize:
		return Errorf(ErrRange, "%d bytes were given for a type of %d", arg.Size, param.MinSize)
	case arg.Direction == Inline && param.MinSize > 0 &&
		(arg.Size > AlignUp(param.MinSize, UniformUnit) || arg.scalar && arg.Size > param.MinSize):
		return Errorf(ErrInvalid, "a uniform of %d bytes was given for a type of %d: is a float64 meant to be a float32?",
			arg.Size, param.MinSize)
	case uniform && arg.Size > limits.MaxUniform:
		return Errorf(ErrLimit, "a uniform of %d bytes is above the device's %d", arg.Size, limits.MaxUniform)
	case arg.Size > limits.MaxBinding:
		return Errorf(ErrLimit, "a binding of %d bytes is above the device's %d: pass a view", arg.Size, limits.MaxBinding)
	}
	return nil
}
