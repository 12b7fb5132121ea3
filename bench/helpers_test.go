package bench

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/null"
	"github.com/tarn/tarn/device/wgpu"
	"github.com/tarn/tarn/internal/formats/trace"
	"github.com/tarn/tarn/internal/tools/replay"
)

// headline are the traces on which the peers' memory was measured too.
var headline = []string{"resnet50-train", "gpt2-train-varlen", "llama-decode", "llama-lora-recompute", "bert-serve-4streams"}

func check(tb testing.TB, err error) {
	if err != nil {
		tb.Helper()
		tb.Fatal(err)
	}
}

func allTraces(tb testing.TB) (names []string) {
	files, err := filepath.Glob("traces/*.csv.gz")
	if len(files) <= len(headline) {
		tb.Fatalf("found %d traces: %v", len(files), err)
	}
	for _, file := range files {
		names = append(names, strings.TrimSuffix(filepath.Base(file), ".csv.gz"))
	}
	return names
}

var (
	tracesMu sync.Mutex
	traces   = map[string]*trace.Trace{}
)

func load(tb testing.TB, name string) *trace.Trace {
	tracesMu.Lock()
	defer tracesMu.Unlock()
	if traces[name] == nil {
		file, err := os.Open(filepath.Join("traces", name+".csv.gz"))
		check(tb, err)
		traces[name], err = trace.Read(file, trace.Options{})
		check(tb, errors.Join(err, file.Close()))
	}
	return traces[name]
}

// open starts a service, on the null backend unless the configuration has another. What is left live is no error.
func open(tb testing.TB, config tarn.Config) *tarn.Service {
	if config.Backend == nil {
		config.Backend = null.New(null.Options{})
	}
	service, err := tarn.Open(config)
	check(tb, err)
	tb.Cleanup(func() {
		if err := service.Close(); !errors.As(err, new(*tarn.LeakError)) {
			check(tb, err)
		}
	})
	return service
}

func gpu(b *testing.B) device.Storage {
	backend, err := wgpu.Open(wgpu.Options{})
	if err != nil {
		b.Skip(err)
	}
	return backend
}

func newStream(tb testing.TB, service *tarn.Service) *tarn.Stream {
	s, err := service.NewStream("")
	check(tb, err)
	return s
}

func alloc(tb testing.TB, s *tarn.Stream, size int64) tarn.Buffer {
	b, err := s.Alloc(size)
	check(tb, err)
	return b
}

func newPlayer(tb testing.TB, service *tarn.Service, name string) *replay.Player {
	p, err := replay.New(service, load(tb, name))
	check(tb, err)
	return p
}

func pass(tb testing.TB, p *replay.Player) error {
	return errors.Join(p.Play(tb.Context()), p.Finish(tb.Context()))
}

func totals(tb testing.TB, service *tarn.Service) tarn.Totals {
	report, err := service.Report()
	check(tb, err)
	return report.Totals
}

// per reports the time of each of the n things that one iteration does.
func per(b *testing.B, n int) {
	b.ReportMetric(float64(b.Elapsed())/float64(b.N)/float64(n), "ns/op")
}

// together runs work on n goroutines, and waits for them.
func together(b *testing.B, n int, work func(i int) error) { check(b, allAtOnce(n, work)) }

func allAtOnce(n int, work func(i int) error) error {
	var wg sync.WaitGroup
	errs := make([]error, n)
	for i := range n {
		wg.Go(func() { errs[i] = work(i) })
	}
	wg.Wait()
	return errors.Join(errs...)
}
