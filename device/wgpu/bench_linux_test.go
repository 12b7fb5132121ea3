package wgpu

import (
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tarn/tarn/device"
)

// BenchmarkDeferredBatches keeps three batches in flight and polls every 100 µs, as tarn does while it waits.
func BenchmarkDeferredBatches(b *testing.B) {
	for _, c := range []struct {
		name       string
		launches   int
		workgroups uint32
	}{{"one-slow", 1, 10}, {"many-tiny", 2 * worthDeferring, 0}} {
		b.Run(c.name, func(b *testing.B) {
			r := newRig(b)
			a := r.create(device.Main, 4)
			launch := launchOf(r.kernel(incrementSource), a, a)
			if c.workgroups > 0 {
				launch = r.slowLaunch(c.workgroups)
			}
			commands := slices.Repeat([]device.Command{launch}, c.launches)
			r.do(commands...)
			var inSubmit time.Duration
			for b.Loop() {
				r.fence++
				start := time.Now()
				_, err := r.Submit(device.Batch{Fence: r.fence, Commands: commands, Deferrable: true})
				inSubmit += time.Since(start)
				for done := device.Fence(0); err == nil && done+3 <= r.fence; {
					// time.Sleep would take a millisecond. A signal only makes the next poll come early.
					_ = unix.Nanosleep(&unix.Timespec{Nsec: 100_000}, nil)
					done, _, err = r.Poll()
				}
				r.must(err)
			}
			b.ReportMetric(float64(inSubmit)/float64(b.N), "ns-in-Submit/op")
		})
	}
}
