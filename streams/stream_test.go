package streams_test

import (
	"errors"
	"testing"

	"github.com/rs/zerolog"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/dynamic"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/streams"
)

// rig is a stream's state with a supply that gives it the least page that will do.
type rig struct {
	core.Supply
	*streams.State
	t      *testing.T
	shared *core.Shared
	table  *core.Table
	// busy says whether other streams have work on what they have used.
	busy             bool
	pages, forgotten int
	unspilled        int64
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, shared: core.NewShared(device.Limits{Alignment: 256}, zerolog.Nop())}
	r.table = &core.Table{Shared: r.shared}
	var err error
	r.State, err = streams.New(r.table, &core.Env{Supply: r, Align: 256, MaxPage: 1 << 30, Lanes: 1, Relocate: true}, dynamic.Layout{})
	r.expect(err, nil)
	return r
}

func (r *rig) Retire(*core.Page)              { r.pages-- }
func (r *rig) OverBudget(int64) bool          { return false }
func (r *rig) Busy(*core.Allocation) bool     { return r.busy }
func (r *rig) Forget(*core.Allocation)        { r.forgotten++ }
func (r *rig) Pinned(a *core.Allocation) bool { return a.Pins > 0 }
func (r *rig) Unspill(bytes int64)            { r.unspilled += bytes }
func (r *rig) Renew(*core.Allocation)         {}

func (r *rig) expect(err, want error) {
	r.t.Helper()
	if !errors.Is(err, want) {
		r.t.Fatalf("got the error %v, want %v", err, want)
	}
}

func (r *rig) alloc(size int64) core.Buffer {
	r.t.Helper()
	return r.serve(&core.Request{Size: size}, 0)
}

// serve gives a request that finds no room a page of at least pageSize bytes.
func (r *rig) serve(request *core.Request, pageSize int64) core.Buffer {
	r.t.Helper()
	b, served := r.Alloc(request, nil, nil)
	if !served {
		b, served = r.AllocFromPostponed(request)
	}
	if !served {
		want, err := r.Want(request)
		r.expect(err, nil)
		r.pages++
		b, _ = r.Alloc(request, nil, &core.Grant{Pool: want.Pool, Page: &core.Page{Size: max(want.Min, pageSize)}, For: r.table})
	}
	return b
}

// release lets change alter a buffer's allocation first.
func (r *rig) release(b core.Buffer, change func(*core.Allocation)) {
	r.t.Helper()
	a, err := r.shared.Hold(b)
	r.expect(err, nil)
	change(a)
	a.Drop()
	r.expect(b.Release(), nil)
}

func TestAReleasedSliceIsReusedWithoutItsTaints(t *testing.T) {
	r := newRig(t)
	r.release(r.alloc(1000), func(a *core.Allocation) { a.Tainted.Store(true) })
	b := r.alloc(900)
	want := core.Usage{Buffers: 1, Live: 900, Padding: 124, Reserved: 1024}
	if got := r.Report(core.Summary).Usage; got != want || r.forgotten != 1 {
		t.Errorf("the usage is %+v, want %+v, and %d buffers' taints were forgotten", got, want, r.forgotten)
	}
	if live, peak := r.Demand(); live != 900 || peak != 1000 {
		t.Errorf("%d bytes are live, with a peak of %d", live, peak)
	}
	if _, inUse := errors.AsType[*core.PoolsInUseError](r.Install(dynamic.Layout{})); !inUse {
		t.Error("the pools were replaced under a buffer")
	}
	r.expect(b.Release(), nil)
	r.expect(r.Install(dynamic.Layout{}), nil)
	if r.pages != 0 {
		t.Errorf("the old pools kept %d pages", r.pages)
	}
}

func TestSlicesThatAnotherStreamStillUsesArePostponedWithinLimits(t *testing.T) {
	const mib = 1 << 20
	for _, c := range []struct {
		size  int64
		busy  bool
		pages int
	}{{mib, false, 1}, {mib, true, 65}, {100 * mib, true, 5}} {
		r := newRig(t)
		r.busy = c.busy
		for range 100 {
			r.release(r.alloc(c.size), func(a *core.Allocation) { a.Flags |= core.UsedElsewhere })
		}
		if r.pages != c.pages {
			t.Errorf("%+v: the producer took %d pages", c, r.pages)
		}
		r.busy = false
		r.Collect()
		if r.Postponing() {
			t.Errorf("%+v: slices stay postponed after the work on them has finished", c)
		}
	}
}

func TestACaptureGoesThroughItsStatesInOrder(t *testing.T) {
	r := newRig(t)
	r.expect(r.BeginCapture(), core.ErrCapture)
	r.expect(r.PrepareCapture(), nil)
	r.expect(r.alloc(1000).Release(), nil)
	r.expect(r.BeginCapture(), nil)
	r.expect(r.BeginCapture(), core.ErrCapture)
	r.expect(r.PrepareCapture(), core.ErrCapture)
	var op core.Op
	op.SetFill(r.shared, r.alloc(1000), 1)
	r.expect(r.Record(&op, nil), nil)
	op.Done()
	var recording core.Recording
	if err := r.EndCapture(&recording); err != nil || len(recording.Ops) != 1 || r.pages != 1 || r.Capturing() {
		t.Errorf("the recording gave %d operations and %v, and took %d pages", len(recording.Ops), err, r.pages)
	}
	r.expect(r.EndCapture(new(core.Recording)), core.ErrCapture)
}

func TestOnlyWhatARecordingAllocatesWritesAndReleasesIsATemporary(t *testing.T) {
	r := newRig(t)
	input := r.serve(&core.Request{Size: 8}, 4096)
	r.expect(errors.Join(r.PrepareCapture(), r.BeginCapture()), nil)
	output, temporary := r.alloc(16), r.alloc(32)
	for _, b := range []core.Buffer{input, output, temporary} {
		var op core.Op
		op.SetFill(r.shared, b, 1)
		r.expect(r.Record(&op, nil), nil)
		op.Done()
	}
	r.expect(errors.Join(input.Release(), temporary.Release()), nil)
	var recording core.Recording
	r.expect(r.EndCapture(&recording), nil)
	if len(recording.Held) != 3 || len(recording.Temporaries) != 1 || recording.Temporaries[0].Size != 32 {
		t.Errorf("the recording holds %d allocations, and has the temporaries %+v", len(recording.Held), recording.Temporaries)
	}
}

func TestAmongVeryManyBuffersEveryReleasedSliceIsStillReused(t *testing.T) {
	const n, size = 40_000, 256
	r := newRig(t)
	live := []core.Buffer{r.serve(&core.Request{Size: size}, n*size)}
	for len(live) < n {
		live = append(live, r.AllocPlain(size).FirstOwner())
	}
	for i := range 1000 {
		replaced := &live[i*37%n]
		r.expect(replaced.Release(), nil)
		if a := r.AllocPlain(size); a != nil {
			*replaced = a.FirstOwner()
		} else {
			*replaced = r.alloc(size)
		}
	}
	r.expectUsage("when the page is full", core.Usage{Buffers: n, Live: n * size, Reserved: n * size})
	for _, b := range live {
		r.expect(b.Release(), nil)
	}
	r.expect(r.AllocPlain(size).FirstOwner().Release(), nil)
	r.Collect()
	if r.Cleanup(core.Explicit); r.pages != 0 {
		t.Error("the page has not become empty")
	}
}
