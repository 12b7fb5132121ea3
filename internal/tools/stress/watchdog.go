package stress

import (
	"errors"
	"io"
	"runtime/pprof"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// ErrHang means that an operation was never answered. The run's goroutines are left as they are.
var ErrHang = errors.New("an operation hung")

// watchdog follows each goroutine on its own, since the others can go on while one hangs.
type watchdog struct {
	pulsesMu sync.Mutex
	pulses   []*pulse
}

// pulse counts the watchdog's rounds since a goroutine last made progress. Counting rounds instead of time keeps a
// suspended process from looking hung.
type pulse struct {
	missed  atomic.Int32
	stopped atomic.Bool
}

func (p *pulse) beat() { p.missed.Store(0) }
func (p *pulse) stop() { p.stopped.Store(true) }

func (w *watchdog) pulse() *pulse {
	w.pulsesMu.Lock()
	defer w.pulsesMu.Unlock()
	p := new(pulse)
	w.pulses = append(w.pulses, p)
	return p
}

// watch runs work, and gives up on it once any pulse has been silent for as long as patience.
func (w *watchdog) watch(patience time.Duration, dump io.Writer, work func()) error {
	const rounds = 20
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for {
		select {
		case <-done:
			return nil
		case <-time.After(patience / rounds):
		}
		w.pulsesMu.Lock()
		hung := slices.ContainsFunc(w.pulses, func(p *pulse) bool { return !p.stopped.Load() && p.missed.Add(1) > rounds })
		w.pulsesMu.Unlock()
		if hung {
			return errors.Join(ErrHang, pprof.Lookup("goroutine").WriteTo(dump, 2))
		}
	}
}
