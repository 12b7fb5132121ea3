package main

import (
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/device/wgpu"
)

func TestEvictedSequencesStillGetTheirTokensWithinTheBudget(t *testing.T) {
	onEachBackend(t, tarn.Config{Budget: budget}, func(t *testing.T, svc *tarn.Service) {
		const length = 60
		var queue []*sequence
		for prompt := range uint32(6) {
			queue = append(queue, &sequence{tokens: []uint32{prompt}})
		}
		evictions, err := decode(t.Context(), svc, toyWeights(), queue, length)
		if err != nil || evictions == 0 {
			t.Fatalf("got %d evictions and error %v, want some and none", evictions, err)
		}
		for prompt, seq := range queue {
			if want := plainDecode(uint32(prompt), length); !slices.Equal(seq.tokens, want) {
				t.Errorf("got %v, want %v", seq.tokens, want)
			}
		}
		if report, err := svc.Report(); err != nil || report.Totals.PeakReserved > budget {
			t.Errorf("reserved %d bytes of a budget of %d, with error %v", report.Totals.PeakReserved, budget, err)
		}
	})
}

func TestASequenceThatCannotFitAloneFailsWithoutALeak(t *testing.T) {
	onEachBackend(t, tarn.Config{Budget: budget}, func(t *testing.T, svc *tarn.Service) {
		_, err := decode(t.Context(), svc, toyWeights(), []*sequence{{tokens: []uint32{1}}}, budget/rowSize)
		if !errors.Is(err, tarn.ErrOutOfMemory) {
			t.Errorf("got %v, want ErrOutOfMemory", err)
		}
	})
}

// plainDecode is the model with a running hash in place of a cache.
func plainDecode(prompt uint32, length int) []uint32 {
	weights, tokens, hash := toyWeights(), []uint32{prompt}, uint32(0)
	for row := range length - 1 {
		for i := row * rowWords; i < (row+1)*rowWords; i += 1024 {
			hash = hash*31 + weights[tokens[row]] + uint32(i)
		}
		tokens = append(tokens, hash>>24)
	}
	return tokens
}

// onEachBackend runs test on the host and on wgpu. Closing the service fails the test if a buffer leaked.
func onEachBackend(t *testing.T, config tarn.Config, test func(*testing.T, *tarn.Service)) {
	for _, name := range []string{"host", "wgpu"} {
		t.Run(name, func(t *testing.T) {
			if name == "host" {
				config.Backend = host.New(host.Options{})
			} else if gpu, err := wgpu.Open(wgpu.Options{}); err == nil {
				config.Backend = gpu
			} else if os.Getenv("TARN_REQUIRE_WGPU") == "1" {
				t.Fatal(err)
			} else {
				t.Skip(err)
			}
			svc, err := tarn.Open(config)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() {
				if err := svc.Close(); err != nil {
					t.Error(err)
				}
			})
			test(t, svc)
		})
	}
}
