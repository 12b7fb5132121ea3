package devicetest_test

import (
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/internal/testing/must"
	"github.com/tarn/tarn/internal/testing/simdevice"
)

func wantViolation(t *testing.T, f *fixture, want string) {
	t.Helper()
	if got := f.Violations(); len(got) != 1 || !strings.Contains(got[0], want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCallsThatBreakTheContractAreRecorded(t *testing.T) {
	for want, breach := range map[string]func(*fixture){
		"Destroy of buffer 1, which unfinished batch 1": func(f *fixture) { f.Destroy(f.main.Buffer) },
		"Map of buffer 2, which unfinished batch 1":     func(f *fixture) { _, _ = f.Map(f.upload.Buffer) },
		"kernel 1, which unfinished batch 1":            func(f *fixture) { f.Faulty.(device.Compute).DestroyKernel(f.kernel) },
		"kernel 9, which is not live":                   func(f *fixture) { f.Faulty.(device.Compute).DestroyKernel(9) },
		"buffer 3, which is not live":                   func(f *fixture) { f.Destroy(f.download.Buffer); f.Destroy(f.download.Buffer) },
		"no live staging buffer":                        func(f *fixture) { _, _ = f.Map(f.uniforms.Buffer) },
		"size 6":                                        func(f *fixture) { _, _ = f.Create(device.Main, 6) },
		"Submit of fence 3":                             func(f *fixture) { _, _ = f.Submit(device.Batch{Fence: 3}) },
		"to run after 2":                                func(f *fixture) { _, _ = f.Submit(device.Batch{Fence: 2, After: 2}) },
		"Poll was called after Close":                   func(f *fixture) { _ = f.Close(); _, _, _ = f.Poll() },
		"batch 2 changed": func(f *fixture) {
			c := f.launch(1, 1)
			must.Get(f.submit(c))
			c.Args[0].Size = 4
			f.wait()
		},
		"Poll was called during another call": func(f *fixture) {
			var other sync.WaitGroup
			f.FailIf(devicetest.FailedCopy, func(device.Command) bool {
				other.Go(func() { _, _, _ = f.Poll() })
				for f.Violations() == nil {
					runtime.Gosched()
				}
				return false
			})
			must.Get(f.submit(f.write()))
			other.Wait()
		},
	} {
		f := open(t, sim(), devicetest.Options{})
		must.Get(f.submit(f.write(), f.launch(1, 1)))
		breach(f)
		wantViolation(t, f, want)
	}
}

func TestCommandsThatBreakTheContractAreRecordedAndLeftOut(t *testing.T) {
	for want, spoil := range map[string]func(f *fixture, c *device.Command){
		"unknown operation":      func(_ *fixture, c *device.Command) { c.Op = 0 },
		"kernel 9 is not live":   func(_ *fixture, c *device.Command) { c.Kernel = 9 },
		"buffer 1 is not live":   func(f *fixture, _ *device.Command) { f.Destroy(f.main.Buffer) },
		"axis of 0":              func(_ *fixture, c *device.Command) { c.Grid.Z = 0 },
		"X:65536":                func(_ *fixture, c *device.Command) { c.Grid.X = 65536 },
		"grid of 256 bytes":      func(f *fixture, c *device.Command) { c.Indirect = f.uniforms },
		"1 arguments for 2":      func(_ *fixture, c *device.Command) { c.Args = c.Args[:1] },
		"outside its buffer":     func(_ *fixture, c *device.Command) { c.Args[0].Offset = 256 },
		"Size:0} is empty":       func(_ *fixture, c *device.Command) { c.Args[0].Size = 0 },
		"an empty uniform":       func(_ *fixture, c *device.Command) { c.Args[1] = device.Range{} },
		"not aligned to 32":      func(_ *fixture, c *device.Command) { c.Args[0].Offset = 16 },
		"not aligned to 64":      func(_ *fixture, c *device.Command) { c.Args[1].Offset = 32 },
		"past the limit of 128":  func(_ *fixture, c *device.Command) { c.Args[0].Size = 132 },
		"buffer 1 is of kind 0":  func(_ *fixture, c *device.Command) { c.Args[1] = c.Args[0] },
		"buffer 2 is of kind 1":  func(f *fixture, c *device.Command) { c.Op, c.Dst = device.Fill, f.upload },
		"a copy of 4 bytes to 2": func(f *fixture, c *device.Command) { c.Op, c.Dst, c.Src = device.Copy, f.main, c.Args[0] },
		"multiples of 4": func(f *fixture, c *device.Command) {
			c.Op, c.Dst, c.Src = device.Copy, device.Range{Buffer: f.download.Buffer, Offset: 1, Size: 4}, c.Args[0]
		},
		"multiple of 16": func(f *fixture, c *device.Command) { c.Args[1].Buffer = must.Get(f.Create(device.Uniform, 4)) },
	} {
		f := open(t, simdevice.New(simdevice.Options{Limits: device.Limits{MaxBinding: 128}}), devicetest.Options{})
		c := f.launch(1, 1)
		c.Args[0].Size, c.Args[1].Size = 4, 4
		spoil(f, &c)
		early := must.Get(f.submit(c))
		if late, _ := f.wait(); len(early) != 1 || late != nil || f.ran != nil {
			t.Errorf("%s: Submit %v, Poll %v, ran %v", want, early, late, f.ran)
		}
		wantViolation(t, f, want)
	}
}
