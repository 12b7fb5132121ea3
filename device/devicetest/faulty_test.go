package devicetest_test

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/device/null"
	"github.com/tarn/tarn/internal/testing/must"
	"github.com/tarn/tarn/internal/testing/simdevice"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type fixture struct {
	devicetest.Faulty
	fence device.Fence
	// ran lists the X of each launch that ran. The kernel fails when Y is 2.
	ran                              []uint32
	kernel                           device.Kernel
	main, upload, download, uniforms device.Range
}

func open(t *testing.T, inner device.Storage, options devicetest.Options) *fixture {
	f := &fixture{Faulty: devicetest.NewFaulty(inner, devicetest.Options{Seed: options.Seed})}
	t.Cleanup(func() { _ = f.Close() })
	create := func(kind device.Kind) device.Range {
		return device.Range{Buffer: must.Get(f.Create(kind, 256)), Size: 256}
	}
	f.main, f.upload, f.download, f.uniforms = create(device.Main), create(device.Upload), create(device.Download), create(device.Uniform)
	var err error
	f.kernel, _, err = f.Faulty.(device.Compute).Compile(device.Source{
		Params: []device.Param{{}, {Binding: device.UniformBlock}},
		Host: func(grid device.Grid, _ [][]byte) error {
			if grid.Y == 2 {
				return io.EOF
			}
			f.ran = append(f.ran, grid.X)
			return nil
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	f.SetRates(options.Rates)
	return f
}

func sim() *simdevice.Backend { return simdevice.New(simdevice.Options{}) }

func simLanes() *simdevice.Backend { return simdevice.New(simdevice.Options{Lanes: 3}) }

func (f *fixture) launch(x, y uint32) device.Command {
	return device.Command{Op: device.Launch, Kernel: f.kernel, Grid: device.Grid{X: x, Y: y, Z: 1}, Args: []device.Range{f.main, f.uniforms}}
}

func (f *fixture) write() device.Command {
	return device.Command{Op: device.Copy, Dst: f.main, Src: f.upload}
}

func (f *fixture) submit(commands ...device.Command) ([]device.Failure, error) {
	f.fence++
	return f.Submit(device.Batch{Fence: f.fence, Commands: commands})
}

func (f *fixture) wait() (all []device.Failure, polls int) {
	for {
		done, failures, err := f.Poll()
		all, polls = append(all, must.Get(failures, err)...), polls+1
		if done == f.fence {
			return all, polls
		}
		if signaler, ok := f.Faulty.(device.Signaler); ok {
			<-signaler.Progress()
		}
	}
}

func describe(failures []device.Failure) (text string) {
	for _, f := range failures {
		text += fmt.Sprintf("%d.%d %v; ", f.Fence, f.Index, f.Err)
	}
	return text
}

func TestASlowFaultyConformsAndTheSuiteKeepsTheContract(t *testing.T) {
	for name, inner := range map[string]func() device.Storage{
		"Host":        func() device.Storage { return host.New(host.Options{MaxBuffer: 1 << 20}) },
		"HostLanes":   func() device.Storage { return host.New(host.Options{MaxBuffer: 1 << 20, Lanes: 4}) },
		"SimLanes":    func() device.Storage { return simLanes() },
		"StorageOnly": func() device.Storage { return struct{ device.Storage }{sim()} },
	} {
		t.Run(name, func(t *testing.T) {
			devicetest.Run(t, func(t *testing.T) device.Storage {
				f := devicetest.NewFaulty(inner(), devicetest.Options{Rates: devicetest.Rates{devicetest.SlowCompletion: 0.5}})
				t.Cleanup(func() {
					if v := f.Violations(); v != nil || !f.Stats().Closed {
						t.Errorf("%+v, %q", f.Stats(), v)
					}
				})
				return f
			})
		})
	}
}

func TestFaultyHasOnlyTheAbilitiesOfItsBackend(t *testing.T) {
	h := host.New(host.Options{})
	for _, inner := range []device.Storage{h, sim(), struct{ device.Storage }{sim()}, struct {
		device.Storage
		device.Signaler
	}{sim(), h}} {
		abilities := func(s device.Storage) [2]bool {
			_, computes := s.(device.Compute)
			_, signals := s.(device.Signaler)
			return [2]bool{computes, signals}
		}
		f := devicetest.NewFaulty(inner, devicetest.Options{})
		if got, want := abilities(f), abilities(inner); got != want || f.Close() != nil {
			t.Errorf("%T: %v, want %v", inner, got, want)
		}
	}
}

func TestFailedCommandsDoNotRunAndKeepTheirIndexes(t *testing.T) {
	inner := sim()
	f := open(t, inner, devicetest.Options{})
	before := string(inner.Bytes(f.main.Buffer))
	f.FailNext(devicetest.FailedEncode, 2)
	f.FailNext(devicetest.FailedCopy, 1)
	f.FailIf(devicetest.LateFailure, func(c device.Command) bool { return c.Grid.X == 5 || c.Op == device.Fill })
	early := must.Get(f.submit(f.launch(1, 1), f.write(), f.launch(2, 1), f.launch(3, 1), f.launch(4, 2), f.launch(5, 1),
		f.launch(6, 2), device.Command{Op: device.Fill, Dst: f.main}, f.launch(7, 1)))
	late, _ := f.wait()
	if got, want := describe(early), "1.0 injected fault: failed encode; 1.1 injected fault: failed copy; 1.2 injected fault: failed encode; "; got != want {
		t.Errorf("Submit: %s", got)
	}
	if got, want := describe(late), "1.4 EOF; 1.5 injected fault: late failure; 1.6 EOF; 1.7 injected fault: late failure; "; got != want {
		t.Errorf("Poll: %s", got)
	}
	if !slices.Equal(f.ran, []uint32{3, 7}) || string(inner.Bytes(f.main.Buffer)) != before {
		t.Errorf("ran %v, or a failed command wrote", f.ran)
	}
	if !errors.Is(late[1].Err, devicetest.ErrInjected) || f.Stats().Injected != 5 || f.Injected(devicetest.LateFailure) != 2 {
		t.Errorf("%+v", f.Stats())
	}
}

func TestFailuresAtSubmitKeepTheirIndexesThroughTwoWrappers(t *testing.T) {
	inner := devicetest.NewFaulty(sim(), devicetest.Options{})
	f := open(t, inner, devicetest.Options{})
	inner.FailNext(devicetest.FailedCopy, 1)
	f.SetRates(devicetest.Rates{devicetest.FailedEncode: 1})
	got := describe(must.Get(f.submit(f.launch(1, 1), f.write(), f.launch(1, 1))))
	if want := "1.0 injected fault: failed encode; 1.1 injected fault: failed copy; 1.2 injected fault: failed encode; "; got != want {
		t.Error(got)
	}
}

func TestCreateAndMapFailOnDemandAndRecover(t *testing.T) {
	f := open(t, sim(), devicetest.Options{})
	f.FailNext(devicetest.RefusedCreate, 1)
	f.FailNext(devicetest.FailedMap, 1)
	if _, err := f.Create(device.Main, 4); !errors.Is(err, device.ErrOutOfMemory) || !errors.Is(err, devicetest.ErrInjected) {
		t.Errorf("Create: %v", err)
	}
	if _, err := f.Map(f.upload.Buffer); !errors.Is(err, devicetest.ErrInjected) {
		t.Errorf("Map: %v", err)
	}
	must.Get(f.Map(f.upload.Buffer))
	f.Destroy(must.Get(f.Create(device.Main, 1000)))
	must.Get(f.Create(device.Main, 4))
	want := devicetest.Stats{Injected: 2, LiveBuffers: 5, LiveKernels: 1, LiveMainBytes: 260, PeakMainBytes: 1256}
	if got := f.Stats(); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestTheSeedDecidesWhatTheRatesPick(t *testing.T) {
	history := func(seed uint64) (text string) {
		rates := devicetest.Rates{devicetest.FailedCopy: 0.25, devicetest.LateFailure: 0.25, devicetest.SlowCompletion: 0.25}
		f := open(t, null.New(null.Options{}), devicetest.Options{Seed: seed, Rates: rates})
		var slow int64
		for range 400 {
			early := must.Get(f.submit(f.write(), f.launch(1, 1)))
			late, polls := f.wait()
			text += fmt.Sprintln(describe(early), describe(late), polls)
			slow += int64(min(polls-1, 1))
		}
		for fault := range rates {
			if n := f.Injected(fault); n < 70 || n > 130 || fault == devicetest.SlowCompletion && n != slow {
				t.Errorf("%v: %d of 400; %d batches were slow", fault, n, slow)
			}
		}
		return text
	}
	if first := history(1); first != history(1) || first == history(2) {
		t.Error("the history does not follow the seed")
	}
}

func TestHoldWithholdsCompletionUntilRelease(t *testing.T) {
	f := open(t, null.New(null.Options{}), devicetest.Options{})
	f.Hold()
	must.Get(f.submit(f.write()))
	for range 20 {
		if done, _, _ := f.Poll(); done != 0 {
			t.Fatal("a held batch finished")
		}
	}
	f.Release()
	if _, polls := f.wait(); polls != 1 {
		t.Errorf("%d polls after Release", polls)
	}
}

func TestReleaseAndLoseWakeAWaiter(t *testing.T) {
	f := open(t, host.New(host.Options{}), devicetest.Options{})
	for _, wake := range []func(){f.Release, f.Lose} {
		wake()
		select {
		case <-f.Faulty.(device.Signaler).Progress():
		default:
			t.Error("no signal")
		}
	}
}

func TestALostDeviceFailsEveryCallAndCanBeCleanedUp(t *testing.T) {
	for _, lose := range []func(*fixture){
		(*fixture).Lose,
		func(f *fixture) { f.FailNext(devicetest.DeviceLoss, 1) },
		func(f *fixture) { f.FailIf(devicetest.DeviceLoss, func(device.Command) bool { return true }) },
	} {
		f := open(t, host.New(host.Options{}), devicetest.Options{})
		must.Get(f.submit(f.write(), f.launch(1, 1)))
		lose(f)
		compute := f.Faulty.(device.Compute)
		var errs [5]error
		_, errs[0] = f.submit(f.write())
		_, _, errs[1] = f.Poll()
		_, errs[2] = f.Create(device.Main, 4)
		_, errs[3] = f.Map(f.download.Buffer)
		_, _, errs[4] = compute.Compile(device.Source{})
		for i, err := range errs {
			if !errors.Is(err, device.ErrLost) || !errors.Is(err, devicetest.ErrInjected) {
				t.Errorf("call %d: %v", i, err)
			}
		}
		f.Destroy(f.main.Buffer)
		compute.DestroyKernel(f.kernel)
		want := devicetest.Stats{Injected: 1, LiveBuffers: 3, PeakMainBytes: 256, Closed: true}
		if err := f.Close(); err != nil || f.Stats() != want || f.Violations() != nil {
			t.Errorf("%v, %+v, %q", err, f.Stats(), f.Violations())
		}
	}
}

func TestControlsWorkFromAnotherGoroutine(t *testing.T) {
	f := open(t, host.New(host.Options{}), devicetest.Options{})
	var other sync.WaitGroup
	other.Go(func() {
		for range 500 {
			f.Hold()
			f.SetRates(devicetest.Rates{devicetest.LateFailure: 0.5})
			f.FailNext(devicetest.FailedEncode, 1)
			f.Stats()
			f.Release()
		}
	})
	failed := 0
	for range 500 {
		early := must.Get(f.submit(f.launch(1, 1)))
		late, _ := f.wait()
		failed += len(early) + len(late)
	}
	other.Wait()
	if len(f.ran)+failed != 500 || f.Stats().Injected != int64(failed) || f.Violations() != nil {
		t.Errorf("%d ran, %d failed, %+v, %q", len(f.ran), failed, f.Stats(), f.Violations())
	}
}
