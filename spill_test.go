package tarn_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/pprof/profile"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/dynamic"
	"github.com/tarn/tarn/errorgraph"
	"github.com/tarn/tarn/internal/formats/trace"
)

// roomForFour is a configuration with room on the device for four buffers of 4 MiB, and not for five.
var roomForFour = tarn.Config{Budget: 18 * MiB, SpillBudget: 64 * MiB}

// spillable returns a buffer that holds the seeded bytes of its seed, and is labelled with that.
func (f *fixture) spillable(seed uint64, size int64) tarn.Buffer {
	f.t.Helper()
	return f.seeded(f.s, seed, size, tarn.Spillable(), tarn.Label(fmt.Sprint(seed)))
}

// spillables returns buffers of 4 MiB, whose seeds are their indices.
func (f *fixture) spillables(n uint64) (all []tarn.Buffer) {
	f.t.Helper()
	for seed := range n {
		all = append(all, f.spillable(seed, 4*MiB))
	}
	return all
}

func (f *fixture) holdsSeed(b tarn.Buffer, seed uint64) {
	f.t.Helper()
	f.contains(b, seededBytes(seed, b.Size()))
}

func (f *fixture) holdTheirSeeds(all []tarn.Buffer) {
	f.t.Helper()
	for seed, b := range all {
		f.holdsSeed(b, uint64(seed))
	}
}

func (f *fixture) spilledBytes(want int64) {
	f.t.Helper()
	f.equal("spilled bytes", f.report().Usage.Spilled, want)
}

func (f *fixture) spilledInOrder(log *eventLog, want ...string) {
	f.t.Helper()
	if got := log.takeLabels(tarn.BufferSpilled); !slices.Equal(got, want) {
		f.t.Fatalf("spilled %q, want %q", got, want)
	}
}

// useAtRandom has a stream own so many bytes of spillable buffers, and checks each use of them against a copy.
func useAtRandom(f *fixture, s *tarn.Stream, seed uint64, total int64, steps int) error {
	random := rand.New(rand.NewPCG(seed, 0))
	var buffers []tarn.Buffer
	var wanted [][]byte
	defer func() {
		for _, b := range buffers {
			_ = b.Release() // one that failed would show as a leak
		}
	}()
	for total > 0 {
		data := seededBytes(random.Uint64(), min(total, 4*(1+random.Int64N(128*KiB>>random.IntN(3)))))
		b, err := tarn.Upload(s, data, tarn.Spillable())
		if err != nil {
			return err
		}
		buffers, wanted, total = append(buffers, b), append(wanted, data), total-b.Size()
	}
	check := func(i int) error {
		got, err := s.Read(f.t.Context(), buffers[i])
		if err == nil && !bytes.Equal(got, wanted[i]) {
			err = fmt.Errorf("buffer %d has the wrong bytes", i)
		}
		return err
	}
	for step := range steps {
		var err error
		i, j := random.IntN(len(buffers)), random.IntN(len(buffers))
		switch choice := random.IntN(10); {
		case choice < 4 && i != j:
			err = f.add(s, buffers[i], buffers[j], 1)
			dst, src := tarn.As[uint32](wanted[i]), tarn.As[uint32](wanted[j])
			for k := range min(len(dst), len(src)) {
				dst[k] = src[k] + 0x01010101
			}
		case choice < 6:
			offset := random.Int64N(buffers[i].Size())
			data := seededBytes(random.Uint64(), random.Int64N(buffers[i].Size()-offset))
			view, _ := buffers[i].Slice(offset, int64(len(data))) // the write reports a bad view
			err = s.Write(view, data)
			copy(wanted[i][offset:], data)
		case choice == 6:
			err = errors.Join(s.Spill(buffers[i]), s.Prefetch(buffers[j]))
		default:
			err = check(i)
		}
		if err != nil {
			return fmt.Errorf("step %d: %w", step, err)
		}
	}
	for i := range buffers {
		if err := check(i); err != nil {
			return err
		}
	}
	return nil
}

