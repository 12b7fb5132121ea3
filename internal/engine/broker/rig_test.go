package broker_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/rs/zerolog"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/broker"
	"github.com/tarn/tarn/internal/engine/policy"
	"github.com/tarn/tarn/internal/engine/residency"
	"github.com/tarn/tarn/internal/engine/timeline"
	"github.com/tarn/tarn/internal/lockrank"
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
	return d.ledger.Add(r, 1, 0), nil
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

// fakeStream has pages, and no allocations but its victims. The bytes that it moves out of a page go nowhere.
type fakeStream struct {
	rig      *rig
	activity broker.Activity
	turn     lockrank.Mutex
	work     *timeline.Stream
	pages    []core.PageInfo
	victims  []core.Victim
}

func (s *fakeStream) Name() string               { return "fake" }
func (s *fakeStream) Activity() *broker.Activity { return &s.activity }
func (s *fakeStream) Turn() *lockrank.Mutex      { return &s.turn }
func (s *fakeStream) CatchUp(core.Cancel, bool)  {}
func (s *fakeStream) Pages() []core.PageInfo     { return slices.Clone(s.pages) }

func (s *fakeStream) find(p *core.Page) int {
	return slices.IndexFunc(s.pages, func(info core.PageInfo) bool { return info.Page == p })
}

func (s *fakeStream) Measure() broker.Measurement {
	m := broker.Measurement{Pages: s.Pages()}
	for _, p := range s.pages {
		m.Live, m.Peak = m.Live+p.Used, m.Peak+p.Used
	}
	m.LastLive = s.rig.NoteLive(s, m.Live)
	s.rig.asked++
	return m
}

func (s *fakeStream) Room(holes []core.Hole, want core.Want, _ bool) []core.Hole {
	s.rig.asked++
	for _, p := range s.pages {
		if p.Free() >= want.Min && (p.Used == 0 || want.Borrow) {
			holes = append(holes, core.Hole{Page: p.Page, Offset: p.Used, Size: p.Free()})
		}
	}
	return holes
}

func (s *fakeStream) Holdings(bool, *core.Allocation) (held broker.Holdings) {
	s.rig.asked++
	held.Pages, held.Victims = s.Pages(), slices.Clone(s.victims)
	for _, p := range s.pages {
		held.Reserved, held.Needed = held.Reserved+p.Page.Size, held.Needed+p.Used
		if p.Used > 0 && p.Fixed {
			held.Needed += p.Free()
		}
	}
	return held
}

func (s *fakeStream) Serve(r *core.Request, grant *core.Grant) (b core.Buffer, served bool) {
	if grant == nil {
		return b, false
	}
	if grant.Page != nil {
		s.pages = append(s.pages, core.PageInfo{Page: grant.Page, Used: r.Size})
		return b, true
	}
	at := slices.IndexFunc(s.pages, func(p core.PageInfo) bool { return p.Free() >= r.Size })
	if at >= 0 && grant.For == s.rig.asker.activity.Table {
		s.pages[at].Used += r.Size
		s.rig.did("lend", s.pages[at].Page)
	}
	return b, at >= 0
}

func (s *fakeStream) Empty(e broker.Emptying) (page *core.Page, moved int64, failure error) {
	at := s.find(e.Page)
	if at < 0 {
		return nil, 0, nil
	}
	p := s.pages[at]
	if p.Used > 0 {
		if !e.Move || p.Fixed || s.rig.cramped {
			return nil, 0, nil
		}
		s.rig.did("move", p.Page)
	}
	s.pages = slices.Delete(s.pages, at, at+1)
	return p.Page, p.Used, nil
}

func (s *fakeStream) Shrink(e broker.Emptying) (shrunk bool, failure error) {
	p, r := &s.pages[s.find(e.Page)], s.rig
	if r.failure != nil {
		return false, r.failure
	}
	r.did("shrink", p.Page)
	r.Ledger.Replace(p.Page, p.Used)
	_ = r.Device.Trim(e.Cancel, core.Explicit) // the fake never fails
	p.Page, failure = r.Device.NewPage(e.Cancel, residency.PageRequest{Size: p.Used, Replaces: p.Page})
	return true, failure
}

