// Package bench holds tarn's benchmarks, and the tests of its memory figures on the traces. The script bench/run
// prints the benchmarks beside their peers; docs/performance.md has the results.
package bench
