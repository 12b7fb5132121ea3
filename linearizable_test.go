package tarn_test

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/anishathalye/porcupine"

	"github.com/tarn/tarn"
)

// linCall writes value to every word of the buffer or, if value is 0, reads it.
type linCall struct{ value uint32 }

// linTorn is what a read gives if the words differ. Nobody writes it.
const linTorn = ^uint32(0)

var linRegister = porcupine.Model{
	Init: func() any { return uint32(0) },
	Step: func(state, input, output any) (bool, any) {
		if call, _ := input.(linCall); call.value != 0 {
			return true, call.value
		}
		return output == state, state
	},
}

// linPerform makes a call in one of the ways that there are, and returns what it read.
func linPerform(t *testing.T, s *tarn.Stream, b tarn.Buffer, words []uint32, call linCall, way int) (uint32, error) {
	var err error
	switch {
	case call.value != 0 && way == 0:
		return 0, s.Fill32(b, call.value)
	case call.value != 0:
		words[0] = call.value
		for n := 1; n < len(words); n *= 2 {
			copy(words[n:], words[:n])
		}
		return 0, s.Write(b, tarn.AsBytes(words))
	case way == 0:
		err = <-s.ReadAsync(t.Context(), tarn.AsBytes(words), b)
	default:
		err = s.ReadInto(t.Context(), tarn.AsBytes(words), b)
	}
	// Each word equals the next only if all are the same.
	if data := tarn.AsBytes(words); string(data[4:]) != string(data[:len(data)-4]) {
		return linTorn, err
	}
	return words[0], err
}

func TestWholeBufferWritesAndReadsAreLinearizable(t *testing.T) {
	for name, c := range map[string]struct {
		size  int64
		calls int
	}{
		"inside a batch":              {256, 400},
		"one chunk":                   {100 << 10, 100},
		"three chunks":                {9 << 20, 16},
		"more chunks than are staged": {21 << 20, 8},
	} {
		t.Run(name, func(t *testing.T) {
			r := concOpen(t, tarn.Config{})
			b := r.alloc(r.stream(), c.size)
			var clock atomic.Int64
			var group sync.WaitGroup
			histories := make([][]porcupine.Operation, 4)
			for client := range histories {
				s, random := r.stream(), rand.New(rand.NewPCG(1, uint64(client)))
				group.Go(func() {
					words := make([]uint32, c.size/4)
					for i := range c.calls {
						var call linCall
						if random.IntN(2) == 0 {
							call.value = uint32(client<<16 + i + 1)
						}
						start := clock.Add(1)
						got, err := linPerform(t, s, b, words, call, random.IntN(4))
						if err != nil {
							t.Error(err)
						}
						histories[client] = append(histories[client],
							porcupine.Operation{ClientId: client, Input: call, Output: got, Call: start, Return: clock.Add(1)})
					}
				})
			}
			group.Wait()
			if history := slices.Concat(histories...); !porcupine.CheckOperations(linRegister, history) {
				t.Errorf("no order explains %+v", history)
			}
			r.close()
		})
	}
}
