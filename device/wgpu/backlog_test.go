package wgpu

import (
	"errors"
	"runtime"
	"slices"
	"testing"

	"github.com/tarn/tarn/device"
)

// counter is a word that batches increment, on enough threads for the backend to defer them.
type counter struct {
	*rig
	word      device.Range
	increment device.Command
	// refused passes the backend's checks and fails wgpu's.
	refused device.Command
}

func newCounter(r *rig) *counter {
	before := runtime.GOMAXPROCS(2)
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

// deferAll defers batches while the backlog's goroutine cannot work, so that it finds them all waiting.
func (c *counter) deferAll(batches ...[]device.Command) {
	c.deviceMu.Lock()
	defer c.deviceMu.Unlock()
	for _, commands := range batches {
		c.fence++
		failures, err := c.Submit(device.Batch{Fence: c.fence, Commands: commands, Deferrable: true})
		c.must(err)
		if len(failures) > 0 {
			c.tb.Fatal(failures)
		}
	}
}

// started returns the last batch in the device's queue.
func (r *rig) started() device.Fence {
	r.deviceMu.Lock()
	defer r.deviceMu.Unlock()
	return r.submitted
}

func TestDeferredBatchesStartWithNoFurtherCall(t *testing.T) {
	c := newCounter(newRig(t))
	c.deferAll(slices.Repeat([][]device.Command{c.batch()}, 2*maxMerged+1)...)
	c.until("all are started", func() bool { return c.started() == c.fence })
	c.expect(c.word, (2*maxMerged+1)*worthDeferring)
}

func TestCloseRunsTheBacklog(t *testing.T) {
	c := newCounter(newRig(t))
	c.deferAll(c.batch(), c.batch())
	c.must(c.Close())
	if c.finished() != c.fence {
		t.Errorf("batch %d of %d finished", c.finished(), c.fence)
	}
}

func TestARefusalAmongMergedBatchesFailsAlone(t *testing.T) {
	c := newCounter(newRig(t))
	for bad := range 4 {
		batches := slices.Repeat([][]device.Command{c.batch()}, 4)
		batches[bad] = c.batch(c.refused)
		c.deferAll(batches...)
		failures := c.wait(c.fence)
		if len(failures) != 1 || failures[0].Fence != c.fence-3+device.Fence(bad) || failures[0].Index != len(batches[bad])-1 {
			t.Fatalf("batch %d: %v", bad, failures)
		}
	}
	c.expect(c.word, 16*worthDeferring)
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
	c := newCounter(newRig(t))
	c.deferAll(c.batch(c.refused), c.batch())
	failures := c.start(c.refused, c.increment)
	submitted := c.started()
	if submitted != c.fence || !slices.Equal(indexes(failures), []int{worthDeferring, 0}) || failures[0].Fence != c.fence-2 {
		t.Fatalf("submitted %d of %d, with %v", submitted, c.fence, failures)
	}
	c.expect(c.word, 2*worthDeferring+1)
}

func TestLosingTheDeviceEndsTheBacklog(t *testing.T) {
	c := newCounter(newRig(t))
	c.do(c.increment)
	c.dev.Destroy()
	c.deferAll(c.batch(), c.batch())
	c.awaitLoss()
}

func (c *counter) awaitLoss() {
	c.until("the loss is reported", func() bool {
		done, _, err := c.Poll()
		if done == c.fence || err != nil && !errors.Is(err, device.ErrLost) {
			c.tb.Fatalf("batch %d finished, with %v", done, err)
		}
		return err != nil
	})
}

func TestNothingIsDeferredOnceSomebodyElseHasTheDevice(t *testing.T) {
	handedOut := newCounter(newRig(t))
	handedOut.deferAll(slices.Repeat([][]device.Command{handedOut.batch()}, 3*maxMerged)...)
	handedOut.Native()
	if handedOut.started() != handedOut.fence {
		t.Error("Native left a backlog")
	}
	for _, c := range []*counter{handedOut, newCounter(newFramework(t).adopt(t))} {
		c.fence++
		failures, err := c.Submit(device.Batch{Fence: c.fence, Commands: c.batch(c.refused), Deferrable: true})
		c.must(err)
		if len(failures) != 1 {
			t.Errorf("Submit reported %v", failures)
		}
	}
}

func TestAPanicInTheBacklogLosesTheDeviceAndNotTheProcess(t *testing.T) {
	c := newCounter(newRig(t))
	c.kernels[c.increment.Kernel].groups[0].first = 99
	c.deferAll(c.batch())
	c.awaitLoss()
}
