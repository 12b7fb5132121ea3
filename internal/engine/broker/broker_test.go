package broker_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/rs/zerolog"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/broker"
	"github.com/tarn/tarn/internal/engine/policy"
	"github.com/tarn/tarn/internal/engine/residency"
	"github.com/tarn/tarn/internal/engine/timeline"
)

const mib = 1 << 20

// fakeDevice destroys retired pages when it is asked to wait for anything.
type fakeDevice struct {
	ledger   *residency.Ledger
	timeline *timeline.Timeline
}

func (d fakeDevice) NewPage(_ core.Cancel, r residency.PageRequest) (*core.Page, error) {
	if err := d.ledger.Reserve(r); err != nil {
		return nil, err
	}
	return d.ledger.Add(r.Size, 1, 0), nil
}

func (d fakeDevice) destroyUnused() error {
	for _, p := range d.timeline.TakeUnused().Pages {
		d.ledger.Destroyed(p.Page)
	}
	return nil
}

func (d fakeDevice) AwaitRetired(core.Cancel, *timeline.Stream, bool) error { return d.destroyUnused() }
func (d fakeDevice) Trim(core.Cancel, core.Cleanup) error                   { return d.destroyUnused() }
func (d fakeDevice) Poll()                                                  {}
func (d fakeDevice) AwaitFinished(core.Cancel, *timeline.Stream, []timeline.Mark) error {
	return d.destroyUnused()
}

// fakeStream has pages and no allocations. The bytes that it moves out of a page go nowhere.
type fakeStream struct {
	activity broker.Activity
	work     *timeline.Stream
	ledger   *residency.Ledger
	pages    []core.PageInfo
}

func (s *fakeStream) Activity() *broker.Activity { return &s.activity }
func (s *fakeStream) Work() *timeline.Stream     { return s.work }
func (s *fakeStream) CatchUp(core.Cancel, bool)  {}

func (s *fakeStream) Serve(*core.Request, int64, bool) (core.Buffer, bool) {
	return core.Buffer{}, false
}

func (s *fakeStream) Pages(broker.Patience) broker.Pages {
	return broker.Pages{Pages: slices.Clone(s.pages)}
}

func (s *fakeStream) EmptyPages(_ broker.Patience, minSize, maxSize int64) broker.Pages {
	unsuitable := func(p core.PageInfo) bool { return p.Used > 0 || p.Page.Size < minSize || p.Page.Size > maxSize }
	return broker.Pages{Pages: slices.DeleteFunc(slices.Clone(s.pages), unsuitable)}
}

func (s *fakeStream) Measure(how broker.Patience) (broker.Measurement, bool) {
	m := broker.Measurement{Pages: s.Pages(how)}
	for _, p := range s.pages {
		m.Live, m.Peak = m.Live+p.Used, m.Peak+p.Used
	}
	return m, true
}

func (s *fakeStream) Empty(e broker.Emptying) (*core.Page, int64) {
	for i, p := range s.pages {
		if p.Page == e.Page && (p.Used == 0 || e.Move) {
			s.pages = slices.Delete(s.pages, i, i+1)
			return p.Page, p.Used
		}
	}
	return nil, 0
}

func (s *fakeStream) Cleanup(core.Cancel, core.Cleanup) {
	for _, p := range s.EmptyPages(broker.WaitForTurn, 0, policy.AnySize).Pages {
		s.Empty(broker.Emptying{Page: p.Page})
		s.ledger.Retire(p.Page)
	}
}

// rig is a broker with a stream that asks for pages, and another that has some.
type rig struct {
	*broker.Broker
	t            *testing.T
	asker, other *fakeStream
}

