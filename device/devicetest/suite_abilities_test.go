package devicetest

import (
	"slices"
	"sync"
	"testing"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/internal/testing/simdevice"
)

const mutantLanes = 4

// laneMutant is a sound backend with several lanes, and the flaws that its fields add.
type laneMutant struct {
	*simdevice.Backend
	progress chan struct{}

	abilities func(*device.Abilities)
	batch     func(*simdevice.Backend, *device.Batch)
	poll      func(b *simdevice.Backend, lane int) (device.Fence, []device.Failure, error)
	// silentLane, unless 0, never signals.
	silentLane int
	// closesAfterFirstLane makes Close wait for lane 0 alone.
	closesAfterFirstLane bool
	firstLaneFence       device.Fence
}

func (m *laneMutant) Abilities() device.Abilities {
	abilities := device.Abilities{Backend: m, Lanes: mutantLanes}
	if m.abilities != nil {
		m.abilities(&abilities)
	}
	return abilities
}

func (m *laneMutant) Progress() <-chan struct{} { return m.progress }

// signal follows every call, because the simulated device makes progress only when it is polled.
func (m *laneMutant) signal(lane int) {
	if (lane == 0 || lane != m.silentLane) && len(m.progress) == 0 {
		m.progress <- struct{}{}
	}
}

func (m *laneMutant) Submit(batch device.Batch) ([]device.Failure, error) {
	m.signal(batch.Lane)
	if batch.Lane == 0 {
		m.firstLaneFence = batch.Fence
	}
	if m.batch != nil {
		m.batch(m.Backend, &batch)
	}
	return m.Backend.Submit(batch)
}

func (m *laneMutant) Poll() (device.Fence, []device.Failure, error) { return m.PollLane(0) }

func (m *laneMutant) PollLane(lane int) (device.Fence, []device.Failure, error) {
	m.signal(lane)
	if m.poll != nil {
		return m.poll(m.Backend, lane)
	}
	return m.Backend.PollLane(lane)
}

func (m *laneMutant) Close() error {
	if !m.closesAfterFirstLane {
		return m.Backend.Close()
	}
	for {
		done, _, err := m.Poll()
		if done == m.firstLaneFence {
			return err
		}
	}
}

func dropNeeds(_ *simdevice.Backend, batch *device.Batch) { batch.Needs = nil }

// dropNeedsIfEvery drops the needs of the batches in which every command has one operation.
func dropNeedsIfEvery(op device.Op) func(*simdevice.Backend, *device.Batch) {
	return func(_ *simdevice.Backend, batch *device.Batch) {
		if !slices.ContainsFunc(batch.Commands, func(c device.Command) bool { return c.Op != op }) {
			batch.Needs = nil
		}
	}
}

// fillWholeWords fills up to the end of a word and then puts back the bytes past the range, which is right only while
// no other lane writes them.
func fillWholeWords(b *simdevice.Backend, batch *device.Batch) {
	scratch, _ := b.Create(device.Main, 4)
	var commands []device.Command
	for _, c := range batch.Commands {
		end := c.Dst.Offset + c.Dst.Size
		extra := roundUp(end, 4) - end
		if c.Op != device.Fill || extra == 0 {
			commands = append(commands, c)
			continue
		}
		tail, saved := device.Range{Buffer: c.Dst.Buffer, Offset: end, Size: extra}, device.Range{Buffer: scratch, Size: extra}
		c.Dst.Size += extra
		commands = append(commands, device.Command{Op: device.Copy, Dst: saved, Src: tail}, c, device.Command{Op: device.Copy, Dst: tail, Src: saved})
	}
	batch.Commands = commands
}

func pollFirstLane(b *simdevice.Backend, _ int) (device.Fence, []device.Failure, error) {
	return b.Poll()
}

func pollWithoutFailureLanes(b *simdevice.Backend, lane int) (device.Fence, []device.Failure, error) {
	done, failures, err := b.PollLane(lane)
	for i := range failures {
		failures[i].Lane = 0
	}
	return done, failures, err
}

func pollWithFailuresOfAllLanes(b *simdevice.Backend, lane int) (device.Fence, []device.Failure, error) {
	done, failures, err := b.PollLane(lane)
	for other := range mutantLanes {
		_, more, _ := b.PollLane(other)
		failures = append(failures, more...)
	}
	return done, failures, err
}

