package devicetest

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/host"
)

// timingMutant is the host backend, with a flaw in the times of each batch that a poll reports.
type timingMutant struct {
	*host.Backend
	flaw       func([]device.Interval)
	unreported []device.Batch
}

func (m *timingMutant) Abilities() device.Abilities {
	return device.Abilities{Backend: m, Timing: true}
}

func (m *timingMutant) Submit(batch device.Batch) ([]device.Failure, error) {
	m.unreported = append(m.unreported, batch)
	return m.Backend.Submit(batch)
}

func (m *timingMutant) Poll() (device.Fence, []device.Failure, error) {
	done, failures, err := m.Backend.Poll()
	for ; len(m.unreported) > 0 && m.unreported[0].Fence <= done; m.unreported = m.unreported[1:] {
		m.flaw(m.unreported[0].Times)
	}
	return done, failures, err
}

func TestTheSuiteCatchesFlawedTimes(t *testing.T) {
	shift := func(start, end time.Duration) func([]device.Interval) {
		return func(times []device.Interval) {
			for i, at := range times {
				times[i] = device.Interval{Start: at.Start.Add(start), End: at.End.Add(end)}
			}
		}
	}
	for name, flaw := range map[string]func([]device.Interval){
		"none":              shift(0, 0),
		"missing":           func(times []device.Interval) { clear(times) },
		"out of order":      slices.Reverse[[]device.Interval],
		"before the submit": shift(-time.Hour, -time.Hour),
		"after the poll":    shift(time.Hour, time.Hour),
		"negative":          shift(0, -time.Hour),
	} {
		v := &verdict{TB: t}
		var wg sync.WaitGroup
		wg.Go(func() {
			check{name, withTiming(timedCommandsRunInOrder)}.run(newRig(v, &timingMutant{Backend: host.New(host.Options{}), flaw: flaw}, true))
		})
		wg.Wait()
		if v.Failed() != (name != "none") {
			t.Errorf("with the flaw %q, the check failed: %v", name, v.Failed())
		}
	}
}

func TestAFaultyGivesEachTimeToItsOwnCommand(t *testing.T) {
	f := NewFaulty(host.New(host.Options{}), Options{})
	r := newRig(t, f, true)
	defer r.close()
	b := r.create(device.Main, 16)
	fill, copying := device.Command{Op: device.Fill, Dst: b}, device.Command{Op: device.Copy, Dst: b, Src: b}
	f.FailNext(FailedCopy, 1)
	times := make([]device.Interval, 3)
	if failures, err := f.Submit(device.Batch{Fence: 1, Commands: []device.Command{fill, copying, fill}, Times: times}); len(failures) != 1 || err != nil {
		t.Fatal(failures, err)
	}
	r.lanes[0].submitted = 1
	r.finish()
	if times[0].Start.IsZero() || times[1] != (device.Interval{}) || times[2].Start.Before(times[0].End) {
		t.Errorf("got %v, want the times of the two fills", times)
	}
}

func TestAskingForTimesWronglyIsAViolation(t *testing.T) {
	type undeclared struct{ *host.Backend }
	for want, inner := range map[string]device.Storage{
		"has not declared":           &undeclared{host.New(host.Options{})},
		"has 2 times for 0 commands": host.New(host.Options{}),
	} {
		f := NewFaulty(inner, Options{})
		if _, err := f.Submit(device.Batch{Fence: 1, Times: make([]device.Interval, 2)}); err != nil {
			t.Error(err)
		}
		if got := f.Violations(); len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("got %q, want %q", got, want)
		}
		if err := f.Close(); err != nil {
			t.Error(err)
		}
	}
}
