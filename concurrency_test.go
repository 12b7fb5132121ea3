package tarn_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/goleak"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/device/host"
)

// concPatience turns a hang into a failure.
const concPatience = 30 * time.Second

// concBackend panics in one method, once.
type concBackend struct {
	*host.Backend
	panicIn atomic.Pointer[string]
}

func (b *concBackend) enter(method string) {
	if p := b.panicIn.Load(); p != nil && *p == method && b.panicIn.CompareAndSwap(p, nil) {
		panic("broken driver")
	}
}

func (b *concBackend) Create(kind device.Kind, size int64) (device.Buffer, error) {
	b.enter("Create")
	return b.Backend.Create(kind, size)
}

func (b *concBackend) Submit(batch device.Batch) ([]device.Failure, error) {
	b.enter("Submit")
	return b.Backend.Submit(batch)
}

func (b *concBackend) Poll() (device.Fence, []device.Failure, error) {
	b.enter("Poll")
	return b.Backend.Poll()
}

type concRig struct {
	*testing.T
	service *tarn.Service
	backend *concBackend
	faulty  devicetest.Faulty
	// increment sets its second argument to its first plus 1, and fails if that begins with concFatal.
	increment *tarn.Kernel
	buffers   []tarn.Buffer
	before    goleak.Option
}

const concFatal = 0xff

var errConcKernel = errors.New("the kernel met a fatal byte")

func concOpen(t *testing.T, config tarn.Config) *concRig {
	r := &concRig{T: t, before: goleak.IgnoreCurrent(), backend: &concBackend{Backend: host.New(host.Options{})}}
	r.faulty = devicetest.NewFaulty(r.backend, devicetest.Options{})
	config.Backend, config.FlushDelay, config.CleanupInterval = r.faulty, -1, -1
	var err error
	r.service, err = tarn.Open(config)
	r.must(err)
	t.Cleanup(func() {
		r.faulty.Release()
		_ = r.service.Close() // a test that got to its end has closed it already
	})
	r.increment, err = r.service.Compile(tarn.Source{Name: "increment", Host: func(_ tarn.Grid, args [][]byte) error {
		if args[0][0] == concFatal {
			return errConcKernel
		}
		for i, b := range args[0] {
			args[1][i] = b + 1
		}
		return nil
	}})
	r.must(err)
	return r
}

func (r *concRig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *concRig) stream() *tarn.Stream {
	s, err := r.service.NewStream("")
	r.must(err)
	return s
}

func (r *concRig) alloc(s *tarn.Stream, size int64) tarn.Buffer {
	b, err := s.Alloc(size, tarn.Zeroed())
	r.must(err)
	r.buffers = append(r.buffers, b)
	return b
}

func (r *concRig) launch(s *tarn.Stream, dst, src tarn.Buffer) error {
	return s.Launch(r.increment, tarn.Grid{X: 1}, tarn.In(src), tarn.Out(dst))
}

func (r *concRig) report() tarn.Report {
	report, err := r.service.Report()
	r.must(err)
	return report
}

func (r *concRig) answer(what string, outcome <-chan error) error {
	r.Helper()
	select {
	case err := <-outcome:
		return err
	case <-time.After(concPatience):
		r.Fatal("no answer to " + what)
		return nil
	}
}

func concGo(call func() error) <-chan error {
	outcome := make(chan error, 1)
	go func() { outcome <- call() }()
	return outcome
}

func (r *concRig) releaseAll() {
	for _, b := range r.buffers {
		r.must(b.Release())
	}
	r.buffers = nil
}

func (r *concRig) close() {
	r.Helper()
	r.releaseAll()
	_, failure := r.service.Usage()
	r.must(r.answer("Close", concGo(r.service.Close)))
	r.checkClosed(failure == nil)
}

// checkClosed looks for leaks. A service that has failed leaves its objects to the backend's Close.
func (r *concRig) checkClosed(healthy bool) {
	r.Helper()
	if stats := r.faulty.Stats(); !stats.Closed || healthy && stats.LiveBuffers+stats.LiveKernels > 0 {
		r.Errorf("after Close the backend has %+v", stats)
	}
	if violations := r.faulty.Violations(); len(violations) > 0 {
		r.Errorf("the backend's contract was broken: %q", violations)
	}
	goleak.VerifyNone(r.T, r.before)
}

// concJam is a service whose device has stalled, with calls of every kind waiting. The buffers that they use have
// all been released.
type concJam struct {
	*concRig
	cancel  context.CancelFunc
	streams []*tarn.Stream
	// Each call's outcome is under its description. Those in cancellable took the context.
	cancellable, others map[string]<-chan error
}

