package core

import (
	"slices"

	"github.com/tarn/tarn/device"
)

// Access is a range of a held allocation or, if Direction is Inline, of its operation's Data.
type Access struct {
	Allocation   *Allocation
	Offset, Size int64
	Direction    Direction
	Route        Route // of a launch's argument
	// Padded is set if padding follows the range though its allocation goes on, as it does for a temporary that lies
	// over a larger one.
	Padded bool
	scalar bool // Inline data is one number
}

// OpKind says what an operation does.
type OpKind uint8

// The kinds of operation, with their accesses.
const (
	Launch     OpKind = iota // the arguments, then the grid if it is indirect
	Copy                     // destination, source
	Fill                     // destination
	Write                    // destination
	Read                     // source
	Check                    // any number, whose taints are reported
	Pin                      // the range given to a framework
	Moved                    // the allocation
	Captured                 // the outputs of a recording that failed
	Flush                    // none
	Spill                    // the allocation; this and the rest are never logged
	Prefetch                 // the allocation
	ClearTaint               // the range
	Resize                   // the allocation
)

var opNames = [...]string{"launch", "copy", "fill", "write", "read", "sync", "pin", "move", "capture", "flush", "spill", "prefetch", "clearing of a taint", "resize"}

func (k OpKind) String() string { return opNames[k] }

// Op is a checked operation that holds its allocations. Its slices are reused, so a warm one allocates nothing.
type Op struct {
	Kind     OpKind
	Scope    Scope
	Shared   *Shared
	Accesses []Access
	// Err is why the operation was rejected. It then only taints the ranges that it should have written.
	Err error

	Program  *Program
	Grid     device.Grid
	Indirect bool
	// ProgramHeld is set if the caller took a reference to Program earlier, so that its release since does not matter.
	ProgramHeld bool
	Pattern     uint32
	// Data holds a launch's uniforms.
	Data []byte
	// Uniforms and Scratch are the bytes of each memory that a launch takes.
	Uniforms, Scratch int64
}

// Limits of one launch.
const (
	MaxArgs = 256
	// MaxUniforms bounds the uniforms, each rounded up to the device's alignment.
	MaxUniforms = 128 << 10
	// MaxScratch bounds the views that the device cannot bind where they are, and that are copied aside instead.
	MaxScratch = 64 << 20
	// IndirectSize is the size of an indirect grid.
	IndirectSize = 12
)

// Begin empties the operation for a new use.
func (op *Op) Begin(kind OpKind, shared *Shared) {
	op.Kind, op.Shared, op.Indirect, op.Uniforms, op.Scratch = kind, shared, false, 0, 0
	op.Accesses, op.Data = op.Accesses[:0], op.Data[:0]
}

// Done drops the operation's holds.
func (op *Op) Done() {
	for i := range op.Accesses {
		if a := op.Accesses[i].Allocation; a != nil {
			a.Drop()
		}
	}
	op.Accesses, op.Err, op.Program = op.Accesses[:0], nil, nil
}

// Clone returns a copy that shares nothing but the allocations, on which it has no holds.
func (op *Op) Clone() Op {
	clone := *op
	clone.Accesses, clone.Data = slices.Clone(op.Accesses), slices.Clone(op.Data)
	return clone
}

// Add holds a buffer for the operation. A bad handle rejects the operation.
func (op *Op) Add(b Buffer, dir Direction) {
	if err := op.hold(&b, dir); err != nil {
		op.reject(err)
	}
}

// hold checks a handle, and holds its allocation until Done.
func (op *Op) hold(b *Buffer, dir Direction) error {
	var a *Allocation
	// The common case: the first owner, which still has it.
	if t := b.owner; t != nil && t == &t.of.owner && t.of.Table.Shared == op.Shared && !op.Shared.closed.Load() {
		if state := t.state.Load(); state&genMask == b.gen&^isView && t.state.CompareAndSwap(state, state+1) {
			a = t.of
		}
	}
	if a == nil {
		var err error
		a, err = op.Shared.Hold(*b)
		if err != nil {
			return err
		}
	}
	op.Accesses = append(op.Accesses, Access{})
	access := &op.Accesses[len(op.Accesses)-1]
	access.Allocation, access.Offset, access.Size, access.Direction = a, b.offset, b.size, dir
	return nil
}

func (op *Op) reject(err error) {
	if op.Err == nil {
		op.Err = err
	}
}

// RejectRevoked treats a buffer that has been revoked since it was added as one that had been released before.
func (op *Op) RejectRevoked() {
	op.Accesses = slices.DeleteFunc(op.Accesses, func(access Access) bool {
		a := access.Allocation
		if a == nil || a.CheckRevoked() == nil {
			return false
		}
		a.Drop()
		op.reject(errReleased)
		return true
	})
}

