package tarn

import (
	"reflect"
	"sync"
	"unsafe"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
)

type (
	// Source is a kernel in one or more forms: WGSL, a Go function for the host backend, or one of CUDA's.
	Source = device.Source

	// Grid counts workgroups. In a launch, a Y or Z of 0 means 1, and an X of 0 means that nothing runs and no
	// taint changes.
	Grid = device.Grid
)

// Kernel is a compiled kernel, which any stream of its service may launch.
type Kernel core.KernelHandle

// Release frees the kernel once queued launches and graphs are done with it. Closing the service does so too.
func (k *Kernel) Release() error { return (*core.KernelHandle)(k).Release() }

// Arg is one argument of a launch: [In], [Out], [InOut], [Uniform] or [UniformBytes].
type Arg core.Arg

// In passes a buffer that the kernel only reads. It suits storage and uniform bindings alike.
func In(b Buffer) Arg { return Arg(core.BufferArg(core.Buffer(b), core.Reads)) }

// Out passes a buffer that the kernel wholly overwrites without reading it, so the launch clears its taints.
func Out(b Buffer) Arg { return Arg(core.BufferArg(core.Buffer(b), core.Writes)) }

// InOut passes a buffer that the kernel reads and writes, or writes only part of.
func InOut(b Buffer) Arg { return Arg(core.BufferArg(core.Buffer(b), core.Reads|core.Writes)) }

// Uniform passes a copy of value, as it lies in memory, to a uniform binding. Its type must be made of sized numbers,
// arrays and structs, and be laid out as the shader's is. Any other type, or a size that cannot be the binding's,
// fails the launch.
func Uniform[T any](value T) Arg {
	t := reflect.TypeFor[T]()
	if err := checkPlain(t); err != nil {
		return Arg(core.BadArg(err))
	}
	scalar := t.Kind() != reflect.Struct && t.Kind() != reflect.Array
	return Arg(core.UniformArg(unsafe.Slice((*byte)(unsafe.Pointer(&value)), unsafe.Sizeof(value)), scalar))
}

// UniformBytes passes a copy of data to a uniform binding.
func UniformBytes(data []byte) Arg { return Arg(core.UniformArg(data, false)) }

var plainTypes sync.Map // has each reflect.Type that passed

func checkPlain(t reflect.Type) error {
	if _, known := plainTypes.Load(t); known {
		return nil
	}
	if part := unsized(t); part != nil {
		return core.Errorf(ErrInvalid, "a uniform of type %v has a part of type %v, which a shader cannot read: "+
			"use sized numbers such as uint32 and float32", t, part)
	}
	plainTypes.Store(t, struct{}{})
	return nil
}

// unsized returns a part of t that is not a sized number, or nil.
func unsized(t reflect.Type) reflect.Type {
	switch kind := t.Kind(); {
	case kind == reflect.Array:
		return unsized(t.Elem())
	case kind == reflect.Struct:
		for field := range t.Fields() {
			if part := unsized(field.Type); part != nil {
				return part
			}
		}
	case kind < reflect.Int8 || kind > reflect.Complex128 || kind == reflect.Uint || kind == reflect.Uintptr:
		return t
	}
	return nil
}

// Launch queues a kernel. The arguments follow the kernel's bindings, by group and then by binding, or a CUDA
// kernel's parameters.
//
// A view that the device cannot bind where it lies, because of its offset or size, is copied aside and back. A launch
// takes up to 64 MiB of such views, 128 KiB of uniforms and 256 arguments.
func (s *Stream) Launch(k *Kernel, grid Grid, args ...Arg) error {
	return s.launch(k, grid, nil, args)
}

// LaunchIndirect is Launch with the grid read on the device, from the first three uint32 values of a buffer.
// If any of them is 0, nothing runs; tarn cannot see that, so pass such a launch's outputs as [InOut].
func (s *Stream) LaunchIndirect(k *Kernel, grid Buffer, args ...Arg) error {
	return s.launch(k, Grid{}, (*core.Buffer)(&grid), args)
}

func (s *Stream) launch(k *Kernel, grid Grid, indirect *core.Buffer, args []Arg) error {
	op := s.newOp()
	op.BeginLaunch(s.shared, (*core.KernelHandle)(k))
	for i := range args {
		arg := (*core.Arg)(&args[i])
		op.AddArg(i, arg, arg.Buffer())
	}
	op.EndLaunch(len(args), grid, indirect)
	return s.do(op, nil)
}
