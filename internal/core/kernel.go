package core

import (
	"sync/atomic"

	"github.com/tarn/tarn/device"
)

// KernelHandle is what tarn.Kernel is made of. It shows programs none of the fields of its Program.
type KernelHandle struct {
	p Program
}

// Program is a compiled kernel. Only its counts change once Compile has returned.
type Program struct {
	Shared *Shared
	Name   string
	// Params is nil if the backend cannot list them.
	Params []device.Param
	// Err is why the kernel did not compile.
	Err error
	ID  device.Kernel
	// Index finds what the timeline keeps for the kernel.
	Index int32
	// Free ends the program, once its owner has released it and nothing holds it.
	Free     func()
	released atomic.Bool
	// holds counts the launches that have been posted, less 1 once the owner has gone. At -1 the program has ended.
	holds atomic.Int64
}

// Hold keeps a program for a launch that will be logged later, unless it has ended.
func (p *Program) Hold() bool {
	for n := p.holds.Load(); n >= 0; n = p.holds.Load() {
		if p.holds.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

// Drop ends a hold, and reports whether the caller must end the program.
func (p *Program) Drop() bool { return p.holds.Add(-1) < 0 }

// ProgramOf returns the inside of k.
func ProgramOf(k *KernelHandle) *Program { return &k.p }

// Release drops the owner's reference.
func (k *KernelHandle) Release() error {
	if k == nil || k.p.Shared == nil {
		return errNoKernel
	}
	if k.p.Shared.closed.Load() {
		return ErrServiceClosed
	}
	if k.p.released.Swap(true) {
		return k.p.Released()
	}
	if k.p.Err == nil && k.p.Drop() {
		k.p.Free()
	}
	return nil
}

// Released returns the error for using the kernel after its release.
func (p *Program) Released() error { return Errorf(ErrReleased, "kernel %q has been released", p.Name) }

var errNoKernel = Errorf(ErrInvalid, "the kernel is not one that Compile returned")