func concJamUp(t *testing.T) *concJam {
	const budget, chunk, spare = 64 << 20, 4 << 20, 20 << 20
	r := concOpen(t, tarn.Config{Budget: budget})
	ctx, cancel := context.WithCancel(t.Context())
	j := &concJam{r, cancel, nil, map[string]<-chan error{}, map[string]<-chan error{}}
	fresh := func() *tarn.Stream {
		j.streams = append(j.streams, r.stream())
		return j.streams[len(j.streams)-1]
	}
	full := func() *tarn.Stream {
		s := fresh()
		r.alloc(s, 64)
		until(r, "the queue is full", func() bool {
			for range 100 {
				b, err := s.TryAlloc(64, tarn.Zeroed())
				if errors.Is(err, tarn.ErrBusy) {
					return true
				}
				r.must(errors.Join(err, b.Release()))
			}
			return false
		})
		return s
	}
	// park returns once a call has its stream waiting.
	park := func(into map[string]<-chan error, what string, s *tarn.Stream, call func(*tarn.Stream) error) *tarn.Stream {
		into[what] = concGo(func() error { return call(s) })
		until(r, what+" waits", func() bool {
			b, err := s.TryAlloc(0)
			return err == nil && b.Release() != nil || errors.Is(err, tarn.ErrBusy)
		})
		return s
	}
	queues := func(what string, call func() error) {
		before := r.report().Unfinished
		j.cancellable[what] = concGo(call)
		until(r, what+" is queued", func() bool { return r.report().Unfinished > before })
	}

	s := fresh()
	dedicated := s.Window(tarn.Dedicated)
	x, y := r.alloc(s, 64), r.alloc(s, 64)
	source, target := r.alloc(dedicated, chunk), r.alloc(dedicated, 9*chunk)
	r.must(errors.Join(s.PrepareCapture(), s.BeginCapture(), r.launch(s, y, x)))
	graph, err := s.EndCapture()
	r.must(errors.Join(err, s.Sync(ctx)))
	r.faulty.Hold()
	busy, err := dedicated.Alloc(spare, tarn.Zeroed())
	r.must(errors.Join(err, busy.Release(), s.Flush()))

	queues("a sync", func() error { return s.Sync(ctx, x) })
	queues("a read", func() error { return s.ReadInto(ctx, make([]byte, chunk), source) })
	for i := range 12 {
		j.cancellable[fmt.Sprint("asynchronous read ", i)] = s.ReadAsync(ctx, make([]byte, chunk), source)
	}
	queues("a read that is held back", func() error { return s.ReadInto(ctx, make([]byte, 64), x) })
	queued := r.report().Unfinished
	park(j.others, "a write without staging", fresh(), func(s *tarn.Stream) error { return s.Write(target, make([]byte, 9*chunk)) })
	until(r, "the write has begun", func() bool { return r.report().Unfinished > queued })
	park(j.others, "a fill behind that write", fresh(), func(s *tarn.Stream) error { return s.Fill(target, 1) })
	park(j.others, "an allocation without budget", fresh(), func(s *tarn.Stream) error {
		b, err := s.Alloc(spare)
		if err == nil {
			err = b.Release()
		}
		return err
	})
	j.cancellable["a cleanup"] = concGo(func() error { return r.service.Cleanup(ctx) })

	park(j.others, "a small write", full(), func(s *tarn.Stream) error { return s.Write(y, []byte{1}) })
	park(j.others, "a copy", full(), func(s *tarn.Stream) error { return s.Copy(y, x) })
	park(j.others, "a replay", full(), func(s *tarn.Stream) error { return s.Replay(graph) })
	park(j.cancellable, "a sync on a full queue", full(), func(s *tarn.Stream) error { return s.Sync(ctx, x) })
	park(j.others, "a pin", full(), func(s *tarn.Stream) error {
		pin, err := s.Pin(tarn.In(x))
		if err == nil {
			err = pin.Unpin()
		}
		return err
	})
	behind := park(j.others, "a launch", full(), func(s *tarn.Stream) error { return r.launch(s, y, x) })
	for what, request := range map[string]actors.Request{
		"a queued launch": actors.Launch{Kernel: r.increment, Grid: tarn.Grid{X: 1}, Args: []tarn.Arg{tarn.In(x), tarn.Out(y)}},
		"a queued read":   actors.Read{Buffer: x},
		"a queued batch":  actors.Batch{Requests: []actors.Request{actors.Fill{Buffer: y}, actors.Sync{}, actors.Flush{}}},
	} {
		j.others[what] = j.request(behind, request)
	}
	j.cancellable["a sync behind the messages"] = concGo(func() error { return behind.Sync(ctx) })
	r.must(graph.Release())
	r.releaseAll()
	return j
}

