package main

import (
	_ "embed"
	"math"
	"slices"

	"github.com/tarn/tarn"
)

// shader has the kernels for a GPU. The functions below are the same kernels for the host.
//
//go:embed kernels.wgsl
var shader string

// shape is the shader's Shape.
type shape struct{ Rows, Inner, Columns uint32 }

func shapeOf(arg []byte) (rows, inner, columns int) {
	s := tarn.As[uint32](arg)
	return int(s[0]), int(s[1]), int(s[2])
}

// gridFor returns enough of the shader's workgroups for n invocations.
func gridFor(n int) tarn.Grid { return tarn.Grid{X: uint32(n+63) / 64} }

func matmul(_ tarn.Grid, args [][]byte) error {
	x, weights, y := tarn.As[float32](args[0]), tarn.As[float32](args[1]), tarn.As[float32](args[2])
	rows, inner, columns := shapeOf(args[3])
	clear(y)
	for row := range rows {
		sums := y[row*columns:][:columns]
		for k, factor := range x[row*inner:][:inner] {
			for column, weight := range weights[k*columns:][:columns] {
				sums[column] += factor * weight
			}
		}
	}
	return nil
}

func bias(_ tarn.Grid, args [][]byte) error {
	weights, y := tarn.As[float32](args[0]), tarn.As[float32](args[1])
	for i := range y {
		y[i] += weights[i%len(weights)]
	}
	return nil
}

func relu(_ tarn.Grid, args [][]byte) error {
	y := tarn.As[float32](args[0])
	for i := range y {
		y[i] = max(y[i], 0)
	}
	return nil
}

func softmax(_ tarn.Grid, args [][]byte) error {
	_, _, columns := shapeOf(args[1])
	for row := range slices.Chunk(tarn.As[float32](args[0]), columns) {
		top, sum := slices.Max(row), float32(0)
		for i := range row {
			row[i] = float32(math.Exp(float64(row[i] - top)))
			sum += row[i]
		}
		for i := range row {
			row[i] /= sum
		}
	}
	return nil
}
