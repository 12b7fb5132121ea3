package main

import (
	"slices"
	"testing"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
)

func TestStorageKeepsTheContract(t *testing.T) {
	devicetest.Run(t, func(*testing.T) device.Storage { return newStorage() })
}

func TestPinnedOperationsGiveTheBinomialCoefficients(t *testing.T) {
	got, err := square(t.Context(), []float32{1, 1}, 4)
	want := []float32{1}
	for k := range 16 {
		want = append(want, want[k]*float32(16-k)/float32(k+1))
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v and error %v, want %v", got, err, want)
	}
}
