package tarn_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/device/host"
)

// timedFixture is a fixture whose backend keeps its abilities.
func timedFixture(t *testing.T, backend computeStorage, config tarn.Config) *fixture {
	t.Helper()
	f := &fixture{t: t, inner: backend, faults: devicetest.NewFaulty(backend, devicetest.Options{}), kernels: map[string]*tarn.Kernel{}}
	config.Backend, config.FlushDelay, config.CleanupInterval = f.faults, -1, -1
	var err error
	f.svc, err = tarn.Open(config)
	f.ok(err)
	t.Cleanup(func() { f.finish(config.Budget) })
	f.s = f.stream("main")
	return f
}

func onTimed(t *testing.T, config tarn.Config, test func(*fixture)) {
	onBoth(t, func(t *testing.T, p platform) { test(timedFixture(t, p.backend(t), config)) })
	t.Run("lanes", func(t *testing.T) { test(timedFixture(t, host.New(host.Options{Lanes: 4}), config)) })
}

func (f *fixture) observeKernels() (stop func() []tarn.KernelTime) {
	var times []tarn.KernelTime
	end, err := f.svc.ObserveKernels(func(k tarn.KernelTime) { times = append(times, k) })
	f.ok(err)
	return func() []tarn.KernelTime { end(); return times }
}

// traceEvent is an event of a Chrome trace.
type traceEvent struct {
	Ph, Name, Cat string
	Tid           int
	Ts, Dur       float64
	Args          struct {
		Name, Label, Outcome           string
		Bytes, Live, Reserved, Spilled int64
	}
}

func (e traceEvent) start() int64 { return int64(math.Round(e.Ts * 1000)) }
func (e traceEvent) end() int64   { return e.start() + int64(math.Round(e.Dur*1000)) }

func (e traceEvent) within(outer traceEvent) bool {
	return outer.start() <= e.start() && e.end() <= outer.end()
}

// chromeTrace has a timeline's slices and marks by the name of their track, and its other events.
type chromeTrace struct {
	tracks          map[string][]traceEvent
	trackNames      []string
	counts, overall []traceEvent
}

// recordTimeline also checks what Perfetto needs: each track has a name, and its slices do not overlap.
func (f *fixture) recordTimeline() (stop func() chromeTrace) {
	var out bytes.Buffer
	end, err := f.svc.RecordTimeline(&out)
	f.ok(err)
	return func() chromeTrace {
		f.t.Helper()
		f.ok(end())
		var file struct{ TraceEvents []traceEvent }
		f.ok(json.Unmarshal(out.Bytes(), &file))
		trace, names, ends := chromeTrace{tracks: map[string][]traceEvent{}}, map[int]string{}, map[int]int64{}
		for _, e := range file.TraceEvents {
			switch name := names[e.Tid]; {
			case e.Ph == "M" && e.Name == "thread_name":
				names[e.Tid], trace.trackNames = e.Args.Name, append(trace.trackNames, e.Args.Name)
			case e.Ph == "M":
			case e.Ph == "C":
				trace.counts = append(trace.counts, e)
			case e.Cat == "":
				trace.overall = append(trace.overall, e)
			case name == "" || e.Ts < 0 || e.Dur < 0 || e.Ph == "X" && e.start() < ends[e.Tid]:
				f.t.Fatalf("%+v has no place on track %q, which is taken until %d", e, name, ends[e.Tid])
			default:
				trace.tracks[name], ends[e.Tid] = append(trace.tracks[name], e), max(ends[e.Tid], e.end())
			}
		}
		return trace
	}
}

// shows checks the events of a track, each as its name, then its outcome, and then "mark" if it is one.
func (f *fixture) shows(events []traceEvent, want ...string) {
	f.t.Helper()
	var got []string
	for _, e := range events {
		got = append(got, strings.Join(strings.Fields(e.Name+" "+e.Args.Outcome+map[string]string{"i": " mark"}[e.Ph]), " "))
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("the track shows %q, want %q", got, want)
	}
}

func named(events []traceEvent, name string) []traceEvent {
	return slices.DeleteFunc(slices.Clone(events), func(e traceEvent) bool { return e.Name != name })
}