func newRig(t *testing.T, budget int64, relocate bool) *rig {
	shared := core.NewShared(device.Limits{Alignment: 256, MaxBuffer: 1 << 30}, zerolog.Nop())
	work := timeline.New(shared, nil, device.Abilities{Lanes: 2}, nil)
	ledger := residency.New(shared, work, budget)
	newStream := func() *fakeStream {
		table := &core.Table{Shared: shared}
		return &fakeStream{activity: broker.Activity{Table: table}, work: work.NewStream(table, timeline.Normal), ledger: ledger}
	}
	r := &rig{t: t, asker: newStream(), other: newStream()}
	r.Broker = broker.New(broker.Config{
		Shared: shared, Device: fakeDevice{ledger, work}, Ledger: ledger, Timeline: work, Relocate: relocate,
		Streams: slices.Values([]broker.Stream{r.asker, r.other}),
	})
	return r
}

// give adds a page to the other stream.
func (r *rig) give(size, used int64) *core.Page {
	r.t.Helper()
	p, err := r.Device.NewPage(core.Cancel{}, residency.PageRequest{Size: size})
	if err != nil {
		r.t.Fatal(err)
	}
	r.other.pages = append(r.other.pages, core.PageInfo{Page: p, Used: used})
	r.other.activity.NoteUsage(core.Usage{Reserved: size})
	return p
}

func (r *rig) find(size int64) (*core.Page, error) {
	want := core.Want{Min: size, Size: size, Adopt: policy.AnySize}
	return r.Find(&broker.Demand{Want: want, Stream: r.asker, Request: &core.Request{Size: size}, Bytes: size, Name: "asker"})
}

func TestTheSmallestEmptyPageThatFitsIsAdopted(t *testing.T) {
	r := newRig(t, 0, true)
	r.give(2*mib, 0)
	r.give(16*mib, 0)
	want := r.give(8*mib, 0)
	r.give(32*mib, 0)
	r.give(4*mib, 4*mib)
	if got, err := r.find(4 * mib); got != want {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
}

func TestAPageWithAnotherStreamsWorkIsAdoptedOnlyForLackOfRoom(t *testing.T) {
	for budget, adopted := range map[int64]bool{0: false, 4 * mib: true} {
		r := newRig(t, budget, true)
		busy := r.give(4*mib, 0)
		released := &core.Allocation{Page: busy, Size: 8}
		fill := &core.Op{Kind: core.Fill, Accesses: []core.Access{{Allocation: released, Size: 8, Direction: core.Writes}}}
		if err := r.Timeline.Log(r.other.work, fill, nil, nil); err != nil {
			t.Fatal(err)
		}
		if got, err := r.find(4 * mib); err != nil || (got == busy) != adopted {
			t.Errorf("with a budget of %d, got %+v and %v; the busy page is %+v", budget, got, err, busy)
		}
	}
}

func TestEmptyAndSparsePagesGoBeforeARequestIsRefused(t *testing.T) {
	for _, relocate := range []bool{true, false} {
		r := newRig(t, 16*mib, relocate)
		r.give(4*mib, 0)
		r.give(4*mib, mib)
		r.give(8*mib, 8*mib)
		page, err := r.find(6 * mib)
		refusal, refused := errors.AsType[*core.NoMemoryError](err)
		switch {
		case relocate && (page == nil || page.Size < 6*mib):
			t.Errorf("got %+v and %v, though moving makes room", page, err)
		case !relocate && (!refused || refusal.Requested != 6*mib || refusal.Stream != "asker" || !errors.Is(err, device.ErrOutOfMemory)):
			t.Errorf("got %+v and %v, though nothing may move", page, err)
		}
		owned, _ := r.Ledger.Reserved()
		if err := r.Ledger.Reserve(residency.PageRequest{Size: 16*mib - owned}); err != nil {
			t.Errorf("the search still keeps room for itself: %v", err)
		}
	}
}

func TestCleanupLeavesOnlyTheWellUsedPages(t *testing.T) {
	r := newRig(t, 0, true)
	r.give(2*mib, 0)
	r.give(4*mib, mib)
	r.give(8*mib, 7*mib)
	err := r.Cleanup(core.Cancel{})
	if owned, retiring := r.Ledger.Reserved(); err != nil || owned != 8*mib || retiring != 0 {
		t.Errorf("Cleanup gave %v, and left %d bytes owned and %d retiring", err, owned, retiring)
	}
}
