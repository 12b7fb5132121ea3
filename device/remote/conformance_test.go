package remote_test

import (
	"io"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/internal/serve"
	"github.com/tarn/tarn/internal/testing/cudatest"
	"github.com/tarn/tarn/internal/testing/gputest"
	"github.com/tarn/tarn/internal/testing/servetest"
	"github.com/tarn/tarn/internal/tools/stress"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// onEachDevice gives a test a function that connects one more client to a served device.
func onEachDevice(t *testing.T, test func(t *testing.T, dial func(*testing.T) device.Storage)) {
	t.Run("host lanes", func(t *testing.T) {
		server := servetest.Start(t, servetest.NewHost(4), serve.Config{})
		test(t, func(t *testing.T) device.Storage { return servetest.Client{Backend: server.Dial(t)} })
	})
	t.Run("wgpu", func(t *testing.T) {
		server := servetest.Start(t, gputest.Open(t), serve.Config{})
		test(t, func(t *testing.T) device.Storage { return server.Dial(t) })
	})
	t.Run("cuda", func(t *testing.T) {
		server := servetest.Start(t, cudatest.Open(t), serve.Config{AllowCUDA: true})
		test(t, func(t *testing.T) device.Storage { return server.Dial(t) })
	})
}

func TestConformance(t *testing.T) { onEachDevice(t, devicetest.Run) }

func TestClientsAtOnceSurviveStressAndFaults(t *testing.T) {
	onEachDevice(t, func(t *testing.T, dial func(*testing.T) device.Storage) {
		var clients sync.WaitGroup
		for seed := range uint64(2) {
			backend := dial(t)
			clients.Go(func() {
				result, err := stress.Run(t.Context(), stress.Options{
					Backend: backend, Streams: 3, Operations: 500, Seed: seed, Faults: true, Patience: 2 * time.Minute, Dump: io.Discard,
				})
				if err != nil || result.RightReads == 0 || result.FaultsInjected == 0 {
					t.Errorf("seed %d: %+v, %v", seed, result, err)
				}
			})
		}
		clients.Wait()
	})
}