// SetPrefix makes the operation use the first size bytes of b. If they do not fit it is rejected and uses none.
func (op *Op) SetPrefix(kind OpKind, shared *Shared, b Buffer, dir Direction, size int64) {
	op.Begin(kind, shared)
	op.Add(b, dir)
	if op.Err != nil {
		return
	}
	if size > b.size {
		op.Done()
		op.Err = misfit(kind, size, b)
		return
	}
	op.Accesses[0].Size = size
}

// SetBuffer makes the operation one that is about a buffer as a whole.
func (op *Op) SetBuffer(kind OpKind, shared *Shared, b Buffer) {
	op.Begin(kind, shared)
	op.Add(b, Reads)
}

// SetCopy makes the operation copy src to the start of dst. If src is bad or too long, all of dst is its output.
func (op *Op) SetCopy(shared *Shared, dst, src Buffer) {
	op.Begin(Copy, shared)
	op.Add(dst, Writes)
	op.Add(src, Reads)
	switch {
	case op.Err != nil:
	case src.size > dst.size:
		op.Err = misfit(Copy, src.size, dst)
	default:
		op.Accesses[0].Size = src.size
	}
}

func misfit(kind OpKind, size int64, b Buffer) error {
	return Errorf(ErrRange, "a %v of %d bytes does not fit in a buffer of %d", kind, size, b.size)
}

// SetFill makes the operation repeat pattern over dst.
func (op *Op) SetFill(shared *Shared, dst Buffer, pattern uint32) {
	op.SetPrefix(Fill, shared, dst, Writes, dst.size)
	op.Pattern = pattern
}

// SetPin makes the operation hand a buffer to a framework.
func (op *Op) SetPin(shared *Shared, arg Arg) {
	op.Begin(Pin, shared)
	if arg.direction&(Reads|Writes) == 0 {
		op.reject(Errorf(ErrInvalid, "only an In, Out or InOut argument can be pinned"))
		return
	}
	op.Add(arg.buffer, arg.direction)
}

// BeginLaunch starts to make the operation a launch. Pass each argument to AddArg, and then call EndLaunch.
func (op *Op) BeginLaunch(shared *Shared, k *KernelHandle) {
	op.Begin(Launch, shared)
	if k != nil && k.p.Shared != nil {
		op.Program = &k.p
	}
}

// AddArg adds the argument with index i. Unless that is a uniform, it binds b.
func (op *Op) AddArg(i int, arg *Arg, b *Buffer) {
	if err := op.addArg(arg, b); err != nil && op.Err == nil {
		op.Err = &argError{err, op.Program, i}
	}
}

// EndLaunch checks a launch that was given so many arguments. If indirect is not nil, it holds the grid.
func (op *Op) EndLaunch(args int, grid device.Grid, indirect *Buffer) {
	if indirect != nil {
		op.addIndirect(*indirect)
	}
	// A grid is written Grid{X: n}, so the other axes default to 1. X alone can ask for no work.
	op.Grid = device.Grid{X: grid.X, Y: max(grid.Y, 1), Z: max(grid.Z, 1)}
	if err := op.checkKernel(args); err != nil {
		op.Err = err
	} else if op.Err == nil {
		op.Err = op.checkLimits()
	}
}

func (op *Op) addArg(arg *Arg, b *Buffer) error {
	if arg.direction != Inline {
		return op.hold(b, arg.direction)
	}
	data := arg.small[:arg.length]
	if arg.large != nil {
		data = *arg.large
	}
	if limit := op.Shared.Limits.MaxUniform; int64(len(data)) > limit {
		return Errorf(ErrLimit, "a uniform of %d bytes is above the device's %d", len(data), limit)
	}
	op.Accesses = append(op.Accesses, Access{Offset: int64(len(op.Data)), Size: int64(len(data)), Direction: Inline, scalar: arg.scalar})
	op.Data = append(op.Data, data...)
	return arg.err
}

func (op *Op) addIndirect(b Buffer) {
	op.Indirect = true
	op.Add(b, Reads)
	if op.Err != nil {
		return
	}
	if b.size < IndirectSize {
		op.reject(Errorf(ErrRange, "an indirect grid takes %d bytes, and the buffer has %d", IndirectSize, b.size))
		return
	}
	op.Accesses[len(op.Accesses)-1].Size = IndirectSize
}

// Args returns the accesses that a launch binds.
func (op *Op) Args() []Access {
	if op.Indirect {
		return op.Accesses[:len(op.Accesses)-1]
	}
	return op.Accesses
}

// Outputs returns an operation that was rejected with cause, and should have written all that ops write.
func Outputs(kind OpKind, ops []Op, cause error) *Op {
	failed := &Op{Kind: kind, Err: cause}
	for _, op := range ops {
		for _, access := range op.Accesses {
			if access.Direction&Writes != 0 {
				failed.Accesses = append(failed.Accesses, access)
			}
		}
	}
	return failed
}
