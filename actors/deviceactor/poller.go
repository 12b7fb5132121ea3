package deviceactor

import (
	"runtime"
	"time"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/lockrank"
)

// The poller is the one goroutine that watches the device, for as long as work is held or someone waits. Unless the
// backend signals, it spins at first, then naps, and then sleeps: it rests for a fixed share of what it has waited.
const (
	restShare  = 16
	spinFor    = time.Millisecond
	yieldAfter = 100 * time.Microsecond
	spinReads  = 3 // of the clock, which leave the turn to others between polls
	// A nap cannot be cut short, and must end well before the work that a lane has behind its running batch.
	minNap, maxNap = 30 * time.Microsecond, 250 * time.Microsecond
	sleepAfter     = restShare * time.Millisecond
	maxSleep       = 2 * time.Millisecond
)

func (a *Actor) wakePoller() {
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

func (a *Actor) runPoller() {
	for {
		select {
		case <-a.wake:
			a.watch()
		case <-a.shared.Stopped():
			return
		}
	}
}

func (a *Actor) watch() {
	var arrivals uint64
	// These are when the latest impatient waiter came, and when a batch was last submitted or finished.
	arrived, progressed := core.Now(), core.Now()
	for {
		a.box.Take(core.Cancel{})
		handled := a.shared.Err() == nil && a.box.Invoke(advance{byPoller})
		status, progress, watching := a.status, a.progress, a.watching
		a.box.Leave()
		if !handled || !watching {
			return
		}
		now := core.Now()
		if status.Arrivals != arrivals {
			arrivals, arrived = status.Arrivals, now
		}
		if progress {
			progressed = now
		}
		lockrank.BeforeWait()
		switch waited, quiet := time.Duration(now-arrived), time.Duration(now-progressed); {
		case a.driver.progress != nil:
			a.sleep(nil)
		case status.Impatient > 0 && waited < spinFor:
			spin(waited > yieldAfter || progress)
		case min(waited, quiet) > sleepAfter:
			a.sleep(time.After(min(quiet/restShare, maxSleep)))
		default:
			runtime.Gosched() // a nap keeps its core from other goroutines for a while
			nap(napFor(waited))
		}
	}
}

func napFor(waited time.Duration) time.Duration { return min(max(waited/restShare, minNap), maxNap) }

// spin lets a moment pass. Yielding wakes an idle thread, which takes longer than a quick wait does.
func spin(yield bool) {
	if yield {
		runtime.Gosched()
	}
	for range spinReads {
		core.Now()
	}
}

// sleep waits until a poll is worthwhile.
func (a *Actor) sleep(alarm <-chan time.Time) {
	select {
	case <-a.driver.progress:
	case <-alarm:
	case <-a.wake:
	case <-a.shared.Stopped():
	}
}
