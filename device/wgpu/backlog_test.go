package wgpu

import (
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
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

// stall plays a batch that runs until finish is called, on a driver whose next submit would wait for it.
func (r *rig) stall() (finish func()) {
	r.deviceMu.Lock()
	defer r.deviceMu.Unlock()
	r.fence++
	stalled := r.fence
	r.submitted, r.submitWaits = stalled, true
	return func() {
		r.deviceMu.Lock()
		defer r.deviceMu.Unlock()
		r.dev.Signal(uint64(stalled))
	}
}

func (r *rig) startDeferrable(commands ...device.Command) {
	r.fence++
	_, err := r.Submit(device.Batch{Fence: r.fence, Commands: commands, Deferrable: true})
	r.must(err)
}

func TestDeferredBatchesWaitForABusyDeviceOutsideTheLibrary(t *testing.T) {
	for name, size := range map[string]int{"small": 1, "large": worthDeferring} {
		t.Run(name, func(t *testing.T) {
			c := newCounter(newRig(t))
			finish := c.stall()
			stalled := c.fence
			for range 3 {
				c.startDeferrable(c.batch()[:size]...)
			}
			c.until("a batch is encoded", func() bool { return c.prepared.Load() || c.started() != stalled })
			down := c.create(device.Download, 4)
			c.bytes(down)
			c.Destroy(down.Buffer)
			c.wait(stalled - 1)
			if got := c.started(); got != stalled {
				t.Errorf("batch %d was submitted while %d ran", got, stalled)
			}
			finish()
			c.until("all are started with no further call", func() bool { return c.started() == c.fence })
			c.expect(c.word, uint32(3*size))
		})
	}
}

func TestAWaitingBatchIsNeitherOvertakenNorLost(t *testing.T) {
	for name, call := range map[string]func(*counter){
		"Submit": func(c *counter) { c.expect(c.word, 1) },
		"Native": func(c *counter) { c.Native() },
		"Close":  func(c *counter) { c.must(c.Close()) },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCounter(newRig(t))
			c.stall()
			c.startDeferrable(c.increment)
			call(c)
			if c.started() != c.fence {
				t.Errorf("submitted %d of %d", c.started(), c.fence)
			}
		})
	}
}

// withoutGoroutine ends the backlog's goroutine for the rest of the test, so that only calls make progress.
func (r *rig) withoutGoroutine() {
	r.backlog.close()
	r.backlog.wake = make(chan struct{}, 1)
	r.tb.Cleanup(func() { r.backlog.open(r.backlogStep) })
}

func TestPollFindsABatchFinishedAndSubmitsTheNextWhileOthersWait(t *testing.T) {
	c := newCounter(newRig(t))
	c.withoutGoroutine()
	finish := c.stall()
	stalled := c.fence
	c.startDeferrable(c.increment)
	c.startDeferrable(c.increment)
	finish()
	c.wait(stalled)
	if got := c.started(); got != stalled+1 || c.backlog.empty() {
		t.Errorf("batch %d was the last submitted after %d", got, stalled)
	}
}

func TestADeferrableBatchLeavesTheBacklogToItsGoroutine(t *testing.T) {
	c := newCounter(newRig(t))
	c.withoutGoroutine()
	before := c.fence
	c.deferAll(c.batch())
	c.startDeferrable(c.increment)
	if got := c.started(); got != before {
		t.Errorf("Submit started batch %d", got)
	}
}

func TestPollMapAndADeferrableSubmitNeedNoLockOnTheDevice(t *testing.T) {
	c := newCounter(newRig(t))
	up, down := c.staged(words(4)), c.create(device.Download, 4)
	c.do(copyOf(down, c.word))
	c.deviceMu.Lock()
	defer c.deviceMu.Unlock()
	var returned atomic.Bool
	go func() {
		defer returned.Store(true)
		_, _, pollErr := c.Poll()
		_, upErr := c.Map(up.Buffer)
		_, downErr := c.Map(down.Buffer)
		_, submitErr := c.Submit(device.Batch{Fence: c.fence + 1, Deferrable: true})
		if err := errors.Join(pollErr, upErr, downErr, submitErr); err != nil {
			t.Error(err)
		}
	}()
	c.until("the calls return", returned.Load)
}

func TestSmallBatchesAreNotMerged(t *testing.T) {
	var l backlog
	for _, size := range []int{1, 1, worthMerging, worthMerging, worthMerging - 1, worthMerging} {
		l.add(device.Batch{Commands: make([]device.Command, size)})
	}
	var got []int
	for !l.empty() {
		got = append(got, len(l.take(make([]device.Batch, maxMerged))))
	}
	if !slices.Equal(got, []int{1, 1, 2, 1, 1}) {
		t.Errorf("submits of %v batches", got)
	}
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
