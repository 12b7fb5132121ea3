//go:build linux

package cuda_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/cuda"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/internal/testing/cudatest"
	"github.com/tarn/tarn/internal/testing/must"
)

const mib = 1 << 20

// watched is a service whose calls into the backend are checked, and can be made to fail.
type watched struct {
	*tarn.Service
	faults devicetest.Faulty
	s      *tarn.Stream
}

func watch(t *testing.T, library string, config tarn.Config) *watched {
	w := new(watched)
	w.faults = devicetest.NewFaulty(must.Get(cuda.Open(cuda.Options{Library: library})), devicetest.Options{})
	config.Backend = w.faults
	w.Service = must.Get(tarn.Open(config))
	w.s = must.Get(w.NewStream("test"))
	t.Cleanup(func() {
		check(t, w.Cleanup(context.WithoutCancel(t.Context())))
		stats := w.faults.Stats()
		if stats.LiveBuffers != 0 || w.faults.Violations() != nil || config.Budget > 0 && stats.PeakMainBytes > config.Budget {
			t.Errorf("the backend has %+v, and objects to %q\n%v", stats, w.faults.Violations(), must.Get(w.Report()))
		}
		check(t, w.Close())
	})
	return w
}

func noise(seed byte, size int64) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func wantPrefix(t *testing.T, s *tarn.Stream, b tarn.Buffer, want []byte) {
	t.Helper()
	if got, err := s.Read(t.Context(), must.Get(b.Slice(0, int64(len(want))))); err != nil || !bytes.Equal(got, want) {
		t.Errorf("a buffer of %d bytes has lost its first %d: %v", b.Size(), len(want), err)
	}
}

func TestResizeGrowsALargeBufferWithoutACopyOrAWait(t *testing.T) {
	for _, mode := range []tarn.Mode{tarn.Auto, tarn.Persistent, tarn.Dedicated} {
		// The budget has no room for two copies.
		w := watch(t, cudatest.Library(t), tarn.Config{Budget: 64 * mib})
		data := noise(1, 10*mib-3)
		b, other := must.Get(tarn.Upload(w.s.Window(mode), data)), must.Get(w.NewStream("other"))
		check(t, w.s.Flush())
		w.faults.Hold()
		for i, size := range []int64{13 * mib, 40*mib + 1, 64 * mib} {
			b = must.Get([]*tarn.Stream{w.s, other}[i%2].Resize(b, size))
		}
		w.faults.Release()
		check(t, other.Fill(must.Get(b.Slice(9*mib, 55*mib)), 7))
		wantPrefix(t, w.s, b, append(data[:9*mib], bytes.Repeat([]byte{7}, 55*mib)...))
		if r := must.Get(w.Report()); r.Totals.BytesMoved+r.Totals.BytesSpilled != 0 || r.Usage.Reserved != 64*mib || r.Totals.BytesCreated != 64*mib {
			t.Errorf("mode %v: %+v, %+v", mode, r.Usage, r.Totals)
		}
		_, err := w.s.Resize(b, 65*mib)
		wantError(t, err, tarn.ErrOutOfMemory)
		check(t, b.Release())
	}
}

func TestABufferThatSharesAGranuleMovesOnceAndThenGrowsByMapping(t *testing.T) {
	for _, mode := range []tarn.Mode{tarn.Persistent, tarn.Dedicated} {
		w, data := watch(t, cudatest.Library(t), tarn.Config{}), noise(3, 5*mib)
		b := must.Get(tarn.Upload(w.s.Window(mode), data))
		for _, size := range []int64{6*mib + 100, 13 * mib, 40*mib + 1} {
			b = must.Get(w.s.Resize(b, size))
		}
		wantPrefix(t, w.s, b, data)
		if moved := must.Get(w.Report()).Totals.BytesMoved; moved != 5*mib {
			t.Errorf("mode %v: %d bytes moved", mode, moved)
		}
		check(t, b.Release())
	}
}

func TestResizeCopiesWhereItCannotMap(t *testing.T) {
	for name, hinder := range map[string]func(*watched, tarn.Buffer) (size int64){
		"the driver refuses":    func(w *watched, _ tarn.Buffer) int64 { w.faults.FailNext(devicetest.RefusedCreate, 1); return 9 * mib },
		"the addresses run out": func(*watched, tarn.Buffer) int64 { return 300 * mib },
	} {
		w, data := watch(t, cudatest.Library(t), tarn.Config{}), noise(2, 4*mib)
		b := must.Get(tarn.Upload(w.s.Window(tarn.Dedicated), data))
		b = must.Get(w.s.Resize(b, hinder(w, b)))
		wantPrefix(t, w.s, b, data)
		if moved := must.Get(w.Report()).Totals.BytesMoved; moved != 4*mib {
			t.Errorf("when %s, %d bytes moved", name, moved)
		}
		check(t, b.Release())
	}
}

// meddling calls a function in the middle of each Remap.
type meddling struct {
	*cuda.Backend
	meddle func(size int64)
}

func (m *meddling) Abilities() device.Abilities {
	abilities := m.Backend.Abilities()
	abilities.Backend = m
	return abilities
}

