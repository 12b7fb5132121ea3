// Package bulk copies large slices on several cores. One core moves bytes several times slower than a GPU's bus does.
package bulk

import (
	"runtime"
	"sync/atomic"
)

const (
	// share is the least that is worth another core's help.
	share    = 512 << 10
	maxCores = 8
	piece    = 64 << 10
	// Waking a core takes about as long as a copy does, and a transfer is many copies in quick succession. So a helper
	// looks for the next so many times, or for about 200 µs, before it ends.
	looks = 1 << 18
	// looksPerYield lets other goroutines have the helper's core meanwhile.
	looksPerYield = 1 << 13
)

// job is a copy whose pieces go to whoever comes for one, so it never waits for a goroutine that has found no core.
type job struct {
	dst, src     []byte
	pieces       int64
	taken, ended atomic.Int64
}

var (
	// latest is the job that the helpers work on, or nil. The owner of an earlier one finishes that itself.
	latest  atomic.Pointer[job]
	helpers atomic.Int64
)

// Copy is the built-in copy, for slices that do not overlap.
func Copy(dst, src []byte) int { return CopyAfter(func() {}, dst, src) }

// CopyAfter is Copy for a caller that has something else to do first, while the other cores begin.
func CopyAfter(first func(), dst, src []byte) int {
	n, cores := min(len(dst), len(src)), 1
	if n >= 4*share {
		cores = min(n/share, runtime.GOMAXPROCS(0)/2, maxCores) // Half of them are left to the launchers.
	}
	if cores < 2 {
		first()
		return copy(dst, src)
	}
	j := &job{dst: dst[:n], src: src[:n], pieces: int64((n + piece - 1) / piece)}
	latest.Store(j)
	for range int64(cores-1) - helpers.Load() {
		helpers.Add(1)
		go help()
	}
	first()
	j.work()
	latest.CompareAndSwap(j, nil)
	for look := 1; j.ended.Load() < j.pieces; look++ {
		pause(look)
	}
	return n
}

func (j *job) work() {
	for i := j.taken.Add(1) - 1; i < j.pieces; i = j.taken.Add(1) - 1 {
		start, end := int(i)*piece, min(int(i+1)*piece, len(j.dst))
		move(j.dst[start:end], j.src[start:end])
		j.ended.Add(1)
	}
}

func help() {
	defer helpers.Add(-1)
	var last *job
	for look := 1; look < looks; look++ {
		if j := latest.Load(); j != nil && j != last {
			j.work()
			last, look = j, 0
		}
		pause(look + 1)
	}
}

func pause(look int) {
	if look%looksPerYield == 0 {
		runtime.Gosched()
	}
}
