// Package sim is a seeded, deterministic simulation of several streams. One goroutine drives the public API and the
// real actors, on a backend that runs commands at a seeded pace and injects faults, and compares all that it can
// observe with a model in which every buffer is a byte slice.
package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// Script is one run. Seed decides its settings, and each step's number decides that step's operation and operands.
// A step picks among whatever exists when it runs, so any selection of the steps is a script too.
type Script struct {
	Seed  uint64
	Steps []uint64
}

// Generate returns the script of a seed.
func Generate(seed uint64) Script {
	r := newDice(seed, 1)
	steps := make([]uint64, settingsOf(seed).steps)
	for i := range steps {
		steps[i] = r.Uint64()
	}
	return Script{seed, steps}
}

// Counts says how often each notable thing happened.
type Counts map[string]int64

// Failure is a difference between the service and the model.
type Failure struct {
	Seed uint64
	// Step counts from 1, and is one past the script's end for the closing checks.
	Step    int
	Problem string
	// WrongContents is set if the problem is that a buffer has the wrong bytes or taints.
	WrongContents bool
	// Story gives the settings, and then each call made.
	Story []string
}

func (f *Failure) String() string {
	return fmt.Sprintf("seed %d, step %d: %s\n%s", f.Seed, f.Step, f.Problem, strings.Join(f.Story, "\n"))
}

// Run plays a script and adds to counts. It returns nil if all is well.
func Run(script Script, counts Counts) *Failure { return play(script, counts, false) }

// Shrink drops steps from a failing script for as long as it still fails, and returns that failure with its story.
func Shrink(script Script) *Failure {
	const maxRuns = 3000
	for runs, before := 0, 0; len(script.Steps) != before; {
		before = len(script.Steps)
		for n := before / 2; n > 0; n /= 2 {
			for end := len(script.Steps); end > 0 && runs < maxRuns; end -= n {
				runs++
				shorter := Script{script.Seed, slices.Delete(slices.Clone(script.Steps), max(end-n, 0), end)}
				if f := Run(shorter, Counts{}); f != nil {
					script.Steps = shorter.Steps[:min(f.Step, len(shorter.Steps))]
					end = min(end, len(script.Steps)+n)
				}
			}
		}
	}
	return play(script, Counts{}, true)
}

type dice struct{ *rand.Rand }

func newDice(seed, sequence uint64) dice { return dice{rand.New(rand.NewPCG(seed, sequence))} }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// between includes both ends.
func (d dice) between(low, high int64) int64 { return low + d.Int64N(high-low+1) }

func pick[T any](d dice, options ...T) T { return options[d.IntN(len(options))] }

func (d dice) bytes(n int64) []byte {
	// An odd period shows a shift by any multiple of an alignment.
	const period = 251
	data := make([]byte, n)
	for i := range min(n, period) {
		data[i] = byte(d.Uint32())
	}
	for done := int64(period); done < n; done *= 2 {
		copy(data[done:], data[:done])
	}
	return data
}
