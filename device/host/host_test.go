package host_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/device/host"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	for name, lanes := range map[string]int{"OneLane": 0, "TwoLanes": 2, "FiveLanes": 5} {
		t.Run(name, func(t *testing.T) {
			devicetest.Run(t, func(*testing.T) device.Storage { return host.New(host.Options{Lanes: lanes}) })
		})
	}
	t.Run("LanesBehindAWrapper", func(t *testing.T) {
		devicetest.Run(t, func(*testing.T) device.Storage {
			return struct{ *host.Backend }{host.New(host.Options{Lanes: 3, MaxBuffer: 1 << 20})}
		})
	})
}

type fixture struct {
	*host.Backend
	t     testing.TB
	fence device.Fence
}

func open(t testing.TB, options host.Options) *fixture {
	f := &fixture{Backend: host.New(options), t: t}
	t.Cleanup(func() {
		if err := f.Close(); err != nil {
			t.Error(err)
		}
	})
	return f
}

func (f *fixture) create(kind device.Kind, size int64) device.Range {
	f.t.Helper()
	id, err := f.Create(kind, size)
	if err != nil {
		f.t.Fatal(err)
	}
	return device.Range{Buffer: id, Size: size}
}

func (f *fixture) launch(kernel device.HostFunc, args ...device.Range) device.Command {
	f.t.Helper()
	id, _, err := f.Compile(device.Source{Host: kernel})
	if err != nil {
		f.t.Fatal(err)
	}
	return device.Command{Op: device.Launch, Kernel: id, Grid: device.Grid{X: 1, Y: 1, Z: 1}, Args: args}
}

func (f *fixture) submit(commands ...device.Command) {
	f.fence++
	if _, err := f.Submit(device.Batch{Fence: f.fence, Commands: commands}); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) wait() (all []device.Failure) {
	for {
		done, failures, err := f.Poll()
		if err != nil {
			f.t.Fatal(err)
		}
		all = append(all, failures...)
		if done == f.fence {
			return all
		}
		<-f.Progress()
	}
}

func increment(_ device.Grid, args [][]byte) error {
	args[0][0]++
	return nil
}

func explode(device.Grid, [][]byte) error { panic("boom") }

func TestAKernelThatGoesWrongFailsOnlyItsCommand(t *testing.T) {
	for want, kernel := range map[string]device.HostFunc{
		"EOF":                     func(device.Grid, [][]byte) error { return io.EOF },
		"panicked: EOF":           func(device.Grid, [][]byte) error { panic(io.EOF) },
		"boom\n\tgithub.com/":     explode,
		"host_test.explode (":     explode,
		"runtime.Goexit":          func(device.Grid, [][]byte) error { runtime.Goexit(); return nil },
		"[:5] with capacity 4":    func(_ device.Grid, args [][]byte) error { clear(args[0][:5]); return nil },
		"index out of range [1] ": func(_ device.Grid, args [][]byte) error { clear(args[1]); return nil },
	} {
		f := open(t, host.Options{})
		counter := f.create(device.Main, 16)
		counter.Size = 4
		good, bad := f.launch(increment, counter), f.launch(kernel, counter)
		f.submit(good, bad, good, bad)
		f.submit(good)
		failures := f.wait()
		if len(failures) != 2 || f.Bytes(counter.Buffer)[0] != 3 {
			t.Fatalf("%s: counter %d, failures %v", want, f.Bytes(counter.Buffer)[0], failures)
		}
		for i, got := range failures {
			text := got.Err.Error()
			if got.Fence != 1 || got.Index != 2*i+1 || !strings.Contains(text, want) || strings.Contains(text, "cpuexec") ||
				errors.Is(got.Err, io.EOF) != strings.Contains(want, "EOF") {
				t.Errorf("%s: got %+v", want, got)
			}
		}
	}
}