func TestKernelTimesLieBetweenTheirLaunchAndTheirSync(t *testing.T) {
	onTimed(t, tarn.Config{}, func(f *fixture) {
		const streams, launches = 3, 150
		add, invert := f.kernel(addSource), f.kernel(invertSource)
		var all []*tarn.Stream
		var buffers []tarn.Buffer
		for i := range streams {
			all = append(all, f.stream(fmt.Sprint("tenant ", i)))
			buffers = append(buffers, f.filled(all[i], 4*KiB, 0), f.alloc(all[i], 4*KiB))
		}
		stop, before := f.observeKernels(), time.Now()
		var wg sync.WaitGroup
		for i, s := range all {
			wg.Go(func() {
				src, dst := buffers[2*i], buffers[2*i+1]
				var err error
				for range launches / 2 {
					err = cmp.Or(err, s.Launch(add, oneGroup, tarn.In(src), tarn.Out(dst), tarn.Uniform(uint32(0x01010101))), s.Launch(invert, oneGroup, tarn.InOut(dst)))
				}
				if err := cmp.Or(err, s.Sync(f.t.Context())); err != nil {
					f.t.Error(err)
				}
			})
		}
		wg.Wait()
		after, counts, ends, total := time.Now(), map[string]int{}, map[string]time.Time{}, time.Duration(0)
		for _, k := range stop() {
			if want := []string{"add", "invert"}[counts[k.Stream]%2]; k.Kernel != want || k.Failed {
				f.t.Fatalf("launch %d is %+v, want %s", counts[k.Stream], k, want)
			}
			if k.Start.Before(before) || k.Duration < 0 || k.Start.Add(k.Duration).After(after) {
				f.t.Fatalf("%+v lies outside %v to %v", k, before, after)
			}
			// A GPU's times are placed by an estimate, which may be corrected between two batches.
			if _, exact := f.inner.(*host.Backend); exact && k.Start.Before(ends[k.Stream]) {
				f.t.Fatalf("%+v began before the last one ended", k)
			}
			counts[k.Stream], ends[k.Stream], total = counts[k.Stream]+1, k.Start.Add(k.Duration), total+k.Duration
		}
		if want := map[string]int{"tenant 0": launches, "tenant 1": launches, "tenant 2": launches}; !maps.Equal(counts, want) || total == 0 {
			f.t.Fatalf("got %v launches in %v, want %v", counts, total, want)
		}
		f.holds(buffers[1], 0xFE)
	})
}

func TestAKernelsTimeContainsItsOwnRunAndNoOther(t *testing.T) {
	f := timedFixture(t, host.New(host.Options{}), tarn.Config{})
	var runs []device.Interval
	k := f.kernel(tarn.Source{Name: "clock", Host: func(tarn.Grid, [][]byte) error {
		start := time.Now()
		time.Sleep(time.Microsecond) // A coarse clock must tick, or a copy's interval could pass for the launch's.
		runs = append(runs, device.Interval{Start: start, End: time.Now()})
		return nil
	}})
	b, stop := f.filled(f.s, KiB, 0), f.observeKernels()
	// The uniform, the unaligned view and the fault each put the batch's commands out of step with its launches.
	f.faults.FailNext(devicetest.FailedEncode, 1)
	f.ok(f.s.Launch(k, oneGroup, tarn.Out(f.alloc(f.s, KiB))))
	for offset := range int64(20) {
		f.ok(f.s.Launch(k, oneGroup, tarn.InOut(f.view(b, offset, 64)), tarn.Uniform(offset)))
		f.ok(f.s.Fill(b, 1))
	}
	f.ok(f.s.Sync(t.Context()))
	times := stop()
	f.equal("launches", int64(len(times)), 20)
	for i, k := range times {
		if runs[i].Start.Before(k.Start) || runs[i].End.After(k.Start.Add(k.Duration)) || i > 0 && k.Start.Before(runs[i-1].End) {
			t.Errorf("launch %d ran in %v, and is said to be %+v", i, runs[i], k)
		}
	}
}

