// Package stress runs concurrent launchers against one service, and checks every read.
package stress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	// MaxStreams keeps a run's memory, which grows with its streams, to about half a GiB.
	MaxStreams  = 1024
	maxProblems = 10
)

// Options configure a run.
type Options struct {
	// Backend must run kernels. Run closes it.
	Backend device.Storage
	// Streams is the number of launchers, from 1 to MaxStreams. Each has a stream, and all share one more.
	Streams int
	// The launchers run for two thirds of Duration and at least Operations, and then the tenants for half as much.
	Duration   time.Duration
	Operations int64
	// Seed decides what each launcher does, but not how they interleave.
	Seed uint64
	// Faults makes the backend fail at random throughout, and lose the device at the end.
	Faults bool
	// Patience is how long one operation may take before the run counts as hung. All goroutines then go to Dump.
	Patience time.Duration
	Dump     io.Writer
}

// Result says what a run did and found.
type Result struct {
	Device         string `json:"device"`
	Operations     int64  `json:"operations"`
	FaultsInjected int64  `json:"faults_injected"`
	WrongReads     int64  `json:"wrong_reads"`
	LeakedBytes    int64  `json:"leaked_bytes"`
	// RightReads returned the expected bytes, and ExplainedErrors an error that a fault accounts for.
	RightReads      int64 `json:"right_reads"`
	ExplainedErrors int64 `json:"explained_errors"`
	OutOfMemory     int64 `json:"out_of_memory"`
	Moves           int64 `json:"moves"`
	Resizes         int64 `json:"resizes"`
	SpilledBytes    int64 `json:"spilled_bytes"`
	Replays         int64 `json:"replays"`
	PlanHits        int64 `json:"plan_hits"`
	// Waits were served and CancelledWaits were not. AtLimit counts refusals by an account, and Aborted the aborts that
	// dropped work.
	Waits          int64 `json:"waits"`
	CancelledWaits int64 `json:"cancelled_waits"`
	AtLimit        int64 `json:"at_limit"`
	Aborted        int64 `json:"aborted"`
	ClosedAccounts int64 `json:"closed_accounts"`
}

var faultRates = devicetest.Rates{
	devicetest.RefusedCreate: 0.02, devicetest.FailedEncode: 0.005, devicetest.LateFailure: 0.005,
	devicetest.FailedCopy: 0.005, devicetest.FailedMap: 0.005, devicetest.SlowCompletion: 0.05,
}

// run is what the launchers share.
type run struct {
	Options
	budget  int64
	gauge   *gauge
	faulty  devicetest.Faulty
	service *tarn.Service
	common  *tarn.Stream
	// The planted kernel never succeeds.
	affine, planted *tarn.Kernel
	cells           []cell
	watchdog
	tenantCounts

	operations, wrongReads, leaked, rightReads, explained, outOfMemory, moves, replays, planHits atomic.Int64
	resizes, spilled                                                                             atomic.Int64
	// losing is set from just before the device is lost on purpose.
	losing atomic.Bool

	mu       sync.Mutex
	problems []error
	failed   chan struct{} // closed at the first problem
}

