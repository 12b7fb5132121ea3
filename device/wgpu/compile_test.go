package wgpu

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/wgpu/internal/native"
)

// longSource is a kernel of many statements. The salt keeps a driver from finding it in its cache.
func longSource(statements int, salt uint32) string {
	var s strings.Builder
	fmt.Fprintf(&s, "%s@compute @workgroup_size(1) fn main() { var x = src[0] ^ %du;\n", inAndOut, salt)
	for i := range statements {
		fmt.Fprintf(&s, "x = x * %du + (x >> 7u);\n", i+3)
	}
	return s.String() + "dst[0] = x; }"
}

// useEverything calls every method that may run beside Compile, and compiles nothing.
func (c *counter) useEverything(want uint32) {
	c.tb.Helper()
	c.do(c.increment)
	c.expect(c.word, want)
}

func TestAbilitiesTellWhetherTheDeviceIsShared(t *testing.T) {
	r := newRig(t)
	abilities := device.AbilitiesOf(r.Backend)
	if abilities.Lanes != 1 || !abilities.ConcurrentCompile || abilities.Shared() {
		t.Errorf("got %+v, and shared is %v", abilities, abilities.Shared())
	}
	r.Native()
	if !abilities.Shared() || !newFramework(t).adopt(t).Abilities().Shared() {
		t.Error("a device that was handed out or adopted does not count as shared")
	}
}

func TestWorkFinishesWhileALongKernelCompilesEvenOnOneProcessor(t *testing.T) {
	c := newCounter(newRig(t))
	c.useEverything(1)
	runtime.GOMAXPROCS(1) // newCounter restores it
	before := c.Live().Pipelines
	var compiled atomic.Bool
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		defer compiled.Store(true)
		if _, _, err := c.Compile(device.Source{WGSL: longSource(4000, uint32(time.Now().UnixNano()))}); err != nil {
			t.Error(err)
		}
	})
	// A pipeline is counted as its creation begins, which tells the two stages of a compile apart.
	var duringModule, duringPipeline int
	for n := uint32(2); !compiled.Load(); n++ {
		c.useEverything(n)
		if c.Live().Pipelines == before {
			duringModule++
		} else {
			duringPipeline++
		}
	}
	t.Logf("%d and %d rounds", duringModule, duringPipeline)
	if duringModule < 3 || duringPipeline < 3 {
		t.Error("the compile held up other work")
	}
}

func TestErrorsOfCompilesAndBatchesAreNeverConfused(t *testing.T) {
	c := newCounter(newRig(t))
	var stop atomic.Bool
	var rounds [3]atomic.Int64
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop.Store(true)
	for i := range rounds {
		name := fmt.Sprintf("missing%d", i)
		// The first fails as a module, and the second only as a pipeline.
		bad := map[string]string{
			name:                 inAndOut + "@compute @workgroup_size(1) fn main() { dst[0] = " + name + "; }",
			fmt.Sprint(4096 + i): fmt.Sprintf("%s@compute @workgroup_size(%d) fn main() { dst[0] = src[0]; }", inAndOut, 4096+i),
		}
		wg.Go(func() {
			for ; !stop.Load(); rounds[i].Add(1) {
				for want, source := range bad {
					if _, _, err := c.Compile(device.Source{WGSL: source}); !errors.Is(err, device.ErrCompile) || !strings.Contains(err.Error(), want) {
						t.Errorf("got %v, want it to mention %q", err, want)
					}
				}
				if _, _, err := c.Compile(device.Source{WGSL: incrementSource}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	var batches uint32
	for ; batches < 100 || min(rounds[0].Load(), rounds[1].Load(), rounds[2].Load()) < 30; batches++ {
		if failures := c.try(c.increment, c.refused); !slices.Equal(indexes(failures), []int{1}) {
			t.Fatalf("failures: %v", failures)
		}
		c.Destroy(c.create(device.Main, 4).Buffer)
	}
	c.expect(c.word, batches)
}

func TestLibraryReportsAnErrorOnTheThreadOfItsCall(t *testing.T) {
	r := newRig(t)
	fail := func(dev *native.Device) { dev.ReleaseModule(dev.NewModule("nonsense")) }
	for _, concurrentFails := range []bool{true, false} {
		opened, proceed, caught := make(chan struct{}), make(chan struct{}), make(chan error)
		r.dev.Try()
		go r.dev.Concurrently(func(dev *native.Device) {
			dev.Try()
			close(opened)
			<-proceed
			if concurrentFails {
				fail(dev)
			}
			caught <- dev.Catch()
		})
		<-opened
		if !concurrentFails {
			fail(r.dev)
		}
		close(proceed)
		concurrent := <-caught
		own := r.dev.Catch()
		if (concurrent != nil) != concurrentFails || (own != nil) == concurrentFails {
			t.Errorf("the concurrent caller caught %v, and the other %v", concurrent, own)
		}
	}
}

func TestCompilesMayBeCalledAtOnceOnASharedDevice(t *testing.T) {
	c := newCounter(newFramework(t).adopt(t))
	var wg sync.WaitGroup
	defer wg.Wait()
	for range 2 {
		wg.Go(func() {
			for range 30 {
				_, _, refusal := c.Compile(device.Source{WGSL: strings.Replace(addSource, "+= amount", "+= missing", 1)})
				if _, _, err := c.Compile(device.Source{WGSL: addSource}); err != nil || !errors.Is(refusal, device.ErrCompile) {
					t.Errorf("got %v and %v", err, refusal)
				}
			}
		})
	}
	for n := range uint32(30) {
		c.useEverything(n + 1)
	}
}

func BenchmarkCompile(b *testing.B) {
	for _, statements := range []int{10, 4000} {
		for _, variants := range []int{1, 2} {
			b.Run(fmt.Sprintf("statements=%d/variants=%d", statements, variants), func(b *testing.B) {
				r := newRig(b)
				for b.Loop() {
					source := longSource(statements, uint32(time.Now().UnixNano()))
					if variants == 1 {
						source = strings.Replace(source, "var<storage>", "var<storage, read_write>", 1)
					}
					r.DestroyKernel(r.kernel(source))
				}
			})
		}
	}
}
