//go:build !race

package tarn_test

const poolsLeak = false