func TestEachReplayOfAGraphIsTimed(t *testing.T) {
	onTimed(t, tarn.Config{}, func(f *fixture) {
		src, dst := f.filled(f.s, KiB, 1), f.alloc(f.s, KiB)
		g := f.capture(f.s, func() {
			f.ok(f.add(f.s, dst, src, 1))
			f.ok(f.s.Launch(f.kernel(invertSource), oneGroup, tarn.InOut(dst)))
		})
		f.ok(f.s.Sync(f.t.Context()))
		stop := f.recordTimeline()
		for range 3 {
			f.ok(f.s.Replay(g))
		}
		f.holds(dst, 0xFD)
		f.shows(stop().tracks["main"], "add", "invert", "add", "invert", "add", "invert", "read")
	})
}

func TestLaunchesThatCouldRunSideBySideAreTimedOneByOne(t *testing.T) {
	onTimed(t, tarn.Config{}, func(f *fixture) {
		src, stop := f.filled(f.s, KiB, 1), f.observeKernels()
		var outputs []tarn.Buffer
		for range 200 {
			outputs = append(outputs, f.alloc(f.s, KiB))
		}
		for i, dst := range outputs {
			f.ok(f.add(f.s, dst, src, byte(i)))
		}
		for i, dst := range outputs {
			f.holds(dst, byte(i+1))
		}
		f.equal("launches", int64(len(stop())), 200)
	})
}

func TestATimelineTellsFailedAndSkippedLaunchesApart(t *testing.T) {
	onTimed(t, tarn.Config{}, func(f *fixture) {
		src, bad, worse, good := f.filled(f.s, KiB, 1), f.alloc(f.s, KiB), f.alloc(f.s, KiB), f.alloc(f.s, KiB)
		f.ok(f.s.Sync(f.t.Context()))
		stopTimeline, stopKernels := f.recordTimeline(), f.observeKernels()
		f.faults.FailNext(devicetest.LateFailure, 1)
		f.ok(f.add(f.s, bad, src, 1))
		f.ok(f.add(f.s, worse, bad, 1)) // This one runs before the failure is known.
		f.ok(f.s.Sync(f.t.Context()))
		f.ok(f.add(f.s, worse, bad, 1))
		f.spoil(f.s, bad)
		f.ok(f.add(f.s, good, src, 1))
		f.ok(f.s.Sync(f.t.Context()))
		f.shows(stopTimeline().tracks["main"], "add failed mark", "add failed", "add skipped mark", "launch skipped mark", "add")
		if times := stopKernels(); len(times) != 2 || !times[0].Failed || times[1].Failed {
			f.t.Errorf("got %+v, want a launch that failed and one that did not", times)
		}
	})
}

func TestATimelineShowsSpillsRestoresWaitsAndMemory(t *testing.T) {
	onTimed(t, tarn.Config{Budget: 10 * MiB, SpillBudget: 64 * MiB}, func(f *fixture) {
		cache := f.filled(f.s, 6*MiB, 7, tarn.Spillable(), tarn.Label("cache"))
		stop, other := f.recordTimeline(), f.stream("other")
		f.release(f.alloc(other, 6*MiB))
		f.svc.Step()
		f.holds(cache, 7)
		f.ok(f.s.Spill(cache))
		spilled := f.report().Usage
		trace := stop()

		copies := trace.tracks["main (memory)"]
		f.shows(copies, "spill", "restore", "spill")
		for _, e := range copies {
			if e.Args.Label != "cache" || e.Args.Bytes != 6*MiB {
				f.t.Errorf("%+v does not describe the cache", e)
			}
		}
		f.shows(trace.tracks["other (waits)"], "find room")
		waits := trace.tracks["main (waits)"]
		if !copies[0].within(trace.tracks["other (waits)"][0]) || !copies[1].within(named(waits, "wait to queue")[0]) {
			f.t.Errorf("the spill and the restore lie outside the waits for them: %+v", trace.tracks)
		}
		reads, results := named(trace.tracks["main"], "read"), named(waits, "wait for results")
		if len(results) != 1 || results[0].Args.Bytes != 6*MiB || reads[len(reads)-1].end() > results[0].end() {
			f.t.Errorf("the reads %+v do not end within the wait %+v", reads, results)
		}
		f.shows(trace.overall, "step mark")
		if !slices.ContainsFunc(trace.counts, func(e traceEvent) bool { return e.Args.Live == 12*MiB && e.Args.Spilled == 6*MiB }) {
			f.t.Errorf("no count has both buffers: %+v", trace.counts)
		}
		if last := trace.counts[len(trace.counts)-1].Args; last.Live != spilled.Live || last.Reserved != spilled.Reserved || last.Spilled != 6*MiB {
			f.t.Errorf("the counter ends at %+v, and the report has %+v", last, spilled)
		}
	})
}