// request sends a message before it returns.
func (j *concJam) request(s *tarn.Stream, request actors.Request) <-chan error {
	future := actor.NewFuture(j.service.ActorSystem(), concPatience)
	j.service.ActorSystem().Root.RequestWithCustomSender(s.PID(), request, future.PID())
	return concGo(func() error {
		result, err := future.Result()
		if reply, ok := result.(*actors.Reply); ok {
			return reply.Err
		}
		return err
	})
}

// expect checks that each call ends with one of the wanted errors.
func (j *concJam) expect(calls map[string]<-chan error, wanted ...error) {
	j.Helper()
	for what, outcome := range calls {
		err := j.answer(what, outcome)
		if !slices.ContainsFunc(wanted, func(want error) bool { return errors.Is(err, want) }) {
			j.Errorf("%s ended with %v, want %v", what, err, wanted)
		}
	}
}

func TestCancellingAnswersEveryCallThatTookTheContext(t *testing.T) {
	j := concJamUp(t)
	j.cancel()
	j.expect(j.cancellable, context.Canceled)
	j.faulty.Release()
	j.expect(j.others, nil)
	j.close()
}

func TestFieldEClosingAStreamEndsItsCallsAndCompletesWhatItHadAccepted(t *testing.T) {
	j := concJamUp(t)
	closes, calls, accepted := map[string]<-chan error{}, map[string]<-chan error{}, map[string]<-chan error{}
	for _, waiting := range []map[string]<-chan error{j.cancellable, j.others} {
		for what, outcome := range waiting {
			if strings.HasPrefix(what, "asynchronous") || strings.HasPrefix(what, "a queued") || what == "a cleanup" {
				accepted[what] = outcome
			} else {
				calls[what] = outcome
			}
		}
	}
	for _, s := range j.streams {
		closes["closing "+s.Name()] = concGo(s.Close)
	}
	// This one can go on as soon as the write has given up.
	const racing = "a fill behind that write"
	j.expect(map[string]<-chan error{racing: calls[racing]}, nil, tarn.ErrClosed)
	delete(calls, racing)
	j.expect(calls, tarn.ErrClosed)
	j.faulty.Release()
	j.expect(accepted, nil)
	j.expect(closes, nil)
	for _, s := range j.streams {
		j.expect(map[string]<-chan error{"a later call": concGo(s.Flush), "a later message": j.request(s, actors.Flush{})}, tarn.ErrClosed)
	}
	j.close()
}

func TestClosingTheServiceAnswersEveryCallWithoutWaitingForTheDevice(t *testing.T) {
	j := concJamUp(t)
	closed := concGo(j.service.Close)
	j.expect(j.cancellable, tarn.ErrClosed)
	j.expect(j.others, tarn.ErrClosed)
	j.faulty.Release()
	j.must(j.answer("Close", closed))
	j.checkClosed(true)
}

func (j *concJam) expectFailure(want error) {
	j.Helper()
	j.expect(j.cancellable, want)
	j.expect(j.others, want)
	for _, s := range j.streams {
		j.expect(map[string]<-chan error{"a later call": concGo(s.Flush), "a later message": j.request(s, actors.Flush{})}, want)
	}
	j.close()
}

func TestLosingTheDeviceAnswersEveryCall(t *testing.T) {
	j := concJamUp(t)
	j.faulty.Lose()
	j.expectFailure(tarn.ErrDeviceLost)
}

func TestAPanickingBackendStopsTheServiceAndAnswersEveryCall(t *testing.T) {
	for _, method := range []string{"Create", "Poll"} {
		t.Run(method, func(t *testing.T) {
			j := concJamUp(t)
			s := j.stream()
			j.backend.panicIn.Store(&method)
			_, err := s.Alloc(1, tarn.Zeroed())
			if !errors.Is(err, tarn.ErrInternal) || !strings.Contains(err.Error(), "broken driver") {
				t.Errorf("got %v, want the panic as an internal error", err)
			}
			j.expectFailure(tarn.ErrInternal)
		})
	}
}

func TestCloseDoesNotWaitForABatchWhoseSubmitPanicked(t *testing.T) {
	r := concOpen(t, tarn.Config{})
	s := r.stream()
	b := r.alloc(s, 64)
	r.backend.panicIn.Store(new("Submit"))
	if _, err := s.Read(t.Context(), b); !errors.Is(err, tarn.ErrInternal) {
		t.Errorf("got %v, want an internal error", err)
	}
	r.close()
}