func (s *fakeStream) Evict(e broker.Eviction) error {
	page := e.Victim.Allocation.Page
	if !e.Passing {
		if err := s.rig.Ledger.ReserveSpill(e.Victim.Size); err != nil {
			return err
		}
	}
	s.rig.did("evict", page)
	s.pages[s.find(page)].Used -= e.Victim.Size
	s.victims = slices.DeleteFunc(s.victims, func(v core.Victim) bool { return v.Allocation == e.Victim.Allocation })
	return nil
}

func (s *fakeStream) Cleanup(core.Cancel, core.Cleanup) {
	for _, p := range s.Pages() {
		if page, _, _ := s.Empty(broker.Emptying{Page: p.Page}); page != nil {
			s.rig.Ledger.Retire(page)
		}
	}
}

// rig is a broker with a stream that asks for pages, and another that has some.
type rig struct {
	*broker.Broker
	t            *testing.T
	asker, other *fakeStream
	// cramped is set if no move finds room on the device, and failure is then what becomes of one by way of the host.
	cramped bool
	failure error
	// steps lists what the streams have done with their allocations, and in which pages.
	steps []string
	// streams has all, and asked counts the times that one was measured or asked for room.
	streams []broker.Stream
	asked   int
}

type budgets struct{ device, spill int64 }

func newRig(t *testing.T, limits budgets, relocate bool) *rig {
	shared := core.NewShared(device.Limits{Alignment: 256, MaxBuffer: 1 << 30}, zerolog.Nop())
	work := timeline.New(shared, nil, device.Abilities{Lanes: 2}, nil)
	r, ledger := &rig{t: t}, residency.New(shared, work, limits.device, limits.spill)
	r.Broker = broker.New(broker.Config{
		Shared: shared, Device: fakeDevice{ledger, work}, Ledger: ledger, Timeline: work, Relocate: relocate,
		Streams: func(yield func(broker.Stream) bool) { slices.Values(r.streams)(yield) },
	})
	r.asker, r.other = r.newStream(), r.newStream()
	return r
}

func (r *rig) newStream() *fakeStream {
	table := &core.Table{Shared: r.Shared}
	s := &fakeStream{rig: r, activity: broker.Activity{Table: table}, work: r.Timeline.NewStream(table, timeline.Normal)}
	table.Actor, s.turn.Rank, r.streams = s, lockrank.StreamTurn, append(r.streams, s)
	r.Join(s)
	return s
}

func (r *rig) did(step string, p *core.Page) { r.steps = append(r.steps, fmt.Sprint(step, " ", p.ID)) }

func (r *rig) expectSteps(want ...string) {
	r.t.Helper()
	if !slices.Equal(r.steps, want) {
		r.t.Errorf("the steps were %q, want %q", r.steps, want)
	}
}

// give adds a page to the other stream. Pages are numbered from 1.
func (r *rig) give(size, used int64) *core.Page {
	r.t.Helper()
	p, err := r.Device.NewPage(core.Cancel{}, residency.PageRequest{Size: size})
	if err != nil {
		r.t.Fatal(err)
	}
	r.other.pages = append(r.other.pages, core.PageInfo{Page: p, Used: used, Fixed: !r.Relocate})
	r.NoteUsage(r.other, core.Usage{Reserved: size})
	return p
}

// giveVictim adds a page that one spillable allocation fills.
func (r *rig) giveVictim(size int64, lastUse uint64) {
	r.t.Helper()
	a := &core.Allocation{Table: r.other.activity.Table, Page: r.give(size, size), Size: size}
	r.other.victims = append(r.other.victims, core.Victim{Allocation: a, LastUse: lastUse, Size: size, Gain: size})
}

func (r *rig) demand(size int64) *broker.Demand {
	want := core.Want{Min: size, Size: size, Adopt: policy.AnySize}
	return &broker.Demand{Want: want, Stream: r.asker, Work: r.asker.work, Request: &core.Request{Size: size}, Bytes: size, Name: "asker"}
}

func (r *rig) find(size int64) (*core.Page, error) {
	d := r.demand(size)
	err := r.Find(d)
	return d.Page, err
}
