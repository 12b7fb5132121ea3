package wgpu

import (
	"os"
	"sync"
	"testing"
	"time"

	"github.com/tarn/tarn/device"
)

// holdCompiles starts n compiles, and returns once the driver holds both pipelines of each. finish lets them go on and
// waits for them.
func (r *rig) holdCompiles(n int64) (finish func()) {
	gate := os.Getenv("VULKAN_GATE")
	r.must(os.WriteFile(gate, nil, 0o600))
	// This only turns a hang into a failure.
	hang := time.AfterFunc(time.Minute, func() { r.tb.Errorf("a call waited for the compiler (%v)", os.Remove(gate)) })
	var wg sync.WaitGroup
	for range n {
		wg.Go(func() {
			if _, _, err := r.Compile(device.Source{WGSL: incrementSource}); err != nil {
				r.tb.Error(err)
			}
		})
	}
	r.until("all pipelines are being created", func() bool {
		info, err := os.Stat(gate)
		r.must(err)
		return info.Size() == 2*n
	})
	return func() {
		hang.Stop()
		r.must(os.Remove(gate))
		wg.Wait()
	}
}

func TestNothingWaitsForCompilesThatAreInTheDriver(t *testing.T) {
	onFaultyDriver(t, func(r *rig) {
		c, f, unused := newCounter(r), newFan(r, 40), r.kernel(addSource)
		defer r.holdCompiles(2)()
		c.useEverything(1)
		c.deferAll(c.batch())
		c.expect(c.word, 1+worthDeferring)
		r.DestroyKernel(unused)
		if got := f.runAndCountSpares(); got != 40 {
			t.Errorf("%d launches of a first burst had spares", got)
		}
	})
}

func TestNativeWaitsForACompileAndHoldsUpNothingMeanwhile(t *testing.T) {
	onFaultyDriver(t, func(r *rig) {
		c := newCounter(r)
		finish := r.holdCompiles(1)
		var wg sync.WaitGroup
		wg.Go(func() { r.Native() })
		shared := r.Abilities().Shared
		r.until("Native waits or returns", func() bool {
			if !r.compileMu.TryRLock() {
				return true
			}
			r.compileMu.RUnlock()
			return shared()
		})
		c.useEverything(1)
		early := shared()
		finish()
		wg.Wait()
		if early || !shared() {
			t.Errorf("shared was %v during the compile, and %v after it", early, shared())
		}
	})
}
