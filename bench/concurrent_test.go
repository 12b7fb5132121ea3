package bench

import (
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/null"
	"github.com/tarn/tarn/internal/formats/trace"
)

// gauge is a count of bytes that any goroutine may change, with its peak.
type gauge struct{ now, peak atomic.Int64 }

func (g *gauge) add(bytes int64) {
	for now, peak := g.now.Add(bytes), g.peak.Load(); now > peak && !g.peak.CompareAndSwap(peak, now); {
		peak = g.peak.Load()
	}
}

// metered is a service whose reserved bytes are taken at the backend, and whose live bytes at its callers.
type metered struct {
	*null.Backend
	service        *tarn.Service
	live, reserved gauge
}

func openMetered(tb testing.TB, config tarn.Config) *metered {
	m := &metered{Backend: null.New(null.Options{})}
	config.Backend, config.CleanupInterval = m, -1
	m.service = open(tb, config)
	return m
}

func (m *metered) Create(kind device.Kind, size int64) (device.Buffer, error) {
	id, err := m.Backend.Create(kind, size)
	m.reserved.add(m.Counts().LiveMainBytes - m.reserved.now.Load())
	return id, err
}

func (m *metered) alloc(s *tarn.Stream, size int64) (tarn.Buffer, error) {
	b, err := s.Alloc(size)
	if err == nil {
		m.live.add(size)
	}
	return b, err
}

// release counts first, so that the peak is never above the true one.
func (m *metered) release(b tarn.Buffer) error {
	m.live.add(-b.Size())
	return b.Release()
}

func (m *metered) ratio() float64 {
	return float64(m.reserved.peak.Load()) / float64(m.live.peak.Load())
}

func (m *metered) streams(tb testing.TB, n int) (streams []*tarn.Stream) {
	for range n {
		streams = append(streams, newStream(tb, m.service))
	}
	return streams
}

// replayAtOnce plays each of a trace's streams from a goroutine of its own, and then releases what is left. None gets
// more than a few hundred events ahead of the recorded order, as none did on the GPU.
func (m *metered) replayAtOnce(t *trace.Trace, streams []*tarn.Stream) error {
	const lead = 256
	buffers, reached := make([]tarn.Buffer, len(t.Allocs)), make([]atomic.Int64, len(streams))
	err := allAtOnce(len(streams), func(i int) (err error) {
		defer reached[i].Store(math.MaxInt64)
		for at, e := range t.Events {
			if e.Kind == trace.KindStep || int(t.Allocs[e.Index].Stream) != i {
				continue
			}
			reached[i].Store(int64(at))
			for other := range reached {
				for reached[other].Load() < int64(at-lead) {
					runtime.Gosched()
				}
			}
			if b := &buffers[e.Index]; e.Kind == trace.KindAlloc {
				*b, err = m.alloc(streams[i], t.Allocs[e.Index].Bytes)
			} else {
				*b, err = tarn.Buffer{}, m.release(*b)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	for _, b := range buffers {
		if b != (tarn.Buffer{}) {
			err = errors.Join(err, m.release(b))
		}
	}
	return err
}

// allocateAtOnce has each stream's goroutine allocate sizes spread evenly in logarithm from 256 B to 32 MiB. It releases
// one at random when it has its most, and now and then all.
func (m *metered) allocateAtOnce(streams []*tarn.Stream, seed uint64, steps, most int) error {
	return allAtOnce(len(streams), func(i int) error {
		random := rand.New(rand.NewPCG(seed, uint64(i)))
		var held []tarn.Buffer
		for step := range steps {
			b, err := m.alloc(streams[i], int64(256*math.Exp2(17*random.Float64())))
			held = append(held, b)
			keep := most - 1
			if random.IntN(8*most) == 0 || step == steps-1 {
				keep = 0
			}
			for err == nil && len(held) > keep {
				at, last := random.IntN(len(held)), len(held)-1
				err = m.release(held[at])
				held[at], held = held[last], held[:last]
			}
			if err != nil {
				return err
			}
			runtime.Gosched() // so that all run at once on few cores too
		}
		return nil
	})
}

func (m *metered) report(b *testing.B) {
	b.ReportMetric(m.ratio(), "reserved/live")
	b.ReportMetric(float64(m.Counts().MainCreated), "created")
}

// BenchmarkAtOnce gives the peak at the backend over the true live peak, for the first pass of each trace that has
// several streams, and for random sizes on eight.
func BenchmarkAtOnce(b *testing.B) {
	for _, name := range allTraces(b) {
		if t := load(b, name); len(t.Streams) > 1 {
			b.Run("trace="+name, func(b *testing.B) {
				for b.Loop() {
					m := openMetered(b, tarn.Config{})
					check(b, m.replayAtOnce(t, m.streams(b, len(t.Streams))))
					m.report(b)
				}
			})
		}
	}
	b.Run("random", func(b *testing.B) {
		for b.Loop() {
			m := openMetered(b, tarn.Config{})
			check(b, m.allocateAtOnce(m.streams(b, 8), 1, 20000, 64))
			m.report(b)
		}
	})
}
