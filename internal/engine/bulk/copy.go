// Package bulk copies large slices on several cores. One core moves bytes several times slower than a GPU's bus does.
package bulk

import (
	"runtime"
	"sync"
	"sync/atomic"
)

const (
	// share is the least that is worth waking another core for.
	share    = 1 << 20
	maxCores = 4
	piece    = 256 << 10
)

// Copy is the built-in copy, for slices that do not overlap.
func Copy(dst, src []byte) int {
	n := min(len(dst), len(src))
	if n < 2*share {
		return copy(dst, src)
	}
	// Half the cores are left to the launchers.
	cores := min(n/share, runtime.GOMAXPROCS(0)/2, maxCores)
	if cores < 2 {
		return copy(dst, src)
	}
	spread(dst[:n], src[:n], cores)
	return n
}

// spread hands out pieces to whoever comes for one, so it never waits for a goroutine that has found no core.
func spread(dst, src []byte, cores int) {
	pieces := (len(dst) + piece - 1) / piece
	var taken atomic.Int64
	var left sync.WaitGroup
	left.Add(pieces)
	work := func() {
		for i := int(taken.Add(1)) - 1; i < pieces; i = int(taken.Add(1)) - 1 {
			start, end := i*piece, min((i+1)*piece, len(dst))
			copy(dst[start:end], src[start:end])
			left.Done()
		}
	}
	for range cores - 1 {
		go work()
	}
	work()
	left.Wait()
}
