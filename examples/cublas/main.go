//go:build linux

// Command cublas multiplies two of tarn's buffers with cuBLAS, between two of tarn's own launches, and checks the
// result. Nothing waits for the GPU until the final read. It needs NVIDIA's driver and libcublas.
package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/cuda"
)

// The matrices have n rows and n columns, and are stored column by column, as cuBLAS has them.
const n = 256

//go:generate go run ../../internal/tools/ptxgen kernels.cu
//go:embed kernels.ptx
var ptx string

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("3 × (2A × B) is right in all %d elements\n", n*n)
}

func run(ctx context.Context) error {
	// Small whole numbers make every sum exact.
	a, b := make([]float32, n*n), make([]float32, n*n)
	for i := range a {
		a[i], b[i] = float32(i%7-3), float32(i%5-1)
	}
	got, err := compute(ctx, a, b)
	for i, element := range got {
		var want float32
		for k := range n {
			want += 3 * 2 * a[k*n+i%n] * b[i/n*n+k]
		}
		if element != want {
			return fmt.Errorf("element %d is %v, and should be %v", i, element, want)
		}
	}
	return err
}

func compute(ctx context.Context, left, right []float32) (_ []float32, err error) {
	gpu, err := cuda.Open(cuda.Options{})
	if err != nil {
		return nil, err
	}
	service, err := tarn.Open(tarn.Config{Backend: gpu})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, service.Close()) }()
	blas, err := openBLAS(gpu)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, blas.close()) }()
	scale, err := service.Compile(tarn.Source{Name: "scale", PTX: ptx, Block: device.Block{X: n}})
	if err != nil {
		return nil, err
	}
	s, err := service.NewStream("example")
	if err != nil {
		return nil, err
	}
	a, errA := tarn.Upload(s, left)
	b, errB := tarn.Upload(s, right)
	c, errC := s.Alloc(4 * n * n)
	defer func() { err = errors.Join(err, a.Release(), b.Release(), c.Release()) }()
	if err := errors.Join(errA, errB, errC); err != nil {
		return nil, err
	}
	err = errors.Join(
		s.Launch(scale, tarn.Grid{X: n}, tarn.InOut(a), tarn.Uniform(float32(2))),
		withPins(gpu, s, blas.multiply, tarn.In(a), tarn.In(b), tarn.Out(c)),
		s.Launch(scale, tarn.Grid{X: n}, tarn.InOut(c), tarn.Uniform(float32(3))))
	if err != nil {
		return nil, err
	}
	return tarn.Download[float32](ctx, s, c)
}

// withPins calls work with the CUDA stream of s and a device pointer for each argument. If it fails, its outputs are
// tainted with the error.
func withPins(gpu *cuda.Backend, s *tarn.Stream, work func(stream uintptr, pointers []uintptr) error, args ...tarn.Arg) (err error) {
	var pins []*tarn.Pin
	defer func() {
		cause := err
		for _, pin := range pins {
			if cause != nil {
				err = errors.Join(err, pin.Fail(cause))
			} else {
				err = errors.Join(err, pin.Unpin())
			}
		}
	}()
	pointers := make([]uintptr, len(args))
	for i, arg := range args {
		pin, err := s.Pin(arg)
		if err != nil {
			return err
		}
		pins = append(pins, pin)
		pointers[i], err = gpu.Pointer(pin.Range)
		if err != nil {
			return err
		}
	}
	// A stream keeps its lane while it has a pin, so all of these have the same one.
	return gpu.OnStream(pins[0].Lane, func(stream uintptr) error { return work(stream, pointers) })
}
