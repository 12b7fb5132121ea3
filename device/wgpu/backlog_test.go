package wgpu

import (
	"errors"
	"runtime"
	"slices"
	"testing"

	"github.com/tarn/tarn/device"
)

// counter is a word that batches increment, on enough threads for the backend to use all its goroutines.
type counter struct {
	*rig
	word      device.Range
	increment device.Command
	// refused passes the backend's checks and fails wgpu's.
	refused device.Command
}

func newCounter(r *rig) *counter {
	before := runtime.GOMAXPROCS(coresToSplit)
	r.tb.Cleanup(func() { runtime.GOMAXPROCS(before) })
	c := &counter{rig: r, word: r.filled(device.Main, words(4))}
	c.increment = launchOf(r.kernel(incrementSource), c.word, c.word)
	c.refused = c.increment
	c.refused.Grid.X = r.info.Limits.MaxGrid + 1
	r.info.Limits.MaxGrid++
	return c
}

func (c *counter) batch(more ...device.Command) []device.Command {
	return append(slices.Repeat([]device.Command{c.increment}, worthDeferring), more...)
}

// pileUp defers batches while the backlog's goroutine cannot work, so that it finds them all waiting.
func (c *counter) pileUp(batches ...[]device.Command) {
	c.turn.Lock()
	defer c.turn.Unlock()
	for _, commands := range batches {
		c.fence++
		failures, err := c.Submit(device.Batch{Fence: c.fence, Commands: commands, Deferrable: true})
		if c.must(err); len(failures) > 0 {
			c.tb.Fatal(failures)
		}
	}
}

// onEachDevice runs a test with each way of catching errors.
func onEachDevice(t *testing.T, test func(*testing.T, *counter)) {
	t.Run("private", func(t *testing.T) { test(t, newCounter(newRig(t))) })
	t.Run("handed out", func(t *testing.T) {
		r := newRig(t)
		r.Native()
		test(t, newCounter(r))
	})
	t.Run("adopted", func(t *testing.T) { test(t, newCounter(newFramework(t).adopt(t))) })
}

func TestDeferredBatchesStartWithNoFurtherCall(t *testing.T) {
	c := newCounter(newRig(t))
	c.pileUp(slices.Repeat([][]device.Command{c.batch()}, 2*maxMerged+1)...)
	for started := false; !started; runtime.Gosched() {
		c.turn.Lock()
		started = c.submitted == c.fence
		c.turn.Unlock()
	}
	c.expect(c.word, (2*maxMerged+1)*worthDeferring)
}

func TestCloseRunsTheBacklog(t *testing.T) {
	c := newCounter(newRig(t))
	c.pileUp(c.batch(), c.batch())
	if c.must(c.Close()); c.finished() != c.fence {
		t.Errorf("batch %d of %d finished", c.finished(), c.fence)
	}
}

func TestARefusalInEitherPartOfASubmitFailsAlone(t *testing.T) {
	onEachDevice(t, func(t *testing.T, c *counter) {
		for bad := range 4 {
			batches := slices.Repeat([][]device.Command{c.batch()}, 4)
			batches[bad] = c.batch(c.refused)
			// A growing stand-in opens an error scope of its own while the first part is being finished.
			if standIn := c.standIns[device.ReadOnlyStorage]; standIn != nil {
				standIn.size = 0
			}
			batches[2] = append([]device.Command{launchOf(c.increment.Kernel, device.Range{}, c.create(device.Main, 4))}, batches[2]...)
			c.pileUp(batches...)
			failures := c.wait(c.fence)
			if len(failures) != 1 || failures[0].Fence != c.fence-3+device.Fence(bad) || failures[0].Index != len(batches[bad])-1 {
				t.Fatalf("batch %d: %v", bad, failures)
			}
		}
		c.expect(c.word, 16*worthDeferring)
	})
}

func TestAnInnerScopeLeavesTheErrorsOfTheFirstPartToTheOuter(t *testing.T) {
	c := newCounter(newRig(t))
	c.Backend.try()
	c.rec.encoder = c.dev.NewEncoder()
	c.must(c.record(&c.refused, 0))
	c.aside.start(c.outsidePass())
	c.Backend.try()
	c.aside.wait()
	inner, outer := c.catch(), c.catch()
	c.dev.ReleaseCommands(c.aside.collect(nil)...)
	if inner != nil || outer == nil {
		t.Errorf("the inner scope caught %v, and the outer %v", inner, outer)
	}
}

func TestAUsersOpenScopeDoesNotHideErrorsOnceItHasTheDevice(t *testing.T) {
	s, err := startSurvey(Options{}, 0)
	skipIfMissing(t, err)
	defer s.release()
	matches, err := choose(s.found, Options{})
	skipIfMissing(t, err)
	dev, err := s.instance.NewDevice(matches[0].handle, nil)
	skipIfMissing(t, err)
	b, err := newBackend(dev, "", Options{})
	skipIfMissing(t, err)
	c := newCounter(rigOn(t, b))
	user := s.instance.ShareDevice(c.Native())
	defer user.Release()
	user.Try()
	failures := c.try(c.refused, c.increment)
	if err := user.Catch(); err != nil || !slices.Equal(indexes(failures), []int{0}) {
		t.Errorf("the user caught %v, and the backend %v", err, failures)
	}
}

func TestAnUrgentBatchStartsTheBacklogAndReportsItsRefusals(t *testing.T) {
	onEachDevice(t, func(t *testing.T, c *counter) {
		c.pileUp(c.batch(c.refused), c.batch())
		failures := c.start(c.refused, c.increment)
		c.turn.Lock()
		submitted := c.submitted
		c.turn.Unlock()
		if submitted != c.fence || !slices.Equal(indexes(failures), []int{worthDeferring, 0}) || failures[0].Fence != c.fence-2 {
			t.Fatalf("submitted %d of %d, with %v", submitted, c.fence, failures)
		}
		c.expect(c.word, 2*worthDeferring+1)
	})
}

func TestLosingTheDeviceEndsTheBacklog(t *testing.T) {
	onEachDevice(t, func(_ *testing.T, c *counter) {
		c.do(c.increment)
		c.dev.Destroy()
		c.pileUp(c.batch(), c.batch())
		c.awaitLoss()
	})
}

func (c *counter) awaitLoss() {
	for {
		if done, _, err := c.Poll(); errors.Is(err, device.ErrLost) {
			return
		} else if err != nil || done == c.fence {
			c.tb.Fatalf("batch %d finished, with %v", done, err)
		}
		runtime.Gosched()
	}
}

func TestAPanicInTheBacklogLosesTheDeviceAndNotTheProcess(t *testing.T) {
	c := newCounter(newRig(t))
	c.kernels[c.increment.Kernel].groups[0].first = 99
	c.pileUp(c.batch())
	c.awaitLoss()
}
