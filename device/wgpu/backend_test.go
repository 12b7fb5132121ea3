package wgpu

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/wgpu/internal/native"
)

// framework stands for a program with a wgpu device of its own, on an instance that does not check indirect grids.
type framework struct {
	*native.Device
	handles Handles
}

func newFramework(tb testing.TB) *framework { return newFrameworkWith(tb, native.DiscardLabels) }

func newFrameworkWith(tb testing.TB, flags native.InstanceFlags) *framework {
	tb.Helper()
	s, err := startSurvey(Options{}, flags)
	skipIfMissing(tb, err)
	tb.Cleanup(s.release)
	matches, err := choose(s.found, Options{})
	skipIfMissing(tb, err)
	dev, err := s.instance.NewDevice(matches[0].handle, nil)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(dev.Release)
	return &framework{dev, Handles{Instance: s.instance.Handle, Adapter: uintptr(matches[0].handle), Device: dev.Handle, Queue: dev.Queue}}
}

func (f *framework) adopt(tb testing.TB) *rig {
	tb.Helper()
	b, err := Adopt(f.handles)
	if err != nil {
		tb.Fatal(err)
	}
	return rigOn(tb, b)
}

func TestAdoptedDeviceOutlivesTheBackend(t *testing.T) {
	f := newFramework(t)
	for range 2 {
		r := f.adopt(t)
		if dev, queue := r.Native(); dev != f.Handle || queue != f.Queue {
			t.Error("Native returns other handles")
		}
		r.expect(r.filled(device.Main, words(4, 7)), 7)
		r.must(r.Close())
	}
	if f.Lost() {
		t.Error("the device is lost")
	}
	if _, err := Adopt(Handles{Device: f.Handle}); !errors.Is(err, device.ErrUnsupported) {
		t.Errorf("without a queue: %v", err)
	}
}

func TestEmptyBatchFollowsOtherUsersWork(t *testing.T) {
	f := newFramework(t)
	r := f.adopt(t)
	page := r.create(device.Main, 32<<20)
	handle := native.Buffer(r.NativeBuffer(page.Buffer))
	encoder := f.NewEncoder()
	for range 8 {
		f.Clear(encoder, handle, 0, page.Size)
	}
	f.Submit(f.Finish(encoder))
	f.Signal(1)
	f.Write(handle, 0, words(4, 5))
	r.do()
	if f.Done() != 1 {
		t.Error("the fence passed before the framework's work")
	}
	r.expect(page, 5)
}

func TestOtherUsersErrorsAndPollsDoNotAbortOrLoseWork(t *testing.T) {
	f := newFramework(t)
	r := f.adopt(t)
	k, a := r.kernel(incrementSource), r.create(device.Main, 4)
	var stop atomic.Bool
	var wg sync.WaitGroup
	wg.Go(func() {
		for !stop.Load() {
			f.ReleaseBuffer(f.NewBuffer(0, 4, false)) // an error, in whichever scope is open
			f.Poll()
		}
	})
	ran := 0
	func() {
		defer wg.Wait()
		defer stop.Store(true)
		for range 100 {
			ran += 2 - len(r.try(launchOf(k, a, a), launchOf(k, a, a)))
		}
	}()
	r.expect(a, uint32(ran))
}

func TestLostDeviceGivesErrorsEverywhere(t *testing.T) {
	type fixture struct {
		*rig
		kernel         device.Kernel
		main, unmapped device.Range
	}
	calls := map[string]func(fixture) error{
		"Create":        func(f fixture) error { _, err := f.Create(device.Main, 4); return err },
		"Create mapped": func(f fixture) error { _, err := f.Create(device.Upload, 4); return err },
		"Map":           func(f fixture) error { _, err := f.Map(f.unmapped.Buffer); return err },
		"Compile":       func(f fixture) error { _, _, err := f.Compile(device.Source{WGSL: addSource}); return err },
		"Submit nothing": func(f fixture) error {
			_, err := f.Submit(device.Batch{Fence: f.fence + 1})
			return err
		},
		"Submit": func(f fixture) error {
			_, err := f.Submit(device.Batch{Fence: f.fence + 1, Commands: []device.Command{launchOf(f.kernel, f.main, f.main)}})
			return err
		},
		"Poll": func(f fixture) error {
			f.nextProbe = f.nextProbe.Add(-probeInterval)
			_, _, err := f.Poll()
			return err
		},
	}
	owners := map[string]func(*testing.T) *rig{
		"own":     func(t *testing.T) *rig { return newRig(t) },
		"adopted": func(t *testing.T) *rig { return newFramework(t).adopt(t) },
	}
	for owner, open := range owners {
		for name, first := range calls {
			t.Run(owner+"/"+name, func(t *testing.T) {
				r := open(t)
				f := fixture{r, r.kernel(incrementSource), r.create(device.Main, 4), r.create(device.Download, 4)}
				r.do(launchOf(f.kernel, f.main, f.main))
				r.start(launchOf(f.kernel, f.main, f.main))
				r.dev.Destroy()
				if err := first(f); !errors.Is(err, device.ErrLost) {
					t.Errorf("got %v", err)
				}
				for name, call := range calls {
					if err := call(f); !errors.Is(err, device.ErrLost) {
						t.Errorf("then %s: %v", name, err)
					}
				}
				r.Destroy(f.main.Buffer)
			})
		}
	}
}