func TestATimelineShowsEveryMove(t *testing.T) {
	onTimed(t, tarn.Config{}, func(f *fixture) {
		var buffers []tarn.Buffer
		for range 64 {
			buffers = append(buffers, f.filled(f.s, 256*KiB, 3, tarn.Label("kept")))
		}
		for i, b := range buffers {
			if i%4 != 0 {
				f.release(b)
			}
		}
		before, stop := f.report().Totals.Moves, f.recordTimeline()
		f.cleanup()
		f.holds(buffers[0], 3)
		moves := stop().tracks["main (memory)"]
		f.shows(moves, slices.Repeat([]string{"move"}, int(f.report().Totals.Moves-before))...)
		if len(moves) == 0 || moves[0].Args.Label != "kept" || moves[0].Args.Bytes != 256*KiB {
			f.t.Errorf("the moves are %+v", moves)
		}
	})
}

func TestATimelineShowsTheCopyOfAResize(t *testing.T) {
	onTimed(t, tarn.Config{}, func(f *fixture) {
		b, stop := f.filled(f.s, KiB, 3, tarn.Label("cache")), f.recordTimeline()
		f.holds(f.view(f.keep(f.s.Resize(b, 8*MiB)), 0, KiB), 3)
		copies := stop().tracks["main (memory)"]
		if f.shows(copies, "resize"); copies[0].Args.Label != "cache" || copies[0].Args.Bytes != KiB {
			f.t.Errorf("%+v does not describe the cache", copies[0])
		}
	})
}

func TestTheMemoryCounterCountsALazyPageOnce(t *testing.T) {
	f := timedFixture(t, host.New(host.Options{}), tarn.Config{})
	stop, endDryRun := f.recordTimeline(), f.s.BeginDryRun()
	b := f.alloc(f.s, MiB, tarn.Zeroed())
	endDryRun()
	f.holds(b, 0)
	reserved := f.report().Usage.Reserved
	f.release(b)
	f.cleanup()
	var peak, last int64
	for _, e := range stop().counts {
		peak, last = max(peak, e.Args.Reserved), e.Args.Reserved+e.Args.Live
	}
	f.equal("the most reserved", peak, reserved)
	f.equal("the bytes at the end", last, 0)
}

func TestNamesInATimelineStayText(t *testing.T) {
	const name = "\"},{\"ph\":\"X\"}\n\\ </script> %s \x00 é"
	f := timedFixture(t, host.New(host.Options{}), tarn.Config{})
	source := invertSource
	source.Name = name + "\xff"
	stop := f.recordTimeline()
	for range 2 {
		s := f.stream(name)
		f.ok(s.Launch(f.kernel(source), oneGroup, tarn.InOut(f.filled(s, KiB, 1, tarn.Label(name)))))
		f.ok(s.Sync(t.Context()))
	}
	trace := stop()
	if events := trace.tracks[name]; len(events) != 4 || events[0].Args.Label != name || events[1].Name != name+"\uFFFD" || events[1].Tid == events[3].Tid {
		t.Errorf("want a fill and a launch on each of two tracks, and got %+v on %q", events, trace.trackNames)
	}
}

// untimed inherits a declaration of timing, which does not count for it.
type untimed struct{ *host.Backend }

func TestWithoutTimingATimelineHasMarks(t *testing.T) {
	f := timedFixture(t, &untimed{host.New(host.Options{})}, tarn.Config{})
	f.is(errorOf(f.svc.ObserveKernels(func(tarn.KernelTime) {})), tarn.ErrUnsupported)
	stop, b := f.recordTimeline(), f.filled(f.s, KiB, 1)
	f.ok(f.s.Launch(f.kernel(invertSource), oneGroup, tarn.InOut(b)))
	f.holds(b, 0xFE)
	trace := stop()
	f.shows(trace.tracks["main"], "fill mark", "invert mark", "read mark")
	f.shows(named(trace.tracks["main (waits)"], "wait for results"), "wait for results")
}