// The fixture checks that the backend never held more than the budget.
func TestFourStreamsUseFourTimesTheBudgetInRandomOrder(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		const budget = 8 * MiB
		f := p.start(t, hardware{}, tarn.Config{Budget: budget, SpillBudget: 4 * budget})
		f.kernel(addSource)
		var running sync.WaitGroup
		for seed := range uint64(4) {
			s := f.stream(fmt.Sprint(seed))
			running.Go(func() {
				if err := useAtRandom(f, s, seed, budget, 200); err != nil {
					t.Errorf("stream %d: %v", seed, err)
				}
			})
		}
		running.Wait()
		report := f.report()
		if report.Totals.BytesSpilled < 3*budget || report.Usage.Live != 0 || report.Usage.Spilled != 0 {
			t.Errorf("%d bytes were spilled in all, and the usage at the end is %+v", report.Totals.BytesSpilled, report.Usage)
		}
		t.Logf("the backend held at most %d of %d bytes; %d were spilled and %d moved",
			f.faults.Stats().PeakMainBytes, budget, report.Totals.BytesSpilled, report.Totals.BytesMoved)
	})
}

func TestTheColdestBufferIsSpilledFirst(t *testing.T) {
	for name, use := range map[string]func(*fixture, tarn.Buffer){
		"launch":   func(f *fixture, b tarn.Buffer) { f.ok(f.add(f.s, f.view(b, 0, 4), f.view(b, 0, 4), 0)) },
		"read":     func(f *fixture, b tarn.Buffer) { f.read(f.view(b, 0, 4)) },
		"copy":     func(f *fixture, b tarn.Buffer) { f.ok(f.s.Copy(f.alloc(f.s, 4), f.view(b, 0, 4))) },
		"prefetch": func(f *fixture, b tarn.Buffer) { f.ok(f.s.Prefetch(b)) },
	} {
		t.Run(name, func(t *testing.T) {
			f := onHost.start(t, hardware{}, roomForFour)
			log, all := f.observe(), f.spillables(4)
			for _, i := range []int{2, 0, 3, 1} {
				use(f, all[i])
			}
			f.spilledInOrder(log)
			other := f.stream("other")
			for _, coldest := range []string{"2", "0", "3", "1"} {
				f.alloc(other, 4*MiB)
				f.spilledInOrder(log, coldest)
			}
			f.holdTheirSeeds(all)
		})
	}
}

func TestNothingIsSpilledUnlessItIsSpillableAndThereIsASpillBudget(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: roomForFour.Budget})
	all := f.spillables(4)
	f.is(errorOf(f.s.Alloc(4*MiB)), tarn.ErrOutOfMemory)
	f.is(f.s.Spill(all[0]), tarn.ErrOutOfMemory)
	f.equal("bytes ever spilled", f.report().Totals.BytesSpilled, 0)

	f = onHost.start(t, hardware{}, roomForFour)
	b := f.filled(f.s, 16*MiB, 1)
	f.is(errorOf(f.s.Alloc(4*MiB, tarn.Spillable())), tarn.ErrOutOfMemory)
	f.is(f.s.Spill(b), tarn.ErrInvalid)
	f.ok(f.s.Prefetch(b))
	f.equal("bytes ever spilled", f.report().Totals.BytesSpilled, 0)
}

func TestEveryUseBringsASpilledBufferBack(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		const size = 64 * KiB
		f := p.start(t, hardware{}, roomForFour)
		other, plain := f.stream("other"), f.filled(f.s, size, 3)
		for _, s := range []*tarn.Stream{f.s, other} {
			for name, c := range map[string]struct {
				use  func(tarn.Buffer) error
				want string
			}{
				"launch":   {func(b tarn.Buffer) error { return f.add(s, f.view(b, 0, 256), plain, 1) }, "4×256 7×65280"},
				"fill":     {func(b tarn.Buffer) error { return s.Fill(f.view(b, 1, 2), 9) }, "7×1 9×2 7×65533"},
				"write":    {func(b tarn.Buffer) error { return s.Write(b, []byte{5}) }, "5×1 7×65535"},
				"copy":     {func(b tarn.Buffer) error { return s.Copy(b, f.view(plain, 0, 8)) }, "3×8 7×65528"},
				"read":     {func(b tarn.Buffer) error { return errorOf(s.Read(t.Context(), b)) }, "7×64KiB"},
				"prefetch": {s.Prefetch, "7×64KiB"},
			} {
				b := f.filled(f.s, size, 7, tarn.Spillable())
				f.ok(s.Spill(b))
				f.ok(s.Spill(b))
				f.spilledBytes(size)
				f.ok(c.use(b))
				f.spilledBytes(0)
				if got := runLengths(f.read(b)); got != c.want {
					t.Errorf("after a %s the buffer has %s, want %s", name, got, c.want)
				}
			}
		}
	})
}

