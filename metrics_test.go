package tarn_test

import (
	"fmt"
	"testing"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/dynamic"
)

func collect(f *fixture, reader metric.Reader) map[string]metricdata.Sum[int64] {
	f.t.Helper()
	var data metricdata.ResourceMetrics
	f.ok(reader.Collect(f.t.Context(), &data))
	sums := map[string]metricdata.Sum[int64]{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			sums[m.Name] = m.Data.(metricdata.Sum[int64])
		}
	}
	return sums
}

func TestMetricsGiveTheServicesFigures(t *testing.T) {
	reader := metric.NewManualReader()
	f := onHost.start(t, hardware{}, tarn.Config{
		MeterProvider: metric.NewMeterProvider(metric.WithReader(reader)), Layout: tarn.Layout{Preset: dynamic.Largest},
	})
	a, b := f.alloc(f.s, 256*KiB), f.alloc(f.s, 3*MiB)
	f.cleanup()
	pin, err := f.s.Pin(tarn.In(a))
	f.ok(err)
	f.ok(f.s.Sync(t.Context()))
	f.ok(f.add(f.s, b, a, 1))
	f.spoil(f.s, a)
	f.ok(f.add(f.s, b, a, 1))
	f.ok(f.add(f.s, b, a, 1))

	report, sums := f.report(), collect(f, reader)
	gauges := map[string]int64{
		"tarn.memory.live": 3*MiB + 256*KiB, "tarn.memory.reserved": 4 * MiB, "tarn.memory.pinned": 256 * KiB, "tarn.buffers": 2,
		"tarn.memory.staging": report.Staging.Reserved + report.Uniform.Reserved, "tarn.queue.commands": 4, "tarn.queue.messages": 0,
		"tarn.memory.spilled": 0,
	}
	counters := map[string]int64{
		"tarn.pages.created": 2, "tarn.moves": 1, "tarn.moves.size": 256 * KiB, "tarn.launches": 1, "tarn.failures": 1, "tarn.skips": 2,
		"tarn.spills.size": 0,
	}
	f.equal("metrics", int64(len(sums)), int64(len(gauges)+len(counters)))
	for monotonic, wanted := range map[bool]map[string]int64{false: gauges, true: counters} {
		for name, want := range wanted {
			if sum := sums[name]; len(sum.DataPoints) != 1 || sum.DataPoints[0].Value != want || sum.IsMonotonic != monotonic {
				t.Errorf("%s is %+v, want %d", name, sum, want)
			}
		}
	}
	f.ok(pin.Unpin())
}

func TestMetricLabelsStayBoundedAsStreamsAndServicesComeAndGo(t *testing.T) {
	reader := metric.NewManualReader()
	config := tarn.Config{MeterProvider: metric.NewMeterProvider(metric.WithReader(reader))}
	lasting := onHost.start(t, hardware{}, config)
	labelSets := map[string]bool{}
	for i := range 100 {
		f := onHost.start(t, hardware{}, config)
		b := f.alloc(f.stream(fmt.Sprint("stream ", i)), 1, tarn.Label(fmt.Sprint("label ", i)))
		for _, point := range collect(f, reader)["tarn.memory.live"].DataPoints {
			labelSets[fmt.Sprint(point.Attributes.ToSlice())] = true
		}
		f.release(b)
		f.ok(f.svc.Close())
	}
	lasting.equal("label sets", int64(len(labelSets)), 2)
	lasting.equal("series still reported", int64(len(collect(lasting, reader)["tarn.memory.live"].DataPoints)), 1)
}
