package tarn_test

import (
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device/null"
)

// onNull is a fixture whose backend allocates nothing itself, and counts its calls.
func onNull(t *testing.T) (*fixture, *null.Backend) {
	backend := null.New(null.Options{})
	svc, err := tarn.Open(tarn.Config{Backend: backend, FlushDelay: -1, CleanupInterval: -1})
	f := &fixture{t: t, svc: svc, kernels: map[string]*tarn.Kernel{}}
	f.ok(err)
	t.Cleanup(func() { _ = svc.Close() }) // these tests keep their buffers to the end
	f.s = f.stream("main")
	return f, backend
}

// heapAllocations counts those of a thousand warm calls together, so that one in each batch would show.
func heapAllocations(f *fixture, call func() error) int64 {
	return int64(testing.AllocsPerRun(3, func() {
		for range 1000 {
			if err := call(); err != nil {
				f.t.Fatal(err)
			}
		}
	}))
}

func TestWarmAllocAndReleaseTouchNeitherHeapNorBackend(t *testing.T) {
	f, backend := onNull(t)
	for _, s := range []*tarn.Stream{f.s, f.s.Window(tarn.Persistent)} {
		for _, size := range []int64{0, 100, 3 * MiB} {
			f.release(f.alloc(s, size))
			calls := backend.Counts().Calls
			f.equal("heap allocations", heapAllocations(f, func() error {
				b, err := s.Alloc(size, tarn.Label("warm"))
				if err != nil {
					return err
				}
				return b.Release()
			}), 0)
			f.equal("backend calls", backend.Counts().Calls, calls)
		}
	}
}

func TestWarmLaunchAllocatesNothing(t *testing.T) {
	if poolsLeak {
		t.Skip("under the race detector sync.Pool drops operations")
	}
	f, _ := onNull(t)
	k, a, b := f.kernel(addSource), f.alloc(f.s, KiB), f.alloc(f.s, KiB)
	f.equal("heap allocations", heapAllocations(f, func() error {
		return f.s.Launch(k, oneGroup, tarn.In(a), tarn.Out(b), tarn.Uniform(struct{ N, M uint32 }{1, 2}))
	}), 0)
}

func TestWarmReplayAllocatesNothing(t *testing.T) {
	f, backend := onNull(t)
	a := f.alloc(f.s, KiB)
	g := f.capture(f.s, func() {
		for range 10 {
			b := f.alloc(f.s, MiB)
			f.ok(f.add(f.s, b, a, 1))
			f.release(b)
		}
	})
	created := backend.Counts().MainCreated
	f.equal("heap allocations", heapAllocations(f, func() error { return f.s.Replay(g) }), 0)
	f.equal("pages created", backend.Counts().MainCreated, created)
	f.equal("launches", f.report().Totals.Launches, 10+4*1000*10)
}

func TestWarmSmallReadAllocatesNothing(t *testing.T) {
	if poolsLeak {
		t.Skip("under the race detector sync.Pool drops operations")
	}
	f, _ := onNull(t)
	b, data := f.alloc(f.s, KiB), make([]byte, 4)
	f.equal("heap allocations", heapAllocations(f, func() error { return f.s.ReadInto(t.Context(), data, b) }), 0)
}

func TestPlainAllocationInheritsNothingFromTheRecordsLastUse(t *testing.T) {
	f, _ := onNull(t)
	f.release(f.alloc(f.s, KiB, tarn.Label("before")))
	f.alloc(f.s, KiB)
	places := f.watch()
	if _, labelled := places.last["before"]; labelled || len(places.last) != 1 {
		t.Errorf("the live buffers are %v", places.last)
	}
}