func TestContentsViewsAndOwnersSurviveASpill(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.start(t, hardware{}, tarn.Config{SpillBudget: 64 * MiB})
		for _, size := range []int64{1, 1001, 64*KiB + 1, 9*MiB + 3} {
			b := f.spillable(1, size)
			view, second := f.view(b, size/3, size/2), f.keep(b.Retain())
			f.ok(f.s.Spill(view))
			f.spilledBytes(size)
			f.filled(f.s, size, 0xff) // it takes the place that b had
			f.contains(view, seededBytes(1, size)[size/3:][:size/2])
			f.ok(f.s.Spill(b))
			f.release(b)
			f.holdsSeed(second, 1)
		}
		empty, zeroed := f.alloc(f.s, 0, tarn.Spillable()), f.alloc(f.s, 1001, tarn.Spillable(), tarn.Zeroed())
		f.ok(errors.Join(f.s.Spill(empty), f.s.Spill(zeroed), f.s.Prefetch(empty)))
		f.filled(f.s, 1001, 0xff)
		f.holds(zeroed, 0)
	})
}

// taintedRange returns the first tainted bytes of a view, counted from the start of its buffer.
func (f *fixture) taintedRange(b tarn.Buffer, cause error) [2]int64 {
	f.t.Helper()
	_, err := f.s.Read(f.t.Context(), b)
	f.is(err, cause)
	taint, ok := errors.AsType[*errorgraph.Error](err)
	if !ok || len(taint.Failures) != 1 {
		f.t.Fatalf("got %v, want one failure", err)
	}
	return [2]int64{taint.Failures[0].Start, taint.Failures[0].End}
}

// spoilers taint a view, with a failure that is known at once or that is found only when the work has finished.
var spoilers = map[error]func(*fixture, tarn.Buffer){
	tarn.ErrCompile: func(f *fixture, view tarn.Buffer) { f.spoil(f.s, view) },
	devicetest.ErrInjected: func(f *fixture, view tarn.Buffer) {
		f.faults.FailNext(devicetest.LateFailure, 1)
		f.ok(f.s.Launch(f.kernel(invertSource), oneGroup, tarn.InOut(view)))
	},
}

func TestTaintsSurviveASpill(t *testing.T) {
	for cause, spoil := range spoilers {
		f := onHost.start(t, hardware{}, roomForFour)
		b := f.filled(f.s, 4*KiB, 7, tarn.Spillable())
		spoil(f, f.view(b, KiB, KiB))
		f.ok(f.s.Spill(b))
		f.holds(f.filled(f.s, 4*KiB, 1), 1)
		for _, spilled := range []int64{4 * KiB, 0} {
			f.spilledBytes(spilled)
			if got := f.taintedRange(b, cause); got != [2]int64{KiB, 2 * KiB} {
				t.Errorf("with %d bytes spilled, %q taints %v", spilled, cause, got)
			}
			f.holds(f.view(b, 2*KiB, 2*KiB), 7)
		}
		f.ok(f.s.Spill(b))
		f.release(b)
		f.equal("failures after the release", int64(f.report().Failures), 0)
	}
}

func failCopies(f *fixture, fault devicetest.Fault) (stop func()) {
	if fault == devicetest.FailedMap {
		f.faults.SetRates(devicetest.Rates{fault: 1})
		return func() { f.faults.SetRates(nil) }
	}
	f.faults.FailIf(fault, func(c device.Command) bool { return c.Op == device.Copy })
	return func() { f.faults.FailIf(fault, nil) }
}

func TestAFailedCopyToHostMemoryLosesNothing(t *testing.T) {
	for _, fault := range []devicetest.Fault{devicetest.FailedCopy, devicetest.LateFailure, devicetest.FailedMap} {
		t.Run(fault.String(), func(t *testing.T) {
			f := onHost.start(t, hardware{}, tarn.Config{Budget: roomForFour.Budget, SpillBudget: 4 * MiB})
			all := f.spillables(4)
			f.ok(f.s.Sync(t.Context()))
			stop := failCopies(f, fault)
			f.is(f.s.Spill(all[0]), devicetest.ErrInjected)
			_, err := f.s.Alloc(4 * MiB)
			f.is(err, tarn.ErrOutOfMemory)
			f.is(err, devicetest.ErrInjected)
			stop()
			f.spilledBytes(0)
			f.holdTheirSeeds(all)
			f.ok(f.s.Spill(all[0])) // the failures have kept none of the spill budget
		})
	}
}

