package sim

import (
	"time"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/dynamic"
	"github.com/tarn/tarn/internal/engine/staging"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	alignment = 256
	maxBuffer = 16 * mib
)

// scale says how large a run's buffers are.
type scale uint8

const (
	tiny    scale = iota // up to a few KiB
	medium               // some are too large to travel inside a batch
	sparse               // up to some MiB, so that pages are adopted and compacted; only samples are modelled
	chunked              // a few take several chunks of staging, and are modelled whole
)

// scrutiny says how much is checked after each step. Checking disturbs the service, and so can hide a fault.
type scrutiny uint8

const (
	everything scrutiny = iota // reading all contents drains the queue
	counters                   // asking for the usage makes streams collect what was released
	eventsOnly
)

type settings struct {
	steps, maxOwners int
	scale            scale
	scrutiny         scrutiny
	budget, capacity int64
	spillBudget      int64
	// spillableEvery is the number of allocations for each one that is spillable.
	spillableEvery int
	// If defaultPools is set, no other layout is ever installed, so that the whole run is held to the guarantee.
	defaultPools bool
	layout       tarn.Layout
	persistence  tarn.Persistence
	noRelocation bool
	// faultEvery is the number of operations for each one that is made to fail.
	faultEvery int
	// patient runs seldom wait for the device, so that the queue fills.
	patient bool
	lanes   int
	// tick is the most that a reading of the clock moves it on.
	tick time.Duration
	// accountLimit is the highest limit of an account, or 0 if the run has no accounts.
	accountLimit int64
}

var layouts = []tarn.Layout{
	{},
	{Preset: dynamic.Largest},
	{Preset: dynamic.ExclusiveClasses},
	{Preset: dynamic.SubSlices},
	{Pools: []dynamic.Pool{
		{Kind: dynamic.Sliced, PageSize: 4 * kib, MaxAlloc: kib, Cap: 8 * kib},
		{Kind: dynamic.Direct, Cap: 2 * mib},
	}},
	{Pools: []dynamic.Pool{{Kind: dynamic.Sliced, PageSize: 8 * kib, Cap: 16 * kib}}},
	{Pools: []dynamic.Pool{{Kind: dynamic.Sliced, PageSize: 64 * kib, MaxAlloc: 2 * kib}, {Kind: dynamic.Exclusive}}},
}

func settingsOf(seed uint64) settings {
	r := newDice(seed, 0)
	s := settings{
		steps: 600, maxOwners: pick(r, 4, 10, 24), scale: pick(r, tiny, tiny, tiny, tiny, medium, sparse, sparse),
		scrutiny: pick(r, everything, counters, counters, counters, eventsOnly), noRelocation: r.oneIn(10),
		faultEvery: pick(r, 5, 15, 60), patient: r.oneIn(3),
	}
	switch r.IntN(5) {
	case 0, 1:
		s.layout = pick(r, layouts...)
	case 2, 3:
		s.defaultPools = true
	}
	if r.oneIn(3) {
		s.persistence = pick(r, tarn.PersistenceSizeMatch, tarn.PersistenceDisabled, tarn.PersistenceEnforced)
	}
	if s.scrutiny == everything {
		s.steps = 200
	}
	if r.oneIn(40) {
		s.scale, s.steps, s.maxOwners = chunked, 40, 3
		s.scrutiny, s.patient = counters, false
	}
	perOwner := [...]int64{tiny: 2 * kib, medium: 32 * kib, sparse: mib, chunked: 12 * mib}[s.scale]
	limit := perOwner * int64(s.maxOwners) * r.between(1, 6) / 4
	s.spillBudget, s.spillableEvery = pick(r, 0, limit/8, limit, 100*limit, 100*limit), pick(r, 1, 2, 2, 4, 20)
	switch r.IntN(6) {
	case 0, 1, 3:
		s.budget = limit
	case 2:
		s.capacity = limit + 512*kib // a launch's scratch memory comes out of it too
	}
	s.lanes, s.tick = pick(r, 1, 1, 2, 3, 8), pick(r, time.Microsecond, 50*time.Microsecond, 2*time.Millisecond)
	s.accountLimit = pick(r, 0, 0, limit/2, 2*limit)
	return s
}

func (s *settings) size(r dice) int64 {
	switch {
	case r.oneIn(25):
		return 0
	case s.scale == chunked && !r.oneIn(4):
		return r.between(staging.ChunkSize-8, 2*staging.ChunkSize+mib)
	case s.scale == sparse && !r.oneIn(4):
		return r.between(64*kib, pick[int64](r, 300*kib, mib, 3*mib))
	case s.scale == medium && r.oneIn(3):
		return r.between(staging.SmallWrite-8, 3*staging.SmallWrite)
	case r.oneIn(2):
		return pick[int64](r, 64, 256, 1001) // sizes that recur are reused by captures, plans and persistent memory
	}
	return r.between(1, pick[int64](r, 40, 600, 3000))
}
