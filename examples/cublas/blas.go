//go:build linux

package main

import (
	"fmt"

	"github.com/ebitengine/purego"

	"github.com/tarn/tarn/device/cuda"
)

// blas is a cuBLAS handle, with the four calls that the example makes.
type blas struct {
	gpu    *cuda.Backend
	handle uintptr

	create    func(handle *uintptr) int32
	destroy   func(handle uintptr) int32
	setStream func(handle, stream uintptr) int32
	sgemm     func(handle uintptr, opA, opB, m, n, k int32, alpha *float32, a uintptr, lda int32, b uintptr, ldb int32,
		beta *float32, c uintptr, ldc int32) int32
}

func openBLAS(gpu *cuda.Backend) (*blas, error) {
	library, err := purego.Dlopen("libcublas.so.13", purego.RTLD_NOW)
	if err != nil {
		library, err = purego.Dlopen("libcublas.so.12", purego.RTLD_NOW)
	}
	if err != nil {
		return nil, fmt.Errorf("cuBLAS 12 or 13 must be on the library path: %w", err)
	}
	b := &blas{gpu: gpu}
	purego.RegisterLibFunc(&b.create, library, "cublasCreate_v2")
	purego.RegisterLibFunc(&b.destroy, library, "cublasDestroy_v2")
	purego.RegisterLibFunc(&b.setStream, library, "cublasSetStream_v2")
	purego.RegisterLibFunc(&b.sgemm, library, "cublasSgemm_v2")
	// A handle belongs to the context that is current when it is made, and OnStream provides tarn's.
	return b, gpu.OnStream(0, func(uintptr) error { return status("cublasCreate", b.create(&b.handle)) })
}

func (b *blas) close() error {
	return b.gpu.OnStream(0, func(uintptr) error { return status("cublasDestroy", b.destroy(b.handle)) })
}

// multiply queues the product of the first two matrices into the third.
func (b *blas) multiply(stream uintptr, matrices []uintptr) error {
	if err := status("cublasSetStream", b.setStream(b.handle, stream)); err != nil {
		return err
	}
	alpha, beta := float32(1), float32(0)
	return status("cublasSgemm", b.sgemm(b.handle, 0, 0, n, n, n, &alpha, matrices[0], n, matrices[1], n, &beta, matrices[2], n))
}

func status(call string, code int32) error {
	if code != 0 {
		return fmt.Errorf("%s gave status %d", call, code)
	}
	return nil
}