func TestTheSuiteCatchesFlawedLanes(t *testing.T) {
	var asked int
	for _, c := range []struct {
		check  string
		mutant laneMutant
	}{
		{"AbilitiesAreConsistentAndConstant", laneMutant{abilities: func(a *device.Abilities) { a.Lanes = -1 }}},
		{"AbilitiesAreConsistentAndConstant", laneMutant{abilities: func(a *device.Abilities) { asked++; a.ConcurrentCompile = asked > 2 }}},
		{"EachLaneNumbersAndOrdersItsBatches", laneMutant{poll: pollFirstLane}},
		{"NeedsOrderAChain", laneMutant{batch: dropNeeds}},
		{"NeedsOrderAChain", laneMutant{batch: func(_ *simdevice.Backend, batch *device.Batch) {
			if len(batch.Commands) == 0 {
				batch.Needs = nil
			}
		}}},
		{"NeedsOrderADiamond", laneMutant{batch: func(_ *simdevice.Backend, b *device.Batch) { b.Needs = b.Needs[:min(len(b.Needs), 1)] }}},
		{"NeedsOrderADiamond", laneMutant{batch: func(_ *simdevice.Backend, b *device.Batch) { b.Needs = b.Needs[len(b.Needs)/2:] }}},
		{"NeedsHoldAcrossFailures", laneMutant{batch: dropNeedsIfEvery(device.Launch)}},
		{"FailuresComeFromTheirOwnLane", laneMutant{poll: pollWithoutFailureLanes}},
		{"FailuresComeFromTheirOwnLane", laneMutant{poll: pollWithFailuresOfAllLanes}},
		{"LanesWriteNeighbouringBytes", laneMutant{batch: fillWholeWords}},
		{"RandomCommandsOnRandomLanesMatchByteSlices", laneMutant{batch: dropNeedsIfEvery(device.Fill)}},
		{"ProgressSignalsEveryLane", laneMutant{silentLane: mutantLanes - 1}},
		{"CloseWaitsForEveryLane", laneMutant{closesAfterFirstLane: true}},
	} {
		for flawed, backend := range map[bool]laneMutant{true: c.mutant, false: {}} {
			backend.Backend, backend.progress = simdevice.New(simdevice.Options{Lanes: mutantLanes}), make(chan struct{}, 1)
			wantVerdict(t, c.check, &backend, flawed)
		}
	}
}

// compileMutant declares ConcurrentCompile, and lets mix confuse the result of one call with those of others.
type compileMutant struct {
	*host.Backend
	// mu guards whatever mix remembers.
	mu  sync.Mutex
	mix func(*compilation)
}

func (m *compileMutant) Abilities() device.Abilities {
	return device.Abilities{Backend: m, ConcurrentCompile: true}
}

func (m *compileMutant) Compile(source device.Source) (device.Kernel, []device.Param, error) {
	c := compilation{source: source}
	c.kernel, c.params, c.err = m.Backend.Compile(source)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.mix != nil && markPattern.MatchString(source.Name) && source.Name != markOf(0) {
		m.mix(&c)
	}
	return c.kernel, c.params, c.err
}

func TestTheSuiteCatchesCompilesThatAreMixedUp(t *testing.T) {
	var firstRefusal, lastErr error
	var firstKernel device.Kernel
	var firstParams []device.Param
	for _, mix := range []func(*compilation){
		nil,
		func(c *compilation) { c.err, lastErr = lastErr, c.err },
		func(c *compilation) {
			if c.source.Entry != "" && firstRefusal == nil {
				firstRefusal = c.err
			} else if c.source.Entry != "" {
				c.err = firstRefusal
			}
		},
		func(c *compilation) {
			if firstKernel == 0 {
				firstKernel = c.kernel
			}
			c.kernel = firstKernel
		},
		func(c *compilation) {
			if firstParams == nil {
				firstParams = c.params
			}
			c.params = firstParams
		},
	} {
		wantVerdict(t, "CompileRunsBesideOtherCalls", &compileMutant{Backend: host.New(host.Options{}), mix: mix}, mix != nil)
	}
}