// Run stresses a backend. The error lists the first wrong reads, wrong refusals, leaks and breaches of the backend's
// contract, or is [ErrHang]. If ctx ends, the run stops early and still makes its closing checks.
func Run(ctx context.Context, options Options) (Result, error) {
	r := &run{Options: options, cells: make([]cell, 4*options.Streams+16), failed: make(chan struct{})}
	// This is about what the cells that cannot be spilled hold on average, and one of the largest buffers more.
	r.budget = int64(len(r.cells))*80*kib + largestSize
	r.faulty = devicetest.NewFaulty(options.Backend, devicetest.Options{Seed: options.Seed})
	name := r.faulty.Info().Name
	r.problem(r.watch(options.Patience, options.Dump, func() { r.problem(r.perform(ctx)) }))
	for _, violation := range r.faulty.Violations() {
		r.problem(errors.New("the backend's contract was broken: " + violation))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return Result{
		Device: name, Operations: r.operations.Load(), FaultsInjected: r.faulty.Stats().Injected,
		WrongReads: r.wrongReads.Load(), LeakedBytes: r.leaked.Load(), RightReads: r.rightReads.Load(),
		ExplainedErrors: r.explained.Load(), OutOfMemory: r.outOfMemory.Load(), Moves: r.moves.Load(),
		Replays: r.replays.Load(), PlanHits: r.planHits.Load(), Resizes: r.resizes.Load(), SpilledBytes: r.spilled.Load(),
		Waits: r.waits.Load(), CancelledWaits: r.cancelledWaits.Load(), AtLimit: r.atLimit.Load(), Aborted: r.aborted.Load(),
		ClosedAccounts: r.closedAccounts.Load(),
	}, errors.Join(r.problems...)
}

// lost reports whether err comes from losing the device on purpose.
func (r *run) lost(err error) bool { return r.losing.Load() && errors.Is(err, tarn.ErrDeviceLost) }

// problem notes an error that should not have happened, if there is one.
func (r *run) problem(err error) {
	if err == nil || r.lost(err) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.problems) == 0 {
		close(r.failed)
	}
	if len(r.problems) < maxProblems {
		r.problems = append(r.problems, err)
	}
}

func (r *run) perform(ctx context.Context) (err error) {
	pulse := r.pulse()
	r.service, err = tarn.Open(tarn.Config{
		Backend: r.faulty, Budget: r.budget, SpillBudget: 3 * largestSize * int64(len(r.cells)), CleanupInterval: 50 * time.Millisecond,
	})
	if err != nil {
		return err
	}
	defer func() {
		var leak *tarn.LeakError
		err = errors.Join(err, r.service.Close())
		if errors.As(err, &leak) {
			r.leaked.Store(max(r.leaked.Load(), leak.Bytes))
		}
		if stats := r.faulty.Stats(); !r.losing.Load() && stats.LiveBuffers+stats.LiveKernels > 0 {
			err = errors.Join(err, fmt.Errorf("after Close the backend still had %+v", stats))
		}
	}()
	r.common, err = r.service.NewStream("common")
	if err != nil {
		return err
	}
	r.affine, err = r.service.Compile(affineSource)
	if err != nil {
		return err
	}
	r.planted, err = r.service.Compile(plantedSource)
	if err != nil {
		return err
	}
	if r.Faults {
		r.faulty.SetRates(faultRates)
	}
	if err := r.runLaunchers(ctx, pulse); err != nil {
		return err
	}
	r.faulty.SetRates(nil)
	if err := r.settle(pulse); err != nil {
		return err
	}
	r.runTenants(ctx, pulse)
	if err := r.settle(pulse); err != nil {
		return err
	}
	if r.Faults {
		r.loseDevice(pulse)
	}
	return nil
}

// runLaunchers holds refusals to the guarantee for three quarters of its time. The rest has no observer, since one keeps
// allocations off their fastest path.
func (r *run) runLaunchers(ctx context.Context, pulse *pulse) error {
	r.gauge = newGauge(r.budget, r.service.Device().Limits.Alignment)
	stopObserving, err := r.service.Observe(r.gauge.observe)
	if err != nil {
		return err
	}
	start := time.Now()
	past := func(quarters int64) func() bool {
		return func() bool {
			return ctx.Err() != nil || time.Since(start) >= r.Duration/6*time.Duration(quarters) && r.operations.Load() >= r.Operations*quarters/4
		}
	}
	defer r.start(0)()
	r.waitUntil(pulse, past(3))
	r.gauge.goBlind()
	stopObserving()
	r.waitUntil(pulse, past(4))
	return nil
}

// waitUntil also returns at the first problem.
func (r *run) waitUntil(pulse *pulse, done func() bool) {
	for !done() {
		select {
		case <-r.failed:
			return
		case <-time.After(5 * time.Millisecond):
			pulse.beat()
		}
	}
}