func TestABlockedKernelDelaysOnlyTheQueue(t *testing.T) {
	f := open(t, host.Options{})
	started, release := make(chan struct{}), make(chan struct{})
	f.submit(f.launch(func(device.Grid, [][]byte) error { close(started); <-release; return nil }))
	<-started
	counter := f.create(device.Main, 4)
	f.Destroy(f.create(device.Upload, 4).Buffer)
	for range 200 {
		f.submit(f.launch(increment, counter))
	}
	if done, _, _ := f.Poll(); done != 0 || f.Bytes(counter.Buffer)[0] != 0 {
		t.Errorf("work overtook the blocked kernel: fence %d", done)
	}
	close(release)
	if failures := f.wait(); failures != nil || f.Bytes(counter.Buffer)[0] != 200 {
		t.Errorf("counter %d, failures %v", f.Bytes(counter.Buffer)[0], failures)
	}
}

func TestAnIndirectGridPastTheLimitFails(t *testing.T) {
	f := open(t, host.Options{})
	counter := f.create(device.Main, 4)
	c := f.launch(increment, counter)
	c.Indirect = f.create(device.Uniform, 12)
	for _, over := range []uint32{0, 1} {
		for i, n := range []uint32{1, f.Info().Limits.MaxGrid + over, 1} {
			binary.LittleEndian.PutUint32(f.Bytes(c.Indirect.Buffer)[4*i:], n)
		}
		f.submit(c)
		if failures := f.wait(); len(failures) != int(over) || f.Bytes(counter.Buffer)[0] != 1 {
			t.Errorf("%d over: counter %d, failures %v", over, f.Bytes(counter.Buffer)[0], failures)
		}
	}
}

func TestMalformedCommandsFailWithoutWriting(t *testing.T) {
	f := open(t, host.Options{})
	whole, gone := f.create(device.Main, 8), f.create(device.Main, 8)
	f.Destroy(gone.Buffer)
	past := device.Range{Buffer: whole.Buffer, Offset: 1, Size: 8}
	commands := []device.Command{
		{},
		{Op: device.Fill, Pattern: 1, Dst: past},
		{Op: device.Fill, Pattern: 1, Dst: device.Range{Buffer: whole.Buffer, Offset: -1, Size: 2}},
		{Op: device.Copy, Dst: whole, Src: gone},
		{Op: device.Copy, Dst: whole, Src: device.Range{Buffer: whole.Buffer, Size: 4}},
		{Op: device.Launch, Kernel: 99},
		f.launch(increment, whole, past),
	}
	f.submit(commands...)
	if failures := f.wait(); len(failures) != len(commands) || !bytes.Equal(f.Bytes(whole.Buffer), make([]byte, 8)) {
		t.Errorf("bytes %v, failures %v", f.Bytes(whole.Buffer), failures)
	}
	if f.Bytes(gone.Buffer) != nil {
		t.Error("a destroyed buffer still has bytes")
	}
}

func TestCapacityAndTheSystemRefuseWithOutOfMemory(t *testing.T) {
	f := open(t, host.Options{Capacity: 100})
	full := f.create(device.Main, 100)
	f.Destroy(f.create(device.Upload, 200).Buffer)
	if _, err := f.Create(device.Main, 4); !errors.Is(err, device.ErrOutOfMemory) {
		t.Errorf("past the capacity: %v", err)
	}
	f.Destroy(full.Buffer)
	f.create(device.Main, 100)
	if _, err := open(t, host.Options{MaxBuffer: 1 << 62}).Create(device.Main, 1<<62); !errors.Is(err, device.ErrOutOfMemory) {
		t.Errorf("past the address space: %v", err)
	}
}

func (f *fixture) mixedBatch() []device.Command {
	a, b := f.create(device.Main, 64), f.create(device.Main, 64)
	return []device.Command{{Op: device.Fill, Dst: a, Pattern: 7}, {Op: device.Copy, Dst: b, Src: a}, f.launch(increment, a, b)}
}

func TestWarmCommandsDoNotAllocate(t *testing.T) {
	f := open(t, host.Options{})
	batch := f.mixedBatch()
	if allocs := testing.AllocsPerRun(200, func() { f.submit(batch...); f.wait() }); allocs != 0 {
		t.Errorf("%v allocations per batch", allocs)
	}
}

func BenchmarkBatchOf64Launches(b *testing.B) {
	f := open(b, host.Options{})
	batch := slices.Repeat(f.mixedBatch()[2:], 64)
	b.ReportAllocs()
	for b.Loop() {
		f.submit(batch...)
		f.wait()
	}
}
