package main

import (
	"math"
	"math/rand/v2"
)

// widths are those of the network's input, its two hidden layers and its output.
var widths = [...]int{96, 192, 128, 10}

const (
	depth      = len(widths) - 1
	maxBatch   = 64
	fixedBatch = 32 // with --capture
)

// layer computes input × weights + bias. The weights have a row for each input.
type layer struct{ weights, bias []float32 }

// request asks for the class probabilities of each row of its input.
type request struct {
	id, rows int
	input    []float32
	// crosses makes the request finish on another stream than it began on.
	crosses bool
	// faulty makes its first launch one that the device cannot run.
	faulty bool
}

// workload is made up, and the same in every run.
type workload struct {
	layers   [depth]layer
	requests []request
}

func newWorkload(o options) *workload {
	random := rand.New(rand.NewPCG(1, 2))
	noise := func(n int, scale float64) []float32 {
		values := make([]float32, n)
		for i := range values {
			values[i] = float32(random.NormFloat64() * scale)
		}
		return values
	}
	w := &workload{requests: make([]request, o.requests)}
	for i := range w.layers {
		in, out := widths[i], widths[i+1]
		w.layers[i] = layer{weights: noise(in*out, math.Sqrt(2/float64(in))), bias: noise(out, 0.5)}
	}
	// Each input starts at its own place in one array, so no two are alike and many take little memory.
	inputs := noise(o.requests+maxBatch*widths[0], 1)
	for id := range w.requests {
		rows := fixedBatch
		if !o.capture {
			rows = 1 + random.IntN(maxBatch)
		}
		faulty := o.fail && id == o.requests/2
		w.requests[id] = request{
			id: id, rows: rows, input: inputs[id:][:rows*widths[0]],
			crosses: o.streams > 1 && (id%3 == 2 || faulty), faulty: faulty,
		}
	}
	return w
}