func TestASlowReadDoesNotStallAnotherStream(t *testing.T) {
	r := concOpen(t, tarn.Config{})
	slow, other := r.stream(), r.stream()
	large := r.alloc(slow, 20<<20)
	r.must(slow.Sync(t.Context()))
	r.faulty.Hold()
	before := r.report().Totals.Submits
	read := concGo(func() error { return slow.ReadInto(t.Context(), make([]byte, large.Size()), large) })
	until(r, "the read is submitted", func() bool { return r.report().Totals.Submits > before })

	var x, y tarn.Buffer
	r.must(r.answer("the other stream", concGo(func() (err error) {
		x, err = tarn.Upload(other, make([]byte, 1<<20))
		if err == nil {
			y, err = other.Alloc(x.Size())
		}
		part, sliceErr := large.Slice(0, x.Size())
		return errors.Join(err, sliceErr, other.Copy(x, part), r.launch(other, y, x), other.Flush(), x.Release())
	})))
	if len(read) > 0 {
		t.Fatalf("the read ended with %v while the device was stalled", <-read)
	}
	r.faulty.Release()
	r.must(r.answer("the read", read))
	r.buffers = append(r.buffers, y)
	r.holds(other, y, 1)
	r.close()
}

func (r *concRig) holds(s *tarn.Stream, b tarn.Buffer, value byte) {
	r.Helper()
	got, err := s.Read(r.Context(), b)
	r.must(err)
	if bytes.Count(got, []byte{value}) != len(got) {
		r.Errorf("the buffer begins with %v, want only %d", got[:8], value)
	}
}

func TestALateFailureSparesTheRestOfItsBatch(t *testing.T) {
	r := concOpen(t, tarn.Config{})
	s, other := r.stream(), r.stream()
	var b [7]tarn.Buffer
	for i := range b {
		b[i] = r.alloc(s, 64)
	}
	good, fatal, earlier, failed, follower, later, repaired := b[0], b[1], b[2], b[3], b[4], b[5], b[6]
	r.must(errors.Join(s.Fill(fatal, concFatal), s.Sync(t.Context())))
	before := r.report().Totals
	r.must(errors.Join(
		r.launch(s, earlier, good), r.launch(s, failed, fatal), r.launch(other, follower, failed),
		r.launch(s, later, earlier), r.launch(s, repaired, follower), r.launch(other, repaired, later), other.Flush(),
		other.Sync(t.Context()),
	))
	if after := r.report().Totals; after.Submits != before.Submits+1 || after.Failed != 1 || after.Skipped != 2 {
		t.Errorf("the totals went from %+v to %+v, want one batch, one failure and two skips", before, after)
	}
	r.holds(s, earlier, 1)
	r.holds(s, later, 2)
	r.holds(s, repaired, 3)
	for steps, b := range []tarn.Buffer{failed, follower} {
		_, err := s.Read(t.Context(), b)
		if taint, ok := errors.AsType[*tarn.TaintError](err); !ok || !errors.Is(err, errConcKernel) || len(taint.Failures[0].Chain) != steps {
			t.Errorf("got %v, want the kernel's error by way of %d steps", err, steps)
		}
	}
	r.close()
}

func TestAMillionFailuresLeaveNothingBehind(t *testing.T) {
	r := concOpen(t, tarn.Config{})
	s := r.stream()
	fatal := r.alloc(s, 4)
	broken, err := r.service.Compile(tarn.Source{Name: "broken"})
	if err == nil {
		t.Fatal("a kernel without a source compiled")
	}
	r.must(s.Fill(fatal, concFatal))
	heapAfter := func(failures int) int64 {
		for i := range failures {
			b, err := s.Alloc(4)
			if err == nil && i%16 == 0 {
				err = r.launch(s, b, fatal)
			} else if err == nil && s.Launch(broken, tarn.Grid{X: 1}, tarn.Out(b)) == nil {
				t.Fatal("a broken kernel was launched")
			}
			if err != nil || b.Release() != nil {
				t.Fatal("cannot make a failure:", err)
			}
		}
		r.must(s.Sync(t.Context()))
		if n := r.report().Failures; n != 0 {
			t.Errorf("the error graph has %d failures, and no buffer carries one", n)
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	warmUp, failures := 20_000, 1_000_000
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		failures /= 10 // the race detector makes each ten times as slow
	}
	before := heapAfter(warmUp)
	// The queue's spare batches can grow by less than this, and a record of each failure would take far more.
	if grown := heapAfter(failures) - before; grown > 1<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	if n := r.report().Totals.Failed; n != int64(warmUp+failures) {
		t.Errorf("%d operations failed, want %d", n, warmUp+failures)
	}
	r.close()
}
