package tarn

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tarn/tarn/actors/streamactor"
	"github.com/tarn/tarn/internal/engine"
)

// tenantMetrics are those that are told apart by account and priority, and the limits that they are measured against.
type tenantMetrics struct {
	service                        []attribute.KeyValue
	budget, limit                  metric.Int64ObservableUpDownCounter
	usage, waiting, waitingForSize metric.Int64ObservableUpDownCounter
	refusals                       metric.Int64Counter
	waits                          metric.Float64Histogram
}

func newTenantMetrics(meter metric.Meter, service []attribute.KeyValue) (*tenantMetrics, error) {
	var errs []error
	level := func(name, unit, description string) metric.Int64ObservableUpDownCounter {
		instrument, err := meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return instrument
	}
	refusals, errRefusals := meter.Int64Counter("tarn.allocation.refusals",
		metric.WithUnit("{allocation}"), metric.WithDescription("Allocations refused for lack of memory"))
	waits, errWaits := meter.Float64Histogram("tarn.allocation.wait.duration",
		metric.WithUnit("s"), metric.WithDescription("Time that allocations waited for room"),
		metric.WithExplicitBucketBoundaries(0.0001, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 60))
	m := &tenantMetrics{
		service: service, refusals: refusals, waits: waits,
		budget:         level("tarn.memory.limit", "By", "The budget"),
		limit:          level("tarn.account.memory.limit", "By", "An account's limit"),
		usage:          level("tarn.account.memory.usage", "By", "Live bytes, on the device or spilled"),
		waiting:        level("tarn.allocation.waiting.count", "{allocation}", "Allocations that wait for room"),
		waitingForSize: level("tarn.allocation.waiting.size", "By", "Bytes that allocations wait for"),
	}
	return m, errors.Join(append(errs, errRefusals, errWaits)...)
}

func (m *tenantMetrics) observables() []metric.Observable {
	return []metric.Observable{m.budget, m.limit, m.usage, m.waiting, m.waitingForSize}
}

// tenant is what streams are told apart by. Its account is empty for those that have none.
type tenant struct {
	account  string
	priority Priority
}

func (m *tenantMetrics) labels(more ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributes(slices.Concat(m.service, more)...)
}

func (m *tenantMetrics) labelsOf(t tenant, more ...attribute.KeyValue) metric.MeasurementOption {
	if t.account != "" {
		more = append(more, attribute.String("tarn.account", t.account))
	}
	return m.labels(append(more, attribute.String("tarn.priority", t.priority.String()))...)
}

func (m *tenantMetrics) observe(observer metric.Observer, e *engine.Engine, report *Report) {
	if report.Budget > 0 {
		observer.ObserveInt64(m.budget, report.Budget, m.labels())
	}
	for _, a := range e.Accounts() {
		if a.Limit > 0 {
			observer.ObserveInt64(m.limit, a.Limit, m.labels(attribute.String("tarn.account", a.Name)))
		}
	}
	type figures struct{ live, spilled, waiting, waitingFor int64 }
	all := map[tenant]figures{}
	for _, s := range report.Streams {
		f := all[tenant{s.Account, s.Priority}]
		f.live, f.spilled = f.live+s.Usage.Live, f.spilled+s.Usage.Spilled
		all[tenant{s.Account, s.Priority}] = f
	}
	requests, _ := e.Waiters.Waiters()
	for _, w := range convertAll(requests, waiter) {
		f := all[tenant{w.Account, w.Priority}]
		f.waiting, f.waitingFor = f.waiting+1, f.waitingFor+w.Bytes
		all[tenant{w.Account, w.Priority}] = f
	}
	for t, f := range all {
		observer.ObserveInt64(m.usage, f.live-f.spilled, m.labelsOf(t, attribute.String("tarn.memory.state", "resident")))
		observer.ObserveInt64(m.usage, f.spilled, m.labelsOf(t, attribute.String("tarn.memory.state", "spilled")))
		observer.ObserveInt64(m.waiting, f.waiting, m.labelsOf(t))
		observer.ObserveInt64(m.waitingForSize, f.waitingFor, m.labelsOf(t))
	}
}

// monitor is a [streamactor.Monitor] that feeds the metrics, if the service has any.
type monitor struct{ metrics atomic.Pointer[tenantMetrics] }

func tenantOf(s *streamactor.Actor) tenant {
	if account := s.Account(); account != nil {
		return tenant{account.Name, Priority(s.Priority())}
	}
	return tenant{priority: Priority(s.Priority())}
}

// errorType names the kind of an allocation's error, from a small set.
func errorType(err error) attribute.KeyValue {
	kind := "_OTHER"
	switch {
	case errors.As(err, new(*AccountFullError)):
		kind = "account_limit"
	case errors.Is(err, ErrOutOfMemory):
		kind = "out_of_memory"
	case errors.Is(err, context.Canceled):
		kind = "canceled"
	case errors.Is(err, context.DeadlineExceeded):
		kind = "timeout"
	case errors.Is(err, ErrClosed):
		kind = "closed"
	}
	return attribute.String("error.type", kind)
}

func (m *monitor) Refused(s *streamactor.Actor, err error) {
	if metrics := m.metrics.Load(); metrics != nil {
		metrics.refusals.Add(context.Background(), 1, metrics.labelsOf(tenantOf(s), errorType(err)))
	}
}

func (m *monitor) Waited(s *streamactor.Actor, took time.Duration, err error) {
	switch metrics := m.metrics.Load(); {
	case metrics == nil:
	case err == nil:
		metrics.waits.Record(context.Background(), took.Seconds(), metrics.labelsOf(tenantOf(s)))
	default:
		metrics.waits.Record(context.Background(), took.Seconds(), metrics.labelsOf(tenantOf(s), errorType(err)))
	}
}
