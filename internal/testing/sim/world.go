package sim

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/internal/testing/simdevice"
)

var background = context.Background()

// world is a service and its model.
type world struct {
	settings
	ledger
	history
	dice    // of the step in hand
	counts  Counts
	verbose bool
	story   []string
	problem string
	// wrongContents is set if the problem is that a buffer has the wrong bytes or taints.
	wrongContents bool

	device  *clocked
	memory  *simdevice.Backend
	faulty  devicetest.Faulty
	service *tarn.Service
	// auditor is a stream that only checks.
	auditor *tarn.Stream

	kernels     map[string]*kernel
	streams     []*stream
	allocations []*allocation
	owners      []*owner
	stale       []tarn.Buffer
	pins        []*pin
	graphs      []*graph
	endDryRuns  []func()
	// accounts has those that are open, and accountOf that of every stream there has been, by its name.
	accounts  []*account
	accountOf map[string]*account
	// pass is what the last plan was recorded from.
	pass []passStep

	newest                 uint64 // the allocation that the call in hand made
	asker                  string // the stream that it was made on
	serial                 uint32
	plan                   uint32 // numbers the plan in use, or is 0
	injection              injection
	movesFailLate, closing bool
	// faulted is set if the step in hand has met a fault, and otherPools once any stream may have had another layout
	// than the default.
	faulted, otherPools bool
	// closedUnflushed is set while a closed stream may have work that has not been submitted.
	closedUnflushed bool
}

type stream struct {
	*tarn.Stream
	endDryRuns []func()
	capture    *capture
	group      *group
	real       bool // this is the view to which dry runs do not apply
}

func (s stream) recording() bool { return s.capture != nil && s.capture.recording }

func (w *world) dry(s stream) bool { return !s.real && len(s.endDryRuns)+len(w.endDryRuns) > 0 }

// stop is the panic that ends a run.
type stop struct{}

func (w *world) note(format string, args ...any) {
	if w.problem == "" {
		w.problem = fmt.Sprintf(format, args...)
	}
}

func (w *world) failf(format string, args ...any) {
	w.note(format, args...)
	panic(stop{})
}

// failContentsf is failf for wrong bytes or taints.
func (w *world) failContentsf(format string, args ...any) {
	w.wrongContents = w.problem == ""
	w.failf(format, args...)
}

func (w *world) tell(format string, args ...any) {
	if w.verbose {
		w.story = append(w.story, fmt.Sprintf(format, args...))
	}
}

// expect fails unless err matches want, which may be nil.
func (w *world) expect(err, want error) {
	if !errors.Is(err, want) {
		w.failf("got the error %v, want %v", err, want)
	}
}

func (w *world) must(err error) { w.expect(err, nil) }

func (w *world) unique() uint32 {
	w.serial++
	return w.serial
}

func play(script Script, counts Counts, verbose bool) (failure *Failure) {
	w := &world{
		settings: settingsOf(script.Seed), counts: counts, verbose: verbose, kernels: map[string]*kernel{},
		accountOf: map[string]*account{},
		ledger:    ledger{pages: map[uint64]*page{}, places: map[uint64]*place{}},
	}
	w.tell("settings %+v", w.settings)
	step := 1
	defer func() {
		if cause := recover(); cause != nil {
			if cause != (stop{}) {
				panic(cause)
			}
			failure = &Failure{Seed: script.Seed, Step: step, Problem: w.problem, WrongContents: w.wrongContents, Story: w.story}
			if w.service != nil {
				_ = w.service.Close() // it can only add leaks to the problem in hand
			}
		}
	}()
	w.open(script.Seed)
	for _, number := range script.Steps {
		w.dice = newDice(number, 2)
		w.step()
		counts["operations"]++
		w.checkStep()
		step++
	}
	w.close()
	return nil
}

func (w *world) open(seed uint64) {
	w.memory = simdevice.New(simdevice.Options{
		Seed: seed, Capacity: w.capacity, Lanes: w.lanes, Limits: device.Limits{Alignment: alignment, MaxBuffer: maxBuffer},
	})
	w.faulty = devicetest.NewFaulty(w.memory, devicetest.Options{
		Seed: seed, Rates: devicetest.Rates{devicetest.SlowCompletion: 0.1},
	})
	w.device = newClocked(w.faulty, w.lanes, seed, w.tick, w.counts)
	w.dice = newDice(seed, 4)
	w.faulty.FailIf(devicetest.FailedEncode, func(c device.Command) bool { return w.device.launches(c, refusedKernel) })
	w.faulty.FailIf(devicetest.LateFailure, w.failsLate)
	w.otherPools = !reflect.DeepEqual(w.layout, tarn.Layout{})
	var err error
	w.service, err = tarn.Open(tarn.Config{
		Backend: w.device, Budget: w.budget, SpillBudget: w.spillBudget, Layout: w.layout, Persistence: w.persistence,
		NoRelocation: w.noRelocation, FlushDelay: -1, CleanupInterval: -1,
	})
	w.must(err)
	_, err = w.service.Observe(w.observe)
	w.must(err)
	w.auditor, err = w.service.NewStream("auditor")
	w.must(err)
	for _, name := range kernelNames {
		w.compile(name)
	}
	for range 3 {
		w.openStream()
	}
}

func (w *world) failsLate(c device.Command) bool {
	return w.device.launches(c, lateKernel) || c.Op == device.Fill && c.Pattern == doomedPattern ||
		w.movesFailLate && c.Op == device.Copy
}

