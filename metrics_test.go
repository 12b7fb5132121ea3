package tarn_test

import (
	"fmt"
	"testing"

	"go.opentelemetry.io/otel/attribute"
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
			if sum, ok := m.Data.(metricdata.Sum[int64]); ok {
				sums[m.Name] = sum
			}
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
	const byTenant = 3
	f.equal("metrics", int64(len(sums)), int64(len(gauges)+len(counters)+byTenant))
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

func TestMetricsTellAccountsAndPrioritiesApart(t *testing.T) {
	reader := metric.NewManualReader()
	f := onHost.start(t, hardware{}, tarn.Config{
		MeterProvider: metric.NewMeterProvider(metric.WithReader(reader)), Budget: 8 * MiB, SpillBudget: 8 * MiB,
	})
	s := f.streamOf(f.account("acme", 4*MiB), tarn.PriorityHigh)
	held := f.alloc(s, 2*MiB)
	f.ok(s.Spill(f.alloc(s, MiB, tarn.Spillable())))
	f.is(errorOf(s.Alloc(2*MiB)), tarn.ErrOutOfMemory)
	f.is(errorOf(f.s.Alloc(7*MiB)), tarn.ErrOutOfMemory)
	waiting := f.waitFor(t.Context(), s, 3*MiB, 1)

	got := map[string]int64{}
	for name, sum := range collect(f, reader) {
		for _, point := range sum.DataPoints {
			labels, _ := point.Attributes.Filter(func(kv attribute.KeyValue) bool { return kv.Key != "tarn.device" && kv.Key != "tarn.service" })
			got[name+" "+labels.Encoded(attribute.DefaultEncoder())] = point.Value
		}
	}
	for name, want := range map[string]int64{
		"tarn.memory.limit ": 8 * MiB, "tarn.account.memory.limit tarn.account=acme": 4 * MiB,
		"tarn.account.memory.usage tarn.account=acme,tarn.memory.state=resident,tarn.priority=high": 2 * MiB,
		"tarn.account.memory.usage tarn.account=acme,tarn.memory.state=spilled,tarn.priority=high":  MiB,
		"tarn.allocation.waiting.count tarn.account=acme,tarn.priority=high":                        1,
		"tarn.allocation.waiting.size tarn.account=acme,tarn.priority=high":                         3 * MiB,
		"tarn.allocation.refusals error.type=account_limit,tarn.account=acme,tarn.priority=high":    1,
		"tarn.allocation.refusals error.type=out_of_memory,tarn.priority=normal":                    1,
	} {
		f.equal(name, got[name], want)
	}

	f.release(held)
	f.served(waiting)
	var data metricdata.ResourceMetrics
	f.ok(reader.Collect(t.Context(), &data))
	var waits uint64
	for _, m := range data.ScopeMetrics[0].Metrics {
		if histogram, ok := m.Data.(metricdata.Histogram[float64]); ok && m.Name == "tarn.allocation.wait.duration" {
			waits = histogram.DataPoints[0].Count
		}
	}
	f.equal("waits timed", int64(waits), 1)
}
