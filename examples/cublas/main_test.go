//go:build linux

package main

import (
	"testing"

	"github.com/tarn/tarn/internal/testing/cudatest"
)

func TestTheProductIsRight(t *testing.T) {
	if !cudatest.Real() {
		t.Skip("cuBLAS needs a real GPU: set TARN_TEST_CUDA=1")
	}
	if err := run(t.Context()); err != nil {
		t.Error(err)
	}
}
