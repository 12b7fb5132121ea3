package replay

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/device/null"
	"github.com/tarn/tarn/internal/formats/trace"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func parse(t *testing.T, rows ...string) *trace.Trace {
	t.Helper()
	parsed, err := trace.Read(strings.NewReader("op,id,bytes,stream,label\n"+strings.Join(rows, "\n")+"\n"), trace.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

// corrupt is a host that silently changes the copies that it is given.
type corrupt struct {
	*host.Backend
	change func(*device.Command)
}

func (c corrupt) Submit(batch device.Batch) ([]device.Failure, error) {
	batch.Commands = slices.Clone(batch.Commands)
	for i := range batch.Commands {
		c.change(&batch.Commands[i])
	}
	return c.Backend.Submit(batch)
}

func TestVerifyCatchesCorruptedData(t *testing.T) {
	// Each allocation has a device buffer to itself or lies at a multiple of 256, so offsets tell the ends apart.
	const tail = 1024 - endSize
	shorten := func(offset int64) func(*device.Command) {
		return func(c *device.Command) {
			if c.Dst.Offset%256 == offset%256 && c.Dst.Size == endSize {
				c.Dst.Size -= 4
				c.Src.Size -= 4
			}
		}
	}
	for name, c := range map[string]struct {
		rows   []string
		change func(*device.Command)
		want   string
	}{
		"head":      {[]string{"alloc,a,1024,,", "free,a,,,"}, shorten(0), `event 2, id "a"`},
		"tail":      {[]string{"alloc,a,1024,,", "free,a,,,"}, shorten(tail), `event 2, id "a"`},
		"left live": {[]string{"alloc,a,1024,,"}, shorten(tail), `at the end, id "a"`},
	} {
		options, tr := Options{Verify: true}, parse(t, c.rows...)
		if _, err := Run(t.Context(), tarn.Config{Backend: host.New(host.Options{})}, tr, options); err != nil {
			t.Errorf("%s, on a sound device: %v", name, err)
		}
		_, err := Run(t.Context(), tarn.Config{Backend: corrupt{host.New(host.Options{}), c.change}}, tr, options)
		if !errors.Is(err, ErrWrongData) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// aliasing is a host on which every allocation lands on the same bytes.
type aliasing struct {
	*host.Backend
	main []device.Buffer
}

func (a *aliasing) Create(kind device.Kind, size int64) (device.Buffer, error) {
	buffer, err := a.Backend.Create(kind, size)
	if kind == device.Main {
		a.main = append(a.main, buffer)
	}
	return buffer, err
}

func (a *aliasing) Submit(batch device.Batch) ([]device.Failure, error) {
	return corrupt{a.Backend, func(c *device.Command) {
		for _, r := range []*device.Range{&c.Dst, &c.Src} {
			if slices.Contains(a.main, r.Buffer) {
				r.Buffer, r.Offset = a.main[0], r.Offset%256
			}
		}
	}}.Submit(batch)
}

func TestVerifyCatchesAllocationsThatOverlap(t *testing.T) {
	run := func(rows ...string) error {
		_, err := Run(t.Context(), tarn.Config{Backend: &aliasing{Backend: host.New(host.Options{})}}, parse(t, rows...), Options{Verify: true})
		return err
	}
	if err := run("alloc,a,200,,", "free,a,,,", "alloc,b,200,,"); err != nil {
		t.Errorf("one after the other: %v", err)
	}
	if err := run("alloc,a,200,,", "alloc,b,200,,", "free,a,,,"); !errors.Is(err, ErrWrongData) {
		t.Errorf("together: %v", err)
	}
}

func TestListenerHearsOnlyTheFirstPassOfTheTrace(t *testing.T) {
	tr := parse(t, "alloc,a,100,,", "step,,,,", "alloc,b,0,,", "free,a,,,", "alloc,a,30,,")
	for _, plan := range []bool{false, true} {
		var heard []string
		result, err := Run(t.Context(), tarn.Config{Backend: null.New(null.Options{})}, tr, Options{
			Passes: 3, Time: true, Plan: plan,
			Listener: func(e tarn.Event, id string) {
				if name, ok := map[tarn.EventKind]string{
					tarn.BufferAllocated: "alloc " + id, tarn.BufferReleased: "free", tarn.StepBegan: "step", tarn.PageDestroyed: "destroy",
				}[e.Kind]; ok {
					heard = append(heard, name)
				}
			},
		})
		if want := []string{"alloc a", "step", "alloc b", "free", "alloc a"}; err != nil || !slices.Equal(heard, want) {
			t.Fatalf("heard %q, with error %v", heard, err)
		}
		for i, f := range result.Passes {
			if f.Allocs != 3 || f.PeakLive != 100 || f.PeakReserved < 100 || (f.BuffersCreated > 0) != (i == 0) {
				t.Errorf("pass %d: %+v", i+1, f)
			}
		}
		if len(result.Passes) != 3 || result.NanosPerPair < 0 {
			t.Errorf("got %+v", result)
		}
	}
}

func TestDryRunCreatesNoDeviceBuffer(t *testing.T) {
	for _, plan := range []bool{false, true} {
		backend := null.New(null.Options{})
		result, err := Run(t.Context(), tarn.Config{Backend: backend}, parse(t, "alloc,a,100,,"), Options{Dry: true, Plan: plan, Time: true})
		if err != nil || backend.Counts().MainCreated != 0 || result.Passes[0].PeakReserved < 100 {
			t.Errorf("plan %v: %+v, %+v, %v", plan, backend.Counts(), result.Passes, err)
		}
	}
}

func TestCancellingStopsTheReplayAndClosesTheDevice(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	backend, calls := null.New(null.Options{}), 0
	_, err := Run(ctx, tarn.Config{Backend: backend}, parse(t, "alloc,a,100,,"), Options{
		Passes: 1000, Progress: func(int64) { calls++; cancel() },
	})
	if !errors.Is(err, context.Canceled) || calls != 1 || backend.Counts().LiveBuffers != 0 {
		t.Errorf("got %v after %d passes, with %+v", err, calls, backend.Counts())
	}
}

func TestNamesPastTheServicesLimitAreClippedBetweenCharacters(t *testing.T) {
	long := "x" + strings.Repeat("é", maxLabel)
	var got tarn.Event
	_, err := Run(t.Context(), tarn.Config{Backend: null.New(null.Options{})}, parse(t, "alloc,a,1,"+long+","+long), Options{
		Listener: func(e tarn.Event, _ string) { got = e },
	})
	if want := long[:maxLabel-1]; err != nil || got.Label != want || got.Stream != want {
		t.Errorf("got a label of %d bytes and a stream of %d, with error %v", len(got.Label), len(got.Stream), err)
	}
}
