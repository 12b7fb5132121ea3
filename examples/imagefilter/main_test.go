package main

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/internal/testing/gputest"
)

func TestBandsGiveTheSameImageAsOnePlainLoop(t *testing.T) {
	gputest.OnEachBackend(t, tarn.Config{}, func(t *testing.T, svc *tarn.Service) {
		random := rand.New(rand.NewPCG(1, 2))
		// Rows of 64 pixels can be bound in place, and those of 101 cannot.
		for _, size := range []struct{ width, height int }{{64, 2 * streams * bandRows}, {101, 241}, {1, 1}} {
			pixels := make([]uint32, size.width*size.height)
			for i := range pixels {
				pixels[i] = random.Uint32N(256)
			}
			got, err := blur(t.Context(), svc, pixels, size.width)
			if err != nil {
				t.Fatal(err)
			}
			if !slices.Equal(got, plainBlur(pixels, size.width, size.height)) {
				t.Errorf("%+v: the image differs from the reference", size)
			}
		}
	})
}

func plainBlur(pixels []uint32, width, height int) (blurred []uint32) {
	for y := range height {
		for x := range width {
			var sum uint32
			for _, row := range []int{max(y-1, 0), y, min(y+1, height-1)} {
				for _, column := range []int{max(x-1, 0), x, min(x+1, width-1)} {
					sum += pixels[row*width+column]
				}
			}
			blurred = append(blurred, sum/9)
		}
	}
	return blurred
}
