//go:build race

package tarn_test

// poolsLeak is set where sync.Pool drops items on purpose.
const poolsLeak = true
