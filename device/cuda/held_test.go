//go:build linux

package cuda_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/testing/cudatest"
	"github.com/tarn/tarn/internal/testing/must"
)

// gauge is a service whose backend notes the most that the driver has held.
type gauge struct {
	*rig
	service *tarn.Service
	// tarn's one call at a time guards peak.
	idle, peak int64
}

func newGauge(t *testing.T, budget int64) *gauge {
	g := &gauge{rig: newRig(t, cudatest.Library(t))}
	g.idle = g.freeMemory()
	g.service = must.Get(tarn.Open(tarn.Config{Backend: g, Budget: budget, CleanupInterval: -1}))
	t.Cleanup(func() { check(t, g.service.Close()) })
	return g
}

func (g *gauge) Abilities() device.Abilities {
	abilities := g.Backend.Abilities()
	abilities.Backend = g
	return abilities
}

func (g *gauge) Create(kind device.Kind, size int64) (device.Buffer, error) {
	b, err := g.Backend.Create(kind, size)
	g.peak = max(g.peak, g.idle-g.freeMemory())
	return b, err
}

// marked is a buffer with known bytes at both ends, which is where it has neighbours.
type marked struct {
	tarn.Buffer
	mark []byte
}

const markSize = 512

func (m marked) ends() [2]tarn.Buffer {
	return [2]tarn.Buffer{must.Get(m.Slice(0, markSize)), must.Get(m.Slice(m.Size()-markSize, markSize))}
}

func allocMarked(s *tarn.Stream, mode tarn.Mode, size int64, seed byte) (marked, error) {
	b, err := s.Window(mode).Alloc(size)
	if err != nil {
		return marked{}, err
	}
	m := marked{b, noise(seed, markSize)}
	return m, errors.Join(s.Write(m.ends()[0], m.mark), s.Write(m.ends()[1], m.mark))
}

func (m marked) verifyAndRelease(t *testing.T, s *tarn.Stream) {
	for _, end := range m.ends() {
		if got, err := s.Read(t.Context(), end); err != nil || !bytes.Equal(got, m.mark) {
			t.Errorf("a buffer of %d bytes has changed: %v", m.Size(), err)
		}
	}
	if err := m.Release(); err != nil {
		t.Error(err)
	}
}

func TestTheDriverHoldsLittleBeyondAFullBudget(t *testing.T) {
	const budget = 256 * mib
	for name, c := range map[string]struct {
		mode tarn.Mode
		size int64
	}{
		"pages cut to their live size": {tarn.Auto, 5_000_000},
		"persistent buffers":           {tarn.Persistent, 5_000_000},
		"just over half a granule":     {tarn.Dedicated, 1_100_000},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGauge(t, budget)
			s := must.Get(g.service.NewStream("test"))
			var all []marked
			for int64(len(all)+1)*(c.size+255) <= budget/100*99 {
				all = append(all, must.Get(allocMarked(s, c.mode, c.size, byte(len(all)))))
			}
			for _, m := range all {
				m.verifyAndRelease(t, s)
			}
			t.Logf("the driver has held %.1f MiB", float64(g.peak)/mib)
			if g.peak > budget+budget/50+2*granule {
				t.Errorf("the driver has held %.1f MiB under a budget of %d", float64(g.peak)/mib, budget/mib)
			}
		})
	}
}

func TestPagesThatShareGranulesKeepTheirBytesThroughChurnNearTheBudget(t *testing.T) {
	const streams, budget = 4, 192 * mib
	for _, mode := range []tarn.Mode{tarn.Auto, tarn.Dedicated} {
		g := newGauge(t, budget)
		var all sync.WaitGroup
		for seed := range uint64(streams) {
			all.Go(func() {
				s := must.Get(g.service.NewStream(""))
				for _, m := range churn(t, s, mode, seed, budget/streams/100*98) {
					m.verifyAndRelease(t, s)
				}
			})
		}
		all.Wait()
		t.Logf("mode %v: the driver has held %.1f MiB", mode, float64(g.peak)/mib)
	}
}

// churn keeps a stream's buffers just within so many bytes, and returns the last of them.
func churn(t *testing.T, s *tarn.Stream, mode tarn.Mode, seed uint64, share int64) (buffers []marked) {
	random := rand.New(rand.NewPCG(seed, 1))
	for round := range 120 {
		size := 4*markSize + random.Int64N(6*mib>>random.IntN(3))
		for share -= size; share < 0; buffers = buffers[1:] {
			i := random.IntN(len(buffers))
			buffers[0], buffers[i] = buffers[i], buffers[0]
			share += buffers[0].Size()
			buffers[0].verifyAndRelease(t, s)
		}
		m, err := allocMarked(s, mode, size, byte(round))
		if err != nil {
			t.Errorf("a buffer that fits was refused: %v", err)
			break
		}
		buffers = append(buffers, m)
	}
	if err := s.Sync(t.Context()); err != nil {
		t.Error(err)
	}
	return buffers
}