func TestAFailedCopyFromHostMemoryLosesNothing(t *testing.T) {
	for _, fault := range []devicetest.Fault{devicetest.FailedCopy, devicetest.LateFailure} {
		for _, size := range []int64{KiB, 4 * MiB} {
			t.Run(fmt.Sprint(fault, " ", size), func(t *testing.T) {
				f := onHost.start(t, hardware{}, roomForFour)
				b, out := f.spillable(1, size), f.alloc(f.s, size)
				f.ok(f.s.Spill(b))
				stop := failCopies(f, fault)
				f.is(f.s.Prefetch(b), devicetest.ErrInjected)
				f.is(f.add(f.s, out, b, 0), devicetest.ErrInjected)
				stop()
				f.spilledBytes(size)
				f.equal("buffers", f.report().Usage.Buffers, 2)
				f.taintedRange(out, devicetest.ErrInjected)
				f.holdsSeed(b, 1)
				f.spilledBytes(0)
			})
		}
	}
}

func TestARefusedPageLeavesABufferSpilledAndReadable(t *testing.T) {
	f := onHost.start(t, hardware{}, roomForFour)
	b := f.spillable(1, 4*MiB)
	f.ok(f.s.Spill(b))
	f.cleanup()
	f.faults.SetRates(devicetest.Rates{devicetest.RefusedCreate: 1})
	err := f.s.Prefetch(b)
	if refusal, ok := errors.AsType[*tarn.OutOfMemoryError](err); !ok || refusal.Requested != 4*MiB || !errors.Is(err, devicetest.ErrInjected) {
		t.Fatalf("got %v", err)
	}
	f.holdsSeed(b, 1)
	f.spilledBytes(4 * MiB)
	f.faults.SetRates(nil)
	f.ok(f.s.Prefetch(b))
	f.spilledBytes(0)
	f.holdsSeed(b, 1)
}

func TestAFullDeviceSpillsAsAFullBudgetDoes(t *testing.T) {
	f := onHost.start(t, hardware{capacity: roomForFour.Budget}, tarn.Config{SpillBudget: 64 * MiB})
	f.holdTheirSeeds(f.spillables(10))
	f.atMost("resident bytes", 40*MiB-f.report().Usage.Spilled, 16*MiB)
}

func TestAFullSpillBudgetRefusesAndLosesNothing(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: roomForFour.Budget, SpillBudget: 9 * MiB})
	all := f.spillables(6)
	f.spilledBytes(8 * MiB)
	_, err := f.s.Alloc(4*MiB, tarn.Spillable())
	if refusal, ok := errors.AsType[*tarn.OutOfMemoryError](err); !ok || refusal.Usage.Spilled != 8*MiB || !strings.Contains(err.Error(), "8 MiB of what is live is spilled") {
		t.Fatalf("got %v", err)
	}
	err = f.s.Spill(all[5])
	if !errors.Is(err, tarn.ErrOutOfMemory) || !strings.Contains(err.Error(), "SpillBudget") {
		t.Fatalf("got %v", err)
	}
	f.holdTheirSeeds(all)
	f.spilledBytes(8 * MiB)
	f.release(all[0])
	f.ok(f.stream("other").Spill(all[5]))
	f.holdsSeed(all[5], 5)
}

func TestALaunchWhoseArgumentsCannotAllBeResidentIsRefusedByName(t *testing.T) {
	f := onHost.start(t, hardware{}, roomForFour)
	src, dst := f.spillable(1, 10*MiB), f.spillable(2, 10*MiB)
	before := f.report().Totals
	err := f.add(f.s, f.view(dst, 0, KiB), src, 0)
	if _, ok := errors.AsType[*tarn.OutOfMemoryError](err); !ok || !strings.Contains(err.Error(), `"add"`) {
		t.Fatalf("got %v", err)
	}
	f.equal("bytes spilled for the refused launch", f.report().Totals.BytesSpilled, before.BytesSpilled)
	if got := f.taintedRange(dst, tarn.ErrOutOfMemory); got != [2]int64{0, KiB} {
		t.Errorf("the refusal taints %v", got)
	}
	f.contains(f.view(dst, KiB, 10*MiB-KiB), seededBytes(2, 10*MiB)[KiB:])
	f.holdsSeed(src, 1)
}