// timesCounter counts the batches that ask for their times.
type timesCounter struct {
	*host.Backend
	asked int64
}

func (c *timesCounter) Abilities() device.Abilities {
	return device.Abilities{Backend: c, Timing: true}
}

func (c *timesCounter) Submit(batch device.Batch) ([]device.Failure, error) {
	c.asked += int64(min(len(batch.Times), 1))
	return c.Backend.Submit(batch)
}

func TestBatchesAreTimedOnlyWhileSomebodyListens(t *testing.T) {
	backend := &timesCounter{Backend: host.New(host.Options{})}
	f := timedFixture(t, backend, tarn.Config{})
	b := f.filled(f.s, KiB, 1)
	run := func(timedSoFar int64) {
		t.Helper()
		f.ok(f.s.Launch(f.kernel(invertSource), oneGroup, tarn.InOut(b)))
		f.ok(f.s.Sync(t.Context()))
		f.equal("timed batches", backend.asked, timedSoFar)
	}
	run(0)
	first := f.observeKernels()
	run(1)
	second := f.observeKernels()
	run(2)
	f.equal("launches that the first saw", int64(len(first())), 2)
	run(3)
	f.equal("launches that the second saw", int64(len(second())), 2)
	run(3)
	f.equal("launches that the first saw in all", int64(len(first())), 2)
}

func TestTimingWaitsForNothing(t *testing.T) {
	onTimed(t, tarn.Config{}, func(f *fixture) {
		b := f.filled(f.s, KiB, 1)
		stop := f.recordTimeline()
		f.faults.Hold()
		f.ok(f.s.Launch(f.kernel(invertSource), oneGroup, tarn.InOut(b)))
		f.ok(f.s.Flush())
		f.shows(stop().tracks["main"])
		f.faults.Release()
		f.holds(b, 0xFE)
	})
}

func TestWorkThatBeganBeforeARecordingIsNoPartOfIt(t *testing.T) {
	f := timedFixture(t, host.New(host.Options{}), tarn.Config{})
	began, mayEnd := make(chan struct{}), make(chan struct{})
	k := f.kernel(tarn.Source{Name: "long", Host: func(tarn.Grid, [][]byte) error { close(began); <-mayEnd; return nil }})
	b, stopEarlier := f.alloc(f.s, KiB), f.recordTimeline()
	f.ok(f.s.Launch(k, oneGroup, tarn.Out(b)))
	f.ok(f.s.Flush())
	<-began
	stopLater := f.recordTimeline()
	close(mayEnd)
	f.read(b)
	f.shows(stopEarlier().tracks["main"], "long", "read")
	f.shows(stopLater().tracks["main"], "read")
}

func TestTimingReportsBadUse(t *testing.T) {
	f := timedFixture(t, host.New(host.Options{}), tarn.Config{})
	f.is(errorOf(f.svc.RecordTimeline(nil)), tarn.ErrInvalid)
	f.is(errorOf(f.svc.ObserveKernels(nil)), tarn.ErrInvalid)
	stop, err := f.svc.RecordTimeline(fullDisk{})
	f.ok(err)
	f.holds(f.filled(f.s, KiB, 1), 1)
	f.is(stop(), os.ErrPermission)
	f.is(stop(), os.ErrPermission)

	late := f.recordTimeline()
	f.ok(errorOf(f.svc.ObserveKernels(func(tarn.KernelTime) { panic("in the observer") })))
	f.ok(f.s.Launch(f.kernel(invertSource), oneGroup, tarn.InOut(f.filled(f.s, KiB, 1))))
	f.is(f.s.Sync(t.Context()), tarn.ErrInternal)
	f.finish(0)
	f.shows(late().tracks["main"], "fill", "invert")
	f.is(errorOf(f.svc.RecordTimeline(io.Discard)), tarn.ErrClosed)
	f.is(errorOf(f.svc.ObserveKernels(func(tarn.KernelTime) {})), tarn.ErrClosed)
}
