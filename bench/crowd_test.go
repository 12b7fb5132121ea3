package bench

import (
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/tarn/tarn"
)

// crowd is far more streams than one search for room asks, and each has a page that one buffer of crowdSize fills.
const crowd, crowdSize = 400, 4 << 20

func newCrowd(t *testing.T, config tarn.Config) (service *tarn.Service, streams []*tarn.Stream, buffers []tarn.Buffer) {
	config.CleanupInterval = -1
	service = open(t, config)
	for range crowd {
		s := newStream(t, service)
		streams, buffers = append(streams, s), append(buffers, alloc(t, s, crowdSize))
	}
	return service, streams, buffers
}

func TestMemoryReleasedInACrowdOfStreamsIsReused(t *testing.T) {
	for name, atOnce := range map[string]int{"one at a time": 1, "all at once": crowd} {
		t.Run(name, func(t *testing.T) {
			service, _, buffers := newCrowd(t, tarn.Config{})
			taker := newStream(t, service)
			for ; len(buffers) > 0; buffers = buffers[atOnce:] {
				for _, b := range buffers[:atOnce] {
					check(t, b.Release())
				}
				for range atOnce {
					alloc(t, taker, crowdSize)
				}
			}
			if peak := totals(t, service).PeakReserved; peak > crowd*crowdSize*11/10 {
				t.Errorf("%d bytes were reserved for %d live", peak, crowd*crowdSize)
			}
		})
	}
}

func TestWhatFitsIsNotRefusedInACrowdOfStreams(t *testing.T) {
	const goroutines = 8
	service, streams, buffers := newCrowd(t, tarn.Config{Budget: crowd * crowdSize})
	check(t, allAtOnce(goroutines, func(g int) (err error) {
		random := rand.New(rand.NewPCG(1, uint64(g)))
		for range 200 {
			i := random.IntN(crowd/goroutines)*goroutines + g
			err = errors.Join(buffers[i].Release(), streams[i].Close())
			if err == nil {
				streams[i], err = service.NewStream("")
			}
			if err == nil {
				buffers[i], err = streams[i].Alloc(crowdSize >> random.IntN(3))
			}
			if err != nil {
				return err
			}
		}
		return nil
	}))
	for _, b := range buffers {
		check(t, b.Release())
	}
	alloc(t, streams[0], crowdSize*crowd/2)
}