func TestALaunchDoesNotEvictItsOwnArgumentThoughItIsTheColdest(t *testing.T) {
	f := onHost.start(t, hardware{}, roomForFour)
	log, all := f.observe(), f.spillables(5)
	f.spilledInOrder(log, "0")
	f.ok(f.add(f.s, all[1], all[0], 0))
	f.spilledInOrder(log, "2")
	f.holdsSeed(all[1], 0)
}

// Each launch fits by itself, and any three of the four buffers do not.
func TestTwoLaunchesDoNotEvictEachOtherForEver(t *testing.T) {
	const size, rounds = 256 * KiB, 50
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 5 * size / 2, SpillBudget: 4 * size})
	f.kernel(addSource)
	var pairs [2][2]tarn.Buffer
	for i := range 4 {
		pairs[i/2][i%2] = f.filled(f.s, size, byte(i/2), tarn.Spillable())
	}
	before := f.report().Totals.BytesSpilled
	var running sync.WaitGroup
	for i, pair := range pairs {
		s := f.stream(fmt.Sprint(i))
		running.Go(func() {
			for round := range rounds {
				if err := f.add(s, pair[1-round%2], pair[round%2], 1); err != nil {
					t.Errorf("launch %d of stream %d: %v", round, i, err)
				}
			}
		})
	}
	running.Wait()
	// A launch evicts at most the other's two buffers.
	f.atMost("bytes spilled", f.report().Totals.BytesSpilled-before, 2*rounds*2*size)
	for i, pair := range pairs {
		f.holds(pair[0], byte(i+rounds))
	}
}

func TestTryAllocNeverSpills(t *testing.T) {
	f := onHost.start(t, hardware{}, roomForFour)
	all := f.spillables(4)
	f.is(errorOf(f.s.TryAlloc(4*MiB)), tarn.ErrNoRoom)
	f.is(errorOf(f.s.TryAlloc(4*MiB, tarn.Spillable())), tarn.ErrNoRoom)
	f.equal("bytes ever spilled", f.report().Totals.BytesSpilled, 0)
	f.ok(f.s.Spill(all[0]))
	f.ok(f.s.Spill(f.keep(f.s.TryAlloc(4*MiB, tarn.Spillable()))))
	f.spilledBytes(8 * MiB)
}

func TestSpillAndPrefetchGoOnBesideAnotherStreamsWork(t *testing.T) {
	svc, err := tarn.Open(tarn.Config{Backend: host.New(host.Options{Lanes: 4}), SpillBudget: 64 * MiB})
	f := &fixture{t: t, svc: svc}
	f.ok(err)
	f.s = f.stream("main")
	started, finish := make(chan struct{}), make(chan struct{})
	stuck, err := svc.Compile(tarn.Source{Name: "stuck", Host: func(tarn.Grid, [][]byte) error {
		close(started)
		<-finish
		return nil
	}})
	f.ok(err)
	busy := f.stream("busy")
	b, out := f.spillable(1, 4*MiB), f.alloc(busy, 4*MiB)
	f.ok(errors.Join(busy.Launch(stuck, oneGroup, tarn.Out(out)), busy.Flush()))
	<-started
	f.ok(f.s.Spill(b))
	f.spilledBytes(4 * MiB)
	f.ok(f.s.Prefetch(b))
	f.spilledBytes(0)
	f.holdsSeed(b, 1)
	close(finish)
	f.release(b, out)
	f.ok(svc.Close())
}

