package engine_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/tarn/tarn/actors/streamactor"
	"github.com/tarn/tarn/device/null"
	"github.com/tarn/tarn/dynamic"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine"
	"github.com/tarn/tarn/internal/engine/timeline"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type rig struct {
	*engine.Engine
	t       *testing.T
	backend *null.Backend
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, backend: null.New(null.Options{})}
	var err error
	r.Engine, err = engine.Start(engine.Config{
		Backend: r.backend, Limits: r.backend.Info().Limits, Log: zerolog.Nop(), CleanupInterval: time.Hour,
		PublicError: func(err error) error { return err },
	})
	r.expect(err, nil)
	t.Cleanup(func() { _ = r.Close(func(*core.Allocation) {}) }) // the test may have closed it
	return r
}

func (r *rig) expect(err, want error) {
	r.t.Helper()
	if !errors.Is(err, want) {
		r.t.Fatalf("got the error %v, want %v", err, want)
	}
}

func (r *rig) open(name string) *streamactor.Actor {
	r.t.Helper()
	s, err := r.OpenStream(name, timeline.Normal, nil)
	r.expect(err, nil)
	return s
}

func (r *rig) alloc(s *streamactor.Actor, label string) core.Buffer {
	r.t.Helper()
	b, err := s.Alloc(1000, label, nil, core.AllocFlags{})
	r.expect(err, nil)
	return b
}

func (r *rig) report() core.Report {
	r.t.Helper()
	report, err := r.Report(core.Summary)
	r.expect(err, nil)
	return report
}

func TestAClosedStreamIsReportedWhileItHasMemory(t *testing.T) {
	r := newRig(t)
	expectStreams := func(want ...string) {
		t.Helper()
		r.expect(r.Cleanup(t.Context()), nil)
		var names []string
		for _, s := range r.report().Streams {
			names = append(names, s.Name)
		}
		if !slices.Equal(names, want) {
			t.Errorf("the streams are %q, want %q", names, want)
		}
	}
	owner := r.open("owner")
	b := r.alloc(owner, "")
	r.open("")
	r.expect(owner.Close(), nil)
	r.expect(r.open("empty").Close(), nil)
	expectStreams("owner", "stream 2")
	r.expect(b.Release(), nil)
	expectStreams("stream 2")
	if n := r.backend.Counts().LiveBuffers; n != 0 {
		t.Errorf("%d device buffers are left", n)
	}
	_, err := r.OpenStream(strings.Repeat("x", core.MaxName+1), timeline.Normal, nil)
	r.expect(err, core.ErrLimit)
}

func TestALayoutReachesEmptyStreamsAndLaterOnes(t *testing.T) {
	const pageSize = 1 << 20
	r := newRig(t)
	occupied, empty := r.open("occupied"), r.open("empty")
	r.alloc(occupied, "")
	err := r.SetLayout(dynamic.Layout{Pools: []dynamic.Pool{{Kind: dynamic.Sliced, PageSize: pageSize}}})
	if refusal, ok := errors.AsType[*core.PoolsInUseError](err); !ok || refusal.Stream != "occupied" {
		t.Errorf("SetLayout gave %v", err)
	}
	r.alloc(empty, "")
	r.alloc(r.open("later"), "")
	for _, s := range r.report().Streams {
		if (s.Usage.Reserved == pageSize) == (s.Name == "occupied") {
			t.Errorf("stream %q has reserved %d bytes", s.Name, s.Usage.Reserved)
		}
	}
}

func TestAnObserverHearsOfWhatExistsAndThenOfChangesUntilItStops(t *testing.T) {
	r := newRig(t)
	s := r.open("")
	b := r.alloc(s, "")
	var got []core.EventKind
	stop, err := r.Observe(func(e core.Event) { got = append(got, e.Kind) })
	r.expect(err, nil)
	r.expect(b.Release(), nil)
	stop()
	r.alloc(s, "")
	if want := []core.EventKind{core.PageCreated, core.BufferAllocated, core.BufferReleased}; !slices.Equal(got, want) {
		t.Errorf("the kinds of event were %v, want %v", got, want)
	}
}

func TestCloseNamesOnlyWhatIsStillOwned(t *testing.T) {
	r := newRig(t)
	s := r.open("")
	r.alloc(s, "leaked")
	held := r.alloc(s, "released under a hold")
	_, err := r.Shared.Hold(held)
	r.expect(err, nil)
	r.expect(held.Release(), nil)
	var leaks []string
	r.expect(r.Close(func(a *core.Allocation) { leaks = append(leaks, a.Label) }), nil)
	if !slices.Equal(leaks, []string{"leaked"}) {
		t.Errorf("the leaks are %q", leaks)
	}
	r.expect(r.Close(nil), core.ErrClosed)
	_, err = r.OpenStream("", timeline.Normal, nil)
	r.expect(err, core.ErrClosed)
}
