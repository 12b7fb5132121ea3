package main

import (
	"errors"
	"slices"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/internal/testing/gputest"
)

func TestEvictedSequencesStillGetTheirTokensWithinTheBudget(t *testing.T) {
	gputest.OnEachBackend(t, tarn.Config{Budget: budget}, func(t *testing.T, svc *tarn.Service) {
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

func TestOneCacheGrowsToNearlyTheWholeBudget(t *testing.T) {
	gputest.OnEachBackend(t, tarn.Config{Budget: budget}, func(t *testing.T, svc *tarn.Service) {
		const length = budget / rowSize * 9 / 10
		seq := &sequence{tokens: []uint32{1}}
		if _, err := decode(t.Context(), svc, toyWeights(), []*sequence{seq}, length); err != nil || !slices.Equal(seq.tokens, plainDecode(1, length)) {
			t.Errorf("got %v and error %v, want %v", seq.tokens, err, plainDecode(1, length))
		}
	})
}

func TestASequenceThatCannotFitAloneFailsWithoutALeak(t *testing.T) {
	gputest.OnEachBackend(t, tarn.Config{Budget: budget}, func(t *testing.T, svc *tarn.Service) {
		_, err := decode(t.Context(), svc, toyWeights(), []*sequence{{tokens: []uint32{1}}}, budget/rowSize+1)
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
