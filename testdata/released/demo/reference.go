package main

import (
	"fmt"
	"math"
)

// tolerance is relative. It is far above float32's rounding in this network, and far below the effect of one wrong weight.
const tolerance = 1e-3

// reference classifies one row in float64, straight from the definitions. It shares no code with the kernels.
func reference(layers *[depth]layer, row []float32) []float64 {
	values := make([]float64, len(row))
	for i, v := range row {
		values[i] = float64(v)
	}
	for n, l := range layers {
		outputs := make([]float64, len(l.bias))
		for j := range outputs {
			sum := float64(l.bias[j])
			for i, v := range values {
				sum += v * float64(l.weights[i*len(outputs)+j])
			}
			if sum > 0 || n == depth-1 {
				outputs[j] = sum
			}
		}
		values = outputs
	}
	probabilities := make([]float64, len(values))
	for i, own := range values {
		var odds float64
		for _, other := range values {
			odds += math.Exp(other - own)
		}
		probabilities[i] = 1 / odds
	}
	return probabilities
}

// compare describes the first difference between a request's result and the reference.
func compare(layers *[depth]layer, r *request, got []float32) error {
	features, classes := widths[0], widths[depth]
	if len(got) != r.rows*classes {
		return fmt.Errorf("it has %d values, and should have %d", len(got), r.rows*classes)
	}
	for row := range r.rows {
		for class, want := range reference(layers, r.input[row*features:][:features]) {
			have := float64(got[row*classes+class])
			if math.IsNaN(have) || math.Abs(have-want) > tolerance*want {
				return fmt.Errorf("row %d, class %d is %g, and should be %g", row, class, have, want)
			}
		}
	}
	return nil
}