// start runs the launchers and the housekeeper until stop, which waits for them.
func (r *run) start(round uint64) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	for i := range r.Streams {
		group.Go(func() { r.launch(ctx, i, round) })
	}
	group.Go(func() { r.keepHouse(ctx) })
	return func() {
		cancel()
		group.Wait()
	}
}

// settle reads and releases every cell, and checks that nothing is left.
func (r *run) settle(pulse *pulse) error {
	for i := range r.cells {
		if c := &r.cells[i]; c.words > 0 {
			got, err := r.common.Read(context.Background(), c.view)
			r.judge(c.value, 0, c.view.Size(), got, err)
			pulse.beat()
		}
	}
	r.emptyCells()
	if err := r.service.Cleanup(context.Background()); err != nil {
		return err
	}
	report, err := r.service.Report()
	if err != nil {
		return err
	}
	r.moves.Store(report.Totals.Moves)
	r.spilled.Store(report.Totals.BytesSpilled)
	stats, peak := r.faulty.Stats(), max(report.Totals.PeakReserved, r.gauge.peakReserved())
	r.leaked.Store(max(report.Usage.Reserved, stats.LiveMainBytes))
	switch {
	case report.Usage != tarn.Usage{} || report.Failures > 0 || stats.LiveBuffers > 0:
		return fmt.Errorf("with everything released, the backend has %d buffers, and the service:\n%v", stats.LiveBuffers, report)
	case peak > r.budget:
		return fmt.Errorf("%d bytes were reserved, over the budget of %d", peak, r.budget)
	}
	return nil
}

func (r *run) emptyCells() {
	for i := range r.cells {
		r.problem(r.cells[i].empty())
	}
}

// loseDevice stalls the device until the launchers are waiting for it, and then loses it. The watchdog sees to it
// that they are all answered.
func (r *run) loseDevice(pulse *pulse) {
	stop, stopTenants, from := r.start(1), r.startTenants(1), r.operations.Load()
	r.waitUntil(pulse, func() bool { return r.operations.Load() > from+20*int64(r.Streams) })
	r.faulty.Hold()
	for before := int64(0); before != r.operations.Load(); pulse.beat() {
		before = r.operations.Load()
		time.Sleep(20 * time.Millisecond)
	}
	r.losing.Store(true)
	r.faulty.Lose()
	stop()
	stopTenants()
	_, err := tarn.Upload(r.common, []byte{1})
	if !errors.Is(errors.Join(err, r.common.Flush()), tarn.ErrDeviceLost) {
		r.problem(fmt.Errorf("after the device was lost, an upload gave %v", err)) //nolint:errorlint // it may be nil
	}
	r.emptyCells()
}

// keepHouse does what concerns the whole service: cleanups, reports, and plans that the launchers will stray from.
func (r *run) keepHouse(ctx context.Context) {
	pulse := r.pulse()
	defer pulse.stop()
	pause := func() {
		select {
		case <-ctx.Done():
		case <-time.After(30 * time.Millisecond):
		}
		pulse.beat()
	}
	for ctx.Err() == nil {
		pause()
		if err := r.service.Cleanup(ctx); !errors.Is(err, context.Canceled) {
			r.problem(err)
		}
		finish, err := r.service.RecordPlan()
		r.problem(err)
		if err != nil {
			return
		}
		pause()
		soon, cancel := context.WithTimeout(context.Background(), time.Millisecond)
		plan, err := finish(soon)
		cancel()
		if err == nil {
			end, wasTight := r.gauge.askForPlan(plan.Reserved()), r.gauge.watch()
			err = r.service.UsePlan(plan)
			r.checkRoom(err, wasTight)
			end()
		} else if !errors.Is(err, tarn.ErrPlan) { // a plan of nothing is refused
			r.problem(err)
		}
		pause()
		report, failure := r.service.Report()
		r.problem(errors.Join(failure, r.service.UsePlan(nil)))
		if err == nil {
			r.planHits.Add(report.Plan.Hits)
		}
	}
}