func TestReportsAndMetricsShowSpilledBytesApart(t *testing.T) {
	reader := metric.NewManualReader()
	f := onHost.start(t, hardware{}, tarn.Config{SpillBudget: 8 * MiB, MeterProvider: metric.NewMeterProvider(metric.WithReader(reader))})
	b := f.spillable(1, 3*MiB-1)
	f.ok(errors.Join(f.s.Spill(b), f.s.Prefetch(b), f.stream("other").Spill(b)))
	f.cleanup()
	f.alloc(f.s.Window(tarn.Dedicated), MiB)

	want := tarn.Usage{Buffers: 2, Live: 4*MiB - 1, Spilled: 3*MiB - 1, Reserved: MiB}
	report, sums := f.report(), collect(f, reader)
	usage, err := f.s.Usage()
	if err != nil || usage != want || report.Usage != want || report.Usage.Free() != 0 {
		t.Errorf("the stream has %+v (%v) and the service %+v, want %+v", usage, err, report.Usage, want)
	}
	f.equal("the spill budget", report.SpillBudget, 8*MiB)
	f.equal("bytes ever spilled", report.Totals.BytesSpilled, 6*MiB-2)
	for _, text := range []string{"(100.00% efficient)", ", 3.00 MiB spilled", "spill budget: 8 MiB; 6.00 MiB spilled so far"} {
		if !strings.Contains(report.String(), text) {
			t.Errorf("%q is missing from %s", text, report)
		}
	}
	for name, want := range map[string]int64{"tarn.memory.live": want.Live, "tarn.memory.spilled": want.Spilled, "tarn.spills.size": 6*MiB - 2} {
		f.equal(name, sums[name].DataPoints[0].Value, want)
	}
	f.release(b)
	if got := f.report().Usage; got != (tarn.Usage{Buffers: 1, Live: MiB, Reserved: MiB}) {
		t.Errorf("after the release of a spilled buffer the usage is %+v", got)
	}
}

func TestObserversHearOfSpillsAndRestores(t *testing.T) {
	kinds := []tarn.EventKind{tarn.BufferAllocated, tarn.BufferMoved, tarn.BufferSpilled, tarn.BufferRestored, tarn.BufferReleased}
	f := onHost.start(t, hardware{}, roomForFour)
	early, b := f.observe(), f.spillable(1, 1000)
	allocated := early.take(kinds...)[0]
	f.ok(f.s.Spill(b))
	late := f.observe()
	f.filled(f.s, 256, 1, tarn.Label("successor"))
	f.ok(f.s.Prefetch(b))
	f.release(b)

	about := func(kind tarn.EventKind, page uint64, offset int64) tarn.Event {
		return tarn.Event{Kind: kind, Buffer: allocated.Buffer, Size: 1000, Label: "1", Page: page, Offset: offset}
	}
	want := []tarn.Event{about(tarn.BufferSpilled, 0, 0), about(tarn.BufferRestored, allocated.Page, 256), about(tarn.BufferReleased, 0, 0)}
	allocated.Page = 0
	for log, want := range map[*eventLog][]tarn.Event{early: want, late: append([]tarn.Event{allocated}, want...)} {
		got := slices.DeleteFunc(log.take(kinds...), func(e tarn.Event) bool { return e.Label == "successor" })
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}
}

func TestAPinBringsABufferBackAndKeepsItResident(t *testing.T) {
	f := onHost.start(t, hardware{}, roomForFour)
	all := f.spillables(5)
	log := f.observe()
	f.spilledInOrder(log, "0")
	pin, err := f.s.Pin(tarn.In(all[0]))
	f.ok(err)
	f.spilledInOrder(log, "1")
	f.equal("pinned bytes", f.report().Usage.Pinned, 4*MiB)
	f.is(f.s.Spill(all[0]), tarn.ErrBusy)
	for seed, b := range all[1:] {
		f.holdsSeed(b, uint64(seed+1))
	}
	if spilled := log.takeLabels(tarn.BufferSpilled); len(spilled) == 0 || slices.Contains(spilled, "0") {
		t.Errorf("beside the pin of 0, %q were spilled", spilled)
	}
	f.ok(pin.Unpin())
	f.ok(f.s.Spill(all[0]))
	f.holdTheirSeeds(all)
}

func TestAGraphBringsItsBuffersBackAndKeepsThemResident(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.start(t, hardware{}, roomForFour)
		src, dst := f.filled(f.s, 4*MiB, 1, tarn.Spillable()), f.filled(f.s, 4*MiB, 0, tarn.Spillable())
		f.ok(f.s.PrepareCapture())
		f.ok(f.s.Spill(src))
		f.ok(f.s.BeginCapture())
		f.ok(f.add(f.s, dst, src, 2))
		g, err := f.s.EndCapture()
		f.ok(err)
		f.kept = append(f.kept, g)
		f.spilledBytes(0)
		f.is(f.s.Spill(src), tarn.ErrBusy)
		f.holdTheirSeeds(f.spillables(4))
		f.ok(f.s.Replay(g))
		f.holds(dst, 3)
		f.ok(g.Release())
		f.ok(f.s.Spill(src))
	})
}