// close lets go of everything, and checks that nothing is left.
func (w *world) close() {
	w.checkContents()
	for len(w.streams) > 0 {
		w.closeStream(0)
	}
	for len(w.graphs) > 0 {
		w.releaseGraph(0)
	}
	for len(w.pins) > 0 {
		w.unpin(0)
	}
	for len(w.owners) > 0 {
		w.release(w.owners[0])
	}
	w.must(w.service.UsePlan(nil))
	w.must(w.service.Cleanup(background))
	w.checkStep()
	report, err := w.service.Report()
	w.must(err)
	if report.Usage != (tarn.Usage{}) || report.Failures != 0 || w.faulty.Stats().LiveBuffers != 0 {
		w.failf("after the last cleanup the backend has %+v, and the service:\n%v", w.faulty.Stats(), report)
	}
	w.counts["skipped launches"] += report.Totals.Skipped
	w.closing = true
	w.must(w.service.Close())
	if stats := w.faulty.Stats(); stats.LiveBuffers != 0 || stats.LiveKernels != 0 || !stats.Closed {
		w.failf("after Close the backend has %+v", stats)
	}
	w.checkBackend()
}

type operation struct {
	weight int
	run    func(*world)
	// waits is set if the operation waits for the device.
	waits bool
}

var operations = []operation{
	{30, (*world).allocStep, false}, {14, (*world).releaseStep, false}, {4, (*world).retainStep, false},
	{3, (*world).staleStep, false}, {26, (*world).writeStep, false}, {20, (*world).copyStep, false},
	{12, (*world).fillStep, false}, {40, (*world).launchStep, false}, {12, (*world).flushStep, false},
	{10, (*world).readStep, true}, {3, (*world).syncStep, true}, {1, (*world).checkContents, true},
	{4, (*world).pinStep, true}, {3, (*world).cleanupStep, true}, {2, (*world).streamStep, false},
	{1, (*world).layoutStep, false}, {3, (*world).dryRunStep, false}, {9, (*world).captureStep, false},
	{5, (*world).graphStep, false}, {2, (*world).planStep, false}, {1, (*world).kernelStep, false},
	{1, (*world).floodStep, false}, {4, (*world).temporaryStep, false}, {2, (*world).handoverStep, true},
	{2, (*world).compactionStep, true}, {2, (*world).overwriteStep, true}, {2, (*world).relayStep, false},
	{6, (*world).spillStep, true}, {3, (*world).prefetchStep, true}, {10, (*world).resizeStep, false},
	{5, (*world).squeezeStep, true}, {4, (*world).abortStep, true}, {2, (*world).clearTaintStep, true},
	{4, (*world).fillAccountStep, false}, {1, (*world).closeAccountStep, true},
}

func (w *world) step() {
	const maxWeight = 40
	for {
		op := pick(w.dice, operations...)
		if w.IntN(maxWeight) < op.weight && (!op.waits || !w.patient || w.oneIn(12)) {
			op.run(w)
			return
		}
	}
}

// stream picks a stream, and favours one that is capturing.
func (w *world) stream() stream {
	s := *pick(w.dice, w.streams...)
	if at := slices.IndexFunc(w.streams, func(s *stream) bool { return s.capture != nil }); at >= 0 && w.oneIn(3) {
		s = *w.streams[at]
	}
	s.real = w.oneIn(8)
	if s.real {
		s.Stream = s.Real()
	}
	return s
}

func (w *world) openStream() {
	w.openStreamAt(pick(w.dice, tarn.PriorityLow, tarn.PriorityNormal, tarn.PriorityNormal, tarn.PriorityHigh))
}

func (w *world) openStreamAt(priority tarn.Priority) stream {
	a := w.anyAccount()
	s, err := w.service.OpenStream(tarn.StreamConfig{Name: fmt.Sprint("s", w.unique()), Priority: priority, Account: a.handle()})
	w.must(err)
	w.tell("open %s at priority %d, in account %q", s.Name(), priority, a.handle().Name())
	w.accountOf[s.Name()] = a
	w.streams = append(w.streams, &stream{Stream: s, group: &group{account: a}})
	return stream{Stream: s}
}

func (w *world) closeStream(at int) {
	s := w.streams[at]
	w.tell("close %s", s.Name())
	w.must(s.Close())
	w.forgetStream(at)
}

// forgetStream follows the closing of a stream.
func (w *world) forgetStream(at int) {
	s := w.streams[at]
	w.closedUnflushed = true
	w.endCapture(s)
	w.streams = slices.Delete(w.streams, at, at+1)
	_, err := s.Alloc(1)
	w.expect(err, tarn.ErrClosed)
}

func (w *world) streamStep() {
	if n := len(w.streams); n > 1 && (n == 5 || w.oneIn(2)) {
		w.closeStream(w.IntN(n))
		w.counts["closed streams"]++
	} else {
		w.openStream()
	}
}

func (w *world) kernelStep() {
	k := w.kernels[pick(w.dice, kernelNames...)]
	w.tell("recompile %q", k.name)
	w.must(k.Release())
	w.expect(k.Release(), tarn.ErrReleased)
	w.compile(k.name)
}

func (w *world) dryRunStep() {
	s := pick(w.dice, w.streams...)
	ends, begin, name := &s.endDryRuns, s.BeginDryRun, s.Name()
	if len(w.endDryRuns) > 0 || w.oneIn(4) {
		ends, begin, name = &w.endDryRuns, w.service.BeginDryRun, "the service"
	}
	if n := len(*ends); n > 0 && !w.oneIn(8) {
		w.tell("end a dry run on %s", name)
		(*ends)[n-1]()
		*ends = (*ends)[:n-1]
	} else if w.oneIn(3) {
		w.tell("begin a dry run on %s", name)
		*ends = append(*ends, begin())
	}
}