func TestABufferIsUnknownStraightAfterItsDestruction(t *testing.T) {
	r := newRig(t)
	gone := r.create(device.Main, 4)
	r.do(fillOf(gone, 0))
	r.Destroy(gone.Buffer)
	if failures := r.try(fillOf(gone, 0)); len(failures) != 1 || !errors.Is(failures[0].Err, device.ErrUnsupported) {
		t.Errorf("failures: %v", failures)
	}
}

func TestMisuseIsRefused(t *testing.T) {
	r := newRig(t)
	for _, size := range []int64{0, -4, 6, r.Info().Limits.MaxBuffer + 4} {
		if _, err := r.Create(device.Main, size); !errors.Is(err, device.ErrUnsupported) {
			t.Errorf("Create of %d bytes: %v", size, err)
		}
	}
	main := r.create(device.Main, 4)
	for _, id := range []device.Buffer{0, main.Buffer} {
		if _, err := r.Map(id); !errors.Is(err, device.ErrUnsupported) {
			t.Errorf("Map(%d): %v", id, err)
		}
	}
	r.must(r.Close())
	r.Destroy(main.Buffer)
	if _, err := r.Submit(device.Batch{Fence: 1}); !errors.Is(err, device.ErrLost) {
		t.Errorf("Submit after Close: %v", err)
	}
	if dev, _ := r.Native(); dev != 0 || r.NativeBuffer(main.Buffer) != 0 {
		t.Error("handles outlive Close")
	}
}

func TestNativeHandlesCanBeAskedForFromAnyGoroutine(t *testing.T) {
	r := newRig(t)
	kept := r.create(device.Main, 4).Buffer
	want := r.NativeBuffer(kept)
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		for range 2000 {
			if dev, _ := r.Native(); dev == 0 || want == 0 || r.NativeBuffer(kept) != want || r.Live().Buffers == 0 {
				t.Error("a handle changed")
				return
			}
		}
	})
	for range 200 {
		r.Destroy(r.create(device.Main, 4).Buffer)
	}
}

func TestMemoryPercentRunsOutOfMemoryOrIsOff(t *testing.T) { testMemoryPercent(t) }

// leastPercent finds a share at which the device opens. It applies to each heap, and some GPUs have a tiny one.
func leastPercent() int {
	for _, percent := range []int{1, 2, 4, 8, 16, 32} {
		if b, err := Open(Options{MemoryPercent: percent}); err == nil && b.Close() == nil {
			return percent
		}
	}
	return 64
}

// Small buffers come out of larger blocks, which could carry the device past the budget and lose it.
func testMemoryPercent(t *testing.T) (refused bool) {
	percent := leastPercent()
	r := newRigWith(t, Options{MemoryPercent: percent})
	for _, size := range []int64{64 << 20, 17 << 20, 17 << 20} {
		var made []device.Buffer
		var err error
		for err == nil && int64(len(made))*size < int64(percent)*4<<30 {
			var id device.Buffer
			id, err = r.Create(device.Main, size)
			if err == nil {
				made = append(made, id)
			}
		}
		if err == nil {
			t.Logf("%s does not report its memory budget, so the option refuses nothing", r.Info().Name)
			return false
		}
		if !errors.Is(err, device.ErrOutOfMemory) || len(made) == 0 {
			t.Fatalf("after %d buffers: %v", len(made), err)
		}
		t.Logf("%d buffers of %d MiB fitted", len(made), size>>20)
		last := device.Range{Buffer: made[len(made)-1], Size: 4}
		r.do(fillOf(last, 0))
		r.do()
		// No poll comes between, so this shows that Destroy returns memory at once.
		r.Destroy(last.Buffer)
		made[len(made)-1] = r.create(device.Main, size).Buffer
		for _, id := range made {
			r.Destroy(id)
		}
		r.create(device.Main, 32<<20) // so that the budget falls elsewhere in the last block
	}
	return true
}

func TestOutOfMemoryIsRecognisedByItsCauseAlone(t *testing.T) {
	for message, want := range map[string]bool{
		"In wgpuDeviceCreateBuffer\n    Not enough memory left.":       true,
		"1 │ // Not enough memory left.\n    expected `;`, found `fn`": false,
	} {
		if got := (&native.Error{Message: message}).OutOfMemory(); got != want {
			t.Errorf("%q: got %v", message, got)
		}
	}
}