func TestSpillingWorksInEveryLayoutAndWindow(t *testing.T) {
	for name, change := range map[string]func(*tarn.Config){
		"largest":       func(c *tarn.Config) { c.Layout.Preset = dynamic.Largest },
		"exclusive":     func(c *tarn.Config) { c.Layout.Preset = dynamic.ExclusiveClasses },
		"direct":        func(c *tarn.Config) { c.Layout.Pools = []dynamic.Pool{{Kind: dynamic.Direct}} },
		"no relocation": func(c *tarn.Config) { c.NoRelocation = true },
		"enforced":      func(c *tarn.Config) { c.Persistence = tarn.PersistenceEnforced },
	} {
		t.Run(name, func(t *testing.T) {
			config := roomForFour
			change(&config)
			f := onHost.start(t, hardware{}, config)
			f.s = f.s.Window(tarn.Persistent)
			all := f.spillables(8)
			f.holdTheirSeeds(all)
			f.ok(f.add(f.s, all[0], all[1], 0))
			f.holdsSeed(all[0], 1)
		})
	}
}

func TestASpilledBufferOutlivesItsStream(t *testing.T) {
	f := onHost.start(t, hardware{}, roomForFour)
	closed := f.stream("closed")
	b := f.filled(closed, MiB, 7, tarn.Spillable())
	f.ok(errors.Join(closed.Spill(b), closed.Close()))
	f.cleanup()
	f.spilledBytes(MiB)
	f.holds(b, 7)
	f.spilledBytes(0)
}

func TestSpillAndPrefetchRefuseBadHandles(t *testing.T) {
	f, foreign := onHost.start(t, hardware{}, roomForFour), onHost.start(t, hardware{}, roomForFour)
	released := f.spillable(1, 8)
	f.release(released)
	for _, call := range []func(tarn.Buffer) error{f.s.Spill, f.s.Prefetch} {
		f.is(call(tarn.Buffer{}), tarn.ErrInvalid)
		f.is(call(released), tarn.ErrReleased)
		f.is(call(foreign.spillable(1, 8)), tarn.ErrForeign)
	}
	f.is(errorOf(onHost.tryStart(t, hardware{}, tarn.Config{SpillBudget: -1})), tarn.ErrInvalid)
}

func TestSpilledBytesCountForTheStreamThatAskedForThem(t *testing.T) {
	f := onHost.start(t, hardware{}, roomForFour)
	other := f.stream("other")
	b := f.resize(f.seeded(other, 1, 2000, tarn.Spillable()), 1000) // it stays in the other stream's page
	for _, spilled := range []int64{1000, 0, 1000} {
		want := tarn.Usage{Buffers: 1, Live: 1000, Spilled: spilled}
		if spilled > 0 {
			f.ok(f.s.Spill(b))
		} else {
			f.holdsSeed(b, 1)
			want.Padding = 24
		}
		if got, lender := f.streamHas(f.s, 1, 1000), f.streamHas(other, 0, 0); got != want || lender.Spilled != 0 || lender.Padding != 0 {
			t.Errorf("the stream has %+v, want %+v, and the lender has %+v", got, want, lender)
		}
	}
	f.release(b)
	if got, lender := f.streamHas(f.s, 0, 0), f.streamHas(other, 0, 0); got != (tarn.Usage{}) || lender != (tarn.Usage{Reserved: lender.Reserved}) {
		t.Errorf("after the release the stream has %+v, and the lender %+v", got, lender)
	}
}

func TestASpilledBufferComesBackUnderAnyLaterLayout(t *testing.T) {
	for _, pool := range []dynamic.Pool{{Kind: dynamic.Direct}, {Kind: dynamic.Sliced, PageSize: 64 * KiB, MaxAlloc: KiB}} {
		f := onHost.start(t, hardware{}, roomForFour)
		b := f.spillable(1, MiB)
		f.ok(errors.Join(f.s.Spill(b), f.s.SetLayout(tarn.Layout{Pools: []dynamic.Pool{pool}}), f.s.Prefetch(b), f.s.Spill(b)))
		f.holdsSeed(b, 1)
		f.spilledBytes(0)
		f.release(b)
		f.cleanup()
		f.equal("reserved bytes", f.report().Usage.Reserved, 0)
	}
}

