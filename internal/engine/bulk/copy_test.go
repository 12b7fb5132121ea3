package bulk

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"testing"
)

func TestMoveTakesAnyAlignmentAndSparesItsNeighbours(t *testing.T) {
	src := make([]byte, 300)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src)
	for offset := range 70 {
		for size := range 200 {
			got, want := make([]byte, len(src)), make([]byte, len(src))
			move(got[offset:][:size], src[3:][:size])
			if copy(want[offset:], src[3:][:size]); !bytes.Equal(got, want) {
				t.Fatalf("%d bytes at %d came out wrong", size, offset)
			}
		}
	}
}

func TestCopyAgreesWithTheBuiltIn(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2 * maxCores))
	src := make([]byte, 9*share)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src)
	sizes := []int{0, 4*share - 1, 4 * share, 5*share + 1, 8*share + piece - 1, 9 * share}
	for _, to := range sizes {
		for _, from := range sizes {
			got, want := make([]byte, len(src)), make([]byte, len(src))
			if n := Copy(got[:to], src[:from]); n != copy(want[:to], src[:from]) || !bytes.Equal(got, want) {
				t.Errorf("%d bytes into %d: %d were copied, or wrong ones", from, to, n)
			}
		}
	}
}