func (m *meddling) Remap(b device.Buffer, size int64) error {
	m.meddle(size)
	return m.Backend.Remap(b, size)
}

func TestAPageGivesItsNewMemoryBackIfItsBufferGainsAnOwnerMeanwhile(t *testing.T) {
	backend, data := &meddling{Backend: cudatest.Open(t)}, noise(5, 4*mib)
	service := must.Get(tarn.Open(tarn.Config{Backend: backend}))
	s := must.Get(service.NewStream("test"))
	b := must.Get(tarn.Upload(s.Window(tarn.Dedicated), data))
	var second tarn.Buffer
	var sizes []int64
	backend.meddle = func(size int64) {
		if sizes = append(sizes, size); len(sizes) == 1 {
			second = must.Get(b.Retain())
		}
	}
	grown := must.Get(s.Resize(b, 7*mib))
	wantPrefix(t, s, grown, data)
	wantPrefix(t, s, second, data)
	check(t, grown.Release())
	check(t, service.Cleanup(t.Context()))
	if reserved := must.Get(service.Report()).Usage.Reserved; !slices.Equal(sizes, []int64{8 * mib, 4 * mib}) || reserved != 4*mib {
		t.Errorf("the page was remapped to %d, and %d bytes are reserved", sizes, reserved)
	}
	check(t, errors.Join(second.Release(), service.Close()))
}

func TestSpillingCopiesStraightToPinnedMemoryAndReusesIt(t *testing.T) {
	library := cudatest.StandIn(t)
	w, data := watch(t, library, tarn.Config{SpillBudget: 64 * mib}), noise(3, 9*mib+5)
	b := must.Get(tarn.Upload(w.s, data, tarn.Spillable()))
	var pinned []int
	for range 3 {
		check(t, w.Cleanup(t.Context()))
		check(t, w.s.Spill(b))
		check(t, w.s.Prefetch(b))
		pinned = append(pinned, call(library, "standinPinnedBytes"))
		if staging := must.Get(w.Report()).Staging.Reserved; staging != 0 {
			t.Errorf("%d bytes of staging were used", staging)
		}
	}
	if pinned[0] != pinned[2] {
		t.Errorf("the pinned bytes were %d", pinned)
	}
	wantPrefix(t, w.s, b, data)
	check(t, b.Release())
}

func TestABufferInPinnedMemorySurvivesFailuresAndServesEveryUse(t *testing.T) {
	w, data := watch(t, cudatest.Library(t), tarn.Config{Budget: 16 * mib, SpillBudget: 64 * mib}), noise(4, 9*mib+5)
	b := must.Get(tarn.Upload(w.s, data, tarn.Spillable()))
	check(t, w.s.Sync(t.Context()))
	w.faults.FailNext(devicetest.FailedCopy, 1)
	wantError(t, w.s.Spill(b), devicetest.ErrInjected)
	check(t, w.s.Spill(b))
	w.faults.FailNext(devicetest.FailedCopy, 1)
	wantError(t, w.s.Prefetch(b), devicetest.ErrInjected)

	// With the budget taken, it is read where it lies.
	filler := must.Get(w.s.Alloc(15 * mib))
	if got := must.Get(w.s.Read(t.Context(), must.Get(b.Slice(4*mib-1, 5*mib)))); !bytes.Equal(got, data[4*mib-1:][:5*mib]) {
		t.Error("a read of the spilled buffer gave wrong bytes")
	}
	check(t, filler.Release())
	for _, size := range []int64{5*mib + 1, 12 * mib} {
		check(t, w.s.Spill(b))
		b = must.Get(w.s.Resize(b, size))
		wantPrefix(t, w.s, b, data[:5*mib+1])
	}
	check(t, w.s.Spill(b))
	check(t, b.Release())
}

func TestStreamsResizeAndSpillAtOnceUnderATightBudget(t *testing.T) {
	w := watch(t, cudatest.Library(t), tarn.Config{Budget: 40 * mib, SpillBudget: 200 * mib})
	var all sync.WaitGroup
	for seed := range byte(4) {
		all.Go(func() {
			s, random, data := must.Get(w.NewStream("")), rand.New(rand.NewPCG(uint64(seed), 0)), noise(seed, 2*mib)
			b := must.Get(tarn.Upload(s, data, tarn.Spillable()))
			for range 12 {
				grown, err := s.Resize(b, 2*mib+random.Int64N(12*mib))
				if err == nil {
					b = grown
				} else if !errors.Is(err, device.ErrOutOfMemory) {
					t.Error(err)
				}
				if random.IntN(3) == 0 {
					_ = s.Spill(b) // It may be busy, and the read shows whether it is whole.
				}
				wantPrefix(t, s, b, data)
			}
			if err := b.Release(); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
}

func TestPagesFillWholeGranules(t *testing.T) {
	w := watch(t, cudatest.Library(t), tarn.Config{})
	for i := range int64(12) {
		defer func(b tarn.Buffer) { check(t, b.Release()) }(must.Get(w.s.Alloc(mib + 700_000*(i+1))))
	}
	if reserved := must.Get(w.Report()).Usage.Reserved; reserved%granule != 0 {
		t.Errorf("%d bytes are reserved: %v", reserved, must.Get(w.Report()))
	}
}
