// Framework keeps its own device and its own operations, and uses tarn only for memory.
//
// It gives tarn a device.Storage, and pins buffers for as long as an operation needs their addresses.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/tarn/tarn"
)

type framework struct {
	device *storage
	stream *tarn.Stream
}

// do runs op on the memory of args. Pin submits earlier work, which on this device also finishes it.
func (f framework) do(op func(values [][]float32), args ...tarn.Arg) (err error) {
	var values [][]float32
	for _, arg := range args {
		pin, pinErr := f.stream.Pin(arg)
		if pinErr != nil {
			return pinErr
		}
		defer func() { err = errors.Join(err, pin.Unpin()) }()
		values = append(values, tarn.As[float32](f.device.bytes(pin.Range)))
	}
	op(values)
	return nil
}

// convolve returns a new buffer with the product of two polynomials.
func (f framework) convolve(a, b tarn.Buffer) (tarn.Buffer, error) {
	product, err := f.stream.Alloc(a.Size()+b.Size()-4, tarn.Label("product"), tarn.Zeroed())
	if err != nil {
		return tarn.Buffer{}, err
	}
	err = f.do(func(values [][]float32) {
		for i, x := range values[0] {
			for j, y := range values[1] {
				values[2][i+j] += x * y
			}
		}
	}, tarn.In(a), tarn.In(b), tarn.InOut(product))
	if err != nil {
		return tarn.Buffer{}, errors.Join(err, product.Release())
	}
	return product, nil
}

// square squares a polynomial the given number of times.
func square(ctx context.Context, coefficients []float32, times int) (_ []float32, err error) {
	f := framework{device: newStorage()}
	svc, err := tarn.Open(tarn.Config{Backend: f.device})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, svc.Close()) }()
	if f.stream, err = svc.NewStream("framework"); err != nil {
		return nil, err
	}
	x, err := tarn.Upload(f.stream, coefficients)
	if err != nil {
		return nil, err
	}
	for range times {
		next, err := f.convolve(x, x)
		if err := errors.Join(err, x.Release()); err != nil {
			return nil, err
		}
		x = next
	}
	result, err := tarn.Download[float32](ctx, f.stream, x)
	return result, errors.Join(err, x.Release())
}

func main() {
	binomials, err := square(context.Background(), []float32{1, 1}, 3)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("(1 + x)^8 has the coefficients", binomials)
}