func TestADryRunThatSpillsCreatesNoPageAndLosesNoBytes(t *testing.T) {
	f := onHost.start(t, hardware{}, roomForFour)
	before := f.spillable(100, 4*MiB)
	created, end := f.report().Totals.PagesCreated, f.svc.BeginDryRun()
	var all []tarn.Buffer
	for range 8 {
		all = append(all, f.alloc(f.s, 4*MiB, tarn.Spillable(), tarn.Zeroed()))
	}
	f.ok(f.add(f.s, all[0], all[1], 1))
	f.spilledBytes(20 * MiB)
	f.equal("pages created", f.report().Totals.PagesCreated, created)
	end()
	f.holdsSeed(before, 100)
	for _, b := range all {
		f.holds(b, 0)
	}
}

func TestRecordersFollowSpillsAndResizes(t *testing.T) {
	f := onHost.start(t, hardware{}, roomForFour)
	early := f.spillable(1, 1000)
	f.ok(f.s.Spill(early))
	var traced, page, profiled bytes.Buffer
	stopTrace, err := f.svc.RecordTrace(&traced)
	f.ok(err)
	stopView, err := f.svc.RecordView(&page)
	f.ok(err)
	late := f.resize(f.spillable(2, 3000), 2000)
	f.ok(errors.Join(f.s.Spill(late), f.s.Prefetch(early), stopTrace(), stopView(), f.svc.WriteProfile(&profiled)))

	recorded, err := trace.Read(&traced, trace.Options{})
	f.ok(err)
	if diff := cmp.Diff([]string{`alloc 1000 "main" "1"`, `alloc 3000 "main" "2"`, `free 3000 "main" "2"`, `alloc 2000 "main" "2"`}, storyOf(recorded)); diff != "" {
		t.Error(diff)
	}
	parsed, err := profile.Parse(&profiled)
	f.ok(err)
	var live int64
	for _, sample := range parsed.Sample {
		live += sample.Value[1]
	}
	f.equal("bytes in the profile", live, 3000)
	f.mentions(page.String(), `"peak_spilled" data-value="3000"`, `"peak_live" data-value="4000"`, `<ul id="notes"></ul>`)
}

func TestASmallColdBufferDoesNotTakeTheSpillRoomThatALargeOneNeeds(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 8 * MiB, SpillBudget: 4 * MiB})
	f.filled(f.s, KiB, 1, tarn.Spillable())
	f.filled(f.s, 4*MiB, 1, tarn.Spillable())
	f.alloc(f.s, 6*MiB)
	_, err := f.s.Alloc(2 * MiB)
	if refusal, ok := errors.AsType[*tarn.OutOfMemoryError](err); !ok || refusal.Spillable != KiB || !strings.Contains(err.Error(), "SpillBudget is 4 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestABufferWithALongQueueOfWorkIsEvictedLast(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 8 * MiB, SpillBudget: 8 * MiB})
	busy := f.stream("busy")
	queued, idle := f.alloc(busy, 4*MiB, tarn.Spillable()), f.alloc(f.s, 4*MiB, tarn.Spillable())
	for range 500 {
		f.ok(busy.Fill(queued, 1))
	}
	f.ok(f.s.Prefetch(idle))
	f.alloc(f.s, 4*MiB)
	usage, err := busy.Usage()
	f.ok(err)
	f.equal("spilled bytes of the busy stream", usage.Spilled, 0)
}

func TestABufferComesBackToItsOwnPoolThoughACappedOneHasRoom(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{SpillBudget: GiB})
	f.ok(f.s.SetLayout(tarn.Layout{Pools: []dynamic.Pool{
		{Kind: dynamic.Sliced, PageSize: MiB, MaxAlloc: 64 * KiB},
		{Kind: dynamic.Sliced, PageSize: 8 * MiB, MaxAlloc: 8 * MiB, Cap: 8 * MiB},
	}}))
	small := f.filled(f.s, KiB, 1, tarn.Spillable())
	f.ok(f.s.Spill(small))
	f.cleanup()
	f.release(f.alloc(f.s, 8*MiB))
	f.holds(small, 1)
	f.alloc(f.s, 8*MiB)
}
