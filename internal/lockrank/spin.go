package lockrank

import (
	"runtime"
	"time"
)

// SpinMutex is a Mutex for short work that many cores want at once. Go's own gives up after a microsecond or so, and a
// goroutine that is woken beside a busy one waits some 50 microseconds for a core.
type SpinMutex struct{ Mutex }

const spinFor = 20 * time.Microsecond

// Lock tries for a while before it sleeps.
func (m *SpinMutex) Lock() {
	if !m.TryLock() {
		m.lockContended()
	}
}

var severalCores = runtime.NumCPU() > 1

func (m *SpinMutex) lockContended() {
	for start := time.Now(); severalCores && time.Since(start) < spinFor; {
		if m.TryLock() {
			return
		}
	}
	m.Mutex.Lock()
}
