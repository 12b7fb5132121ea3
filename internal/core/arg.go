package core

import (
	"sync/atomic"

	"github.com/tarn/tarn/device"
)

// Direction says how an operation uses a range.
type Direction uint8

// The directions. Reads and Writes combine; Inline is data that the operation carries, with no allocation.
const (
	Reads Direction = 1 << iota
	Writes
	Inline
)

// Arg is one argument of a launch. Make it with In, Out, InOut or Uniform.
type Arg struct {
	buffer    Buffer
	direction Direction
	// A small uniform lies in the Arg itself, so that passing one allocates nothing.
	length uint8
	scalar bool
	small  [64]byte
	large  *[]byte
	err    error
}

// BufferArg returns an argument that binds b.
func BufferArg(b Buffer, dir Direction) Arg { return Arg{buffer: b, direction: dir} }

// UniformArg returns an argument that carries a copy of data, which is one number if scalar is set.
func UniformArg(data []byte, scalar bool) Arg {
	arg := Arg{direction: Inline, scalar: scalar}
	if len(data) > len(arg.small) {
		arg.large = new(append([]byte(nil), data...))
		return arg
	}
	arg.length = uint8(copy(arg.small[:], data))
	return arg
}

// BadArg returns an argument that fails its launch with err.
func BadArg(err error) Arg { return Arg{direction: Inline, err: err} }

// Kernel is a compiled kernel. Any stream of its service may launch it.
type Kernel struct {
	p Program
}

// Program is the inside of a [Kernel].
type Program struct {
	Service *Service
	Name    string
	// Params is nil if the backend cannot list them.
	Params []device.Param
	// Err is why the kernel did not compile.
	Err error
	// Free drops the caller's claim on the device.
	Free     func()
	released atomic.Bool

	// Under the device's turn.
	ID      device.Kernel
	Users   int // the caller, and each launch that is posted or recorded
	LastUse device.Fence
}

// ProgramOf returns the inside of k.
func ProgramOf(k *Kernel) *Program { return &k.p }

// Release frees the kernel once queued launches and graphs are done with it. Closing the service does so too.
func (k *Kernel) Release() error {
	if k == nil || k.p.Service == nil {
		return errNoKernel
	}
	if k.p.Service.closed.Load() {
		return ErrServiceClosed
	}
	if k.p.released.Swap(true) {
		return k.p.Released()
	}
	if k.p.Err == nil {
		k.p.Free()
	}
	return nil
}

// Released returns the error for using the kernel after its release.
func (p *Program) Released() error { return Errorf(ErrReleased, "kernel %q has been released", p.Name) }

var errNoKernel = Errorf(ErrInvalid, "the kernel is not one that Compile returned")
