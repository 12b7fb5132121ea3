package devicetest

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/testing/simdevice"
)

// verdict stands in for a test that is meant to fail.
type verdict struct {
	testing.TB
	failed atomic.Bool
}

func (v *verdict) Errorf(string, ...any) { v.failed.Store(true) }
func (v *verdict) Error(...any)          { v.failed.Store(true) }
func (v *verdict) Fatalf(string, ...any) { v.FailNow() }
func (v *verdict) FailNow()              { v.failed.Store(true); runtime.Goexit() }
func (v *verdict) Skip(args ...any)      { v.TB.Errorf("the check skipped: %v", args); runtime.Goexit() }
func (v *verdict) Failed() bool          { return v.failed.Load() }

// mutant is a sound backend with the flaws that its fields add.
type mutant struct {
	*simdevice.Backend
	command  func(*device.Command)
	batch    func([]device.Command)
	failures func([]device.Failure) []device.Failure
	params   func([]device.Param)
	hasty    bool
}

func (m mutant) Submit(batch device.Batch) ([]device.Failure, error) {
	batch.Commands = slices.Clone(batch.Commands)
	for i := range batch.Commands {
		if m.command != nil {
			m.command(&batch.Commands[i])
		}
	}
	if m.batch != nil {
		m.batch(batch.Commands)
	}
	return m.Backend.Submit(batch)
}

func (m mutant) Poll() (device.Fence, []device.Failure, error) {
	done, failures, err := m.Backend.Poll()
	if m.failures != nil {
		failures = m.failures(failures)
	}
	return done, failures, err
}

func (m mutant) Compile(source device.Source) (device.Kernel, []device.Param, error) {
	id, params, err := m.Backend.Compile(source)
	if m.params != nil {
		m.params(params)
	}
	return id, params, err
}

func (m mutant) Close() error {
	if m.hasty {
		return nil
	}
	return m.Backend.Close()
}

func TestTheSuiteCatchesFlawedBackends(t *testing.T) {
	roundOut := func(op device.Op) func(*device.Command) {
		return func(c *device.Command) {
			if c.Op == op && (c.Dst.Offset|c.Src.Offset)%4 == 0 {
				c.Dst.Size, c.Src.Size = roundUp(c.Dst.Size, 4), roundUp(c.Src.Size, 4)
			}
		}
	}
	for _, c := range []struct {
		check  string
		mutant mutant
	}{
		{"OddUploadsSpareTheirNeighbours", mutant{command: roundOut(device.Copy)}},
		{"OddCopiesSpareTheirNeighbours", mutant{command: roundOut(device.Copy)}},
		{"RandomCommandsMatchByteSlices", mutant{command: roundOut(device.Copy)}},
		{"OddFillsSpareTheirNeighbours", mutant{command: roundOut(device.Fill)}},
		{"OverlappingCopiesReadBeforeTheyWrite", mutant{command: func(c *device.Command) {
			if c.Src.Buffer == c.Dst.Buffer {
				c.Src = c.Dst
			}
		}}},
		{"CommandsSeeThoseBeforeThem", mutant{batch: func(commands []device.Command) {
			slices.SortStableFunc(commands, func(a, b device.Command) int { return int(b.Op) - int(a.Op) })
		}}},
		{"IndirectGridsAreReadWhenTheLaunchRuns", mutant{command: func(c *device.Command) { c.Indirect, c.Grid = device.Range{}, one }}},
		{"GridsReachEveryAxis", mutant{command: func(c *device.Command) { c.Grid.Y, c.Grid.Z = c.Grid.Z, c.Grid.Y }}},
		{"AFailingLaunchSparesItsBatch", mutant{failures: func([]device.Failure) []device.Failure { return nil }}},
		{"AFailingLaunchSparesItsBatch", mutant{failures: func(f []device.Failure) []device.Failure { return append(f, f...) }}},
		{"AFailingLaunchSparesItsBatch", mutant{failures: func(f []device.Failure) []device.Failure { slices.Reverse(f); return f }}},
		{"DeferrableBatchesKeepTheirOrder", mutant{batch: slices.Reverse[[]device.Command]}},
		{"FreshOutputsReachThoseWhoReadThem", mutant{batch: func(commands []device.Command) {
			if len(commands) > 1 && commands[0].Fresh != 0 && commands[1].Fresh != 0 {
				slices.Reverse(commands[:len(commands)/2])
			}
		}}},
		{"CompileListsParametersInOrder", mutant{params: slices.Reverse[[]device.Param]}},
		{"CloseWaitsForSubmittedWork", mutant{hasty: true}},
	} {
		for flawed, backend := range map[bool]mutant{true: c.mutant, false: {}} {
			backend.Backend = simdevice.New(simdevice.Options{})
			wantVerdict(t, c.check, backend, flawed)
		}
	}
}

// wantVerdict runs one check, which must fail if and only if the backend is flawed.
func wantVerdict(t *testing.T, name string, backend device.Storage, flawed bool) {
	t.Helper()
	named := checks[slices.IndexFunc(checks, func(k check) bool { return k.name == name })]
	v := &verdict{TB: t}
	r := newRig(v, backend, true)
	if _, signals := backend.(device.Signaler); signals && flawed {
		// A signal that is missing never comes, so there is no reason to wait long for it.
		r.patience /= 100
	}
	var running sync.WaitGroup
	running.Go(func() { named.run(r) })
	running.Wait()
	if v.Failed() != flawed {
		t.Errorf("%s: flawed %v, failed %v", name, flawed, v.Failed())
	}
}
