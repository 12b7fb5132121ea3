package devicetest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/tarn/tarn/device"
)

// ErrInjected is wrapped by every error that a [Faulty] makes up.
var ErrInjected = errors.New("injected fault")

// Fault is a way in which a device goes wrong.
type Fault uint8

const (
	// RefusedCreate fails a Create, of any kind of buffer, with [device.ErrOutOfMemory].
	RefusedCreate Fault = iota
	// FailedEncode leaves a launch out, and Submit reports it.
	FailedEncode
	// LateFailure leaves a launch out, and a poll of its lane reports it when its batch finishes.
	LateFailure
	// FailedCopy leaves a copy out, and Submit reports it.
	FailedCopy
	// FailedMap fails a Map.
	FailedMap
	// SlowCompletion hides that a batch has finished from the next 1 to 8 polls of its lane.
	SlowCompletion
	// DeviceLoss fails a Submit, and every call after it, with [device.ErrLost].
	DeviceLoss

	faultKinds
)

const maxSlowPolls = 8

var faultNames = [faultKinds]string{
	"refused creation", "failed encode", "late failure", "failed copy", "failed map", "slow completion", "device loss",
}

func (f Fault) String() string {
	if f >= faultKinds {
		return fmt.Sprintf("Fault(%d)", uint8(f))
	}
	return faultNames[f]
}

func (f Fault) err() error {
	switch f {
	case RefusedCreate:
		return fmt.Errorf("%w: %w", ErrInjected, device.ErrOutOfMemory)
	case DeviceLoss:
		return fmt.Errorf("%w: %w", ErrInjected, device.ErrLost)
	}
	return fmt.Errorf("%w: %s", ErrInjected, f)
}

// Rates gives each fault's chance, from 0 to 1, at each call or command that can have it.
type Rates map[Fault]float64

// Options configure a [Faulty]. With the zero value it injects nothing until told to.
type Options struct {
	// Seed decides which calls the rates pick. The same seed and the same calls give the same faults.
	Seed  uint64
	Rates Rates
}

// Stats say what a [Faulty] has seen. Close leaves the live counts alone, so that they show what its caller did not
// destroy.
type Stats struct {
	// Injected counts the faults of all kinds.
	Injected int64
	// LiveBuffers counts buffers of all kinds.
	LiveBuffers   int64
	LiveKernels   int64
	LiveMainBytes int64
	PeakMainBytes int64
	Closed        bool
}

// Faulty is a backend that wraps another, injects faults, and records how its caller breaks the contract.
// It is a [device.Compute] or a [device.Signaler] only if the other is, and it passes on the other's buffer and kernel
// numbers unchanged. It declares the [device.Abilities] that count for the other as its own, and is a
// [device.LanePoller]. The methods below, other than those of Storage, may be called from any goroutine at any time.
type Faulty interface {
	device.Storage

	// SetRates replaces all the rates.
	SetRates(Rates)
	// FailNext injects the fault at its next n chances, in place of any count still outstanding.
	FailNext(fault Fault, n int)
	// FailIf injects the fault at every command, of whatever Op, for which match returns true. Thus LateFailure
	// can fail a copy late, and DeviceLoss and SlowCompletion strike the batch that has the command. RefusedCreate
	// and FailedMap concern no command. Each fault has one match, and nil removes it.
	FailIf(fault Fault, match func(device.Command) bool)
	// Hold keeps polls from reporting that any more batches have finished, on any lane, though they still run.
	Hold()
	// Release ends a Hold.
	Release()
	// Lose loses the device now.
	Lose()

	// Injected counts the faults of one kind so far.
	Injected(Fault) int64
	Stats() Stats
	// Violations describes the caller's first 100 breaches of the contract. A call or command that would harm the
	// wrapped backend does not reach it.
	Violations() []string

	// Only this package implements Faulty, so it can gain methods.
	sealed()
}

const maxViolations = 100

// controls is the part of a Faulty that any goroutine may use. Its lock is never held over a call to other code.
type controls struct {
	progress chan struct{}

	mu         sync.Mutex
	random     *rand.Rand
	rates      [faultKinds]float64
	next       [faultKinds]int
	matches    [faultKinds]func(device.Command) bool
	injected   [faultKinds]int64
	held       bool
	lost       error
	stats      Stats
	violations []string
}

func (c *controls) sealed() {}

func (c *controls) locked(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

func (c *controls) SetRates(rates Rates) {
	c.locked(func() {
		for fault := range faultKinds {
			c.rates[fault] = rates[fault]
		}
	})
}

func (c *controls) FailNext(fault Fault, n int) { c.locked(func() { c.next[fault] = n }) }

func (c *controls) FailIf(fault Fault, match func(device.Command) bool) {
	c.locked(func() { c.matches[fault] = match })
}

func (c *controls) Hold() { c.locked(func() { c.held = true }) }

func (c *controls) Release() {
	c.locked(func() { c.held = false })
	c.signal()
}

func (c *controls) Lose() {
	c.locked(func() {
		if c.lost == nil {
			c.lost = DeviceLoss.err()
			c.count(DeviceLoss)
		}
	})
	c.signal()
}

func (c *controls) Injected(fault Fault) (n int64) {
	c.locked(func() { n = c.injected[fault] })
	return n
}

func (c *controls) Stats() (stats Stats) {
	c.locked(func() { stats = c.stats })
	return stats
}

func (c *controls) Violations() (all []string) {
	c.locked(func() { all = slices.Clone(c.violations) })
	return all
}

func (c *controls) signal() {
	select {
	case c.progress <- struct{}{}:
	default:
	}
}

// count needs the lock.
func (c *controls) count(fault Fault) {
	c.injected[fault]++
	c.stats.Injected++
}

// due decides one chance of a fault by FailNext and the rates.
func (c *controls) due(fault Fault) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.next[fault] > 0 {
		c.next[fault]--
		return true
	}
	return c.rates[fault] > 0 && c.random.Float64() < c.rates[fault]
}

func (c *controls) matchesAny(fault Fault, commands []device.Command) bool {
	var match func(device.Command) bool
	c.locked(func() { match = c.matches[fault] })
	return match != nil && slices.ContainsFunc(commands, match)
}

// inject counts a fault and returns its error.
func (c *controls) inject(fault Fault) error {
	c.locked(func() { c.count(fault) })
	return fault.err()
}

// lose records that the device is gone for a reason of its own, and returns the first reason.
func (c *controls) lose(err error) error {
	c.locked(func() {
		if c.lost == nil {
			c.lost = err
		}
		err = c.lost
	})
	c.signal()
	return err
}

func (c *controls) lostErr() (err error) {
	c.locked(func() { err = c.lost })
	return err
}

// violation records a breach of the contract and returns it as an error.
func (c *controls) violation(format string, args ...any) error {
	text := fmt.Sprintf(format, args...)
	c.locked(func() {
		if len(c.violations) < maxViolations {
			c.violations = append(c.violations, text)
		}
	})
	return errors.New("backend contract broken: " + text)
}
