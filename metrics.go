package tarn

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tarn/tarn/internal/core"
)

// instruments are read from a report when the provider collects, so they cost the hot path nothing.
var instruments = []struct {
	name, unit, description string
	counter                 bool
	value                   func(*Report) int64
}{
	{"tarn.memory.live", "By", "Bytes of live buffers", false, func(r *Report) int64 { return r.Usage.Live }},
	{"tarn.memory.reserved", "By", "Bytes of main memory's pages", false, func(r *Report) int64 { return r.Usage.Reserved }},
	{"tarn.memory.pinned", "By", "Bytes held in place", false, func(r *Report) int64 { return r.Usage.Pinned }},
	{"tarn.memory.spilled", "By", "Bytes of live buffers in host memory", false, func(r *Report) int64 { return r.Usage.Spilled }},
	{"tarn.memory.staging", "By", "Bytes of staging and uniform memory", false,
		func(r *Report) int64 { return r.Staging.Reserved + r.Uniform.Reserved }},
	{"tarn.buffers", "{buffer}", "Live buffers", false, func(r *Report) int64 { return r.Usage.Buffers }},
	{"tarn.pages.created", "{page}", "Device buffers created", true, func(r *Report) int64 { return r.Totals.PagesCreated }},
	{"tarn.moves", "{buffer}", "Buffers moved", true, func(r *Report) int64 { return r.Totals.Moves }},
	{"tarn.moves.size", "By", "Bytes moved", true, func(r *Report) int64 { return r.Totals.BytesMoved }},
	{"tarn.spills.size", "By", "Bytes copied to host memory", true, func(r *Report) int64 { return r.Totals.BytesSpilled }},
	{"tarn.launches", "{launch}", "Kernels launched", true, func(r *Report) int64 { return r.Totals.Launches }},
	{"tarn.failures", "{operation}", "Operations that failed", true, func(r *Report) int64 { return r.Totals.Failed }},
	{"tarn.skips", "{operation}", "Operations skipped for a taint", true, func(r *Report) int64 { return r.Totals.Skipped }},
	{"tarn.queue.commands", "{command}", "Commands that the device has yet to finish", false,
		func(r *Report) int64 { return int64(r.Unfinished) }},
	{"tarn.queue.messages", "{message}", "Messages that wait for a stream", false, func(r *Report) (queued int64) {
		for _, stream := range r.Streams {
			queued += int64(stream.Queued)
		}
		return queued
	}},
}

// metered counts the open services with metrics. Each is labelled with the lowest number that is free, so that two
// on one device stay apart and the label sets stay bounded.
var metered [64]atomic.Bool

func (s *Service) startMetrics(provider metric.MeterProvider) (stop func() error, err error) {
	meter := provider.Meter("github.com/tarn/tarn")
	observables := make([]metric.Int64Observable, len(instruments))
	all := make([]metric.Observable, len(instruments))
	for i, in := range instruments {
		unit, description := metric.WithUnit(in.unit), metric.WithDescription(in.description)
		if in.counter {
			observables[i], err = meter.Int64ObservableCounter(in.name, unit, description)
		} else {
			observables[i], err = meter.Int64ObservableUpDownCounter(in.name, unit, description)
		}
		if err != nil {
			return nil, fmt.Errorf("tarn: metric %s: %w", in.name, err)
		}
		all[i] = observables[i]
	}
	slot := 0
	for slot < len(metered) && metered[slot].Swap(true) {
		slot++
	}
	free := func() {
		if slot < len(metered) {
			metered[slot].Store(false)
		}
	}
	service := []attribute.KeyValue{attribute.String("tarn.device", s.info.Name), attribute.Int("tarn.service", slot)}
	labels := metric.WithAttributes(service...)
	tenants, err := newTenantMetrics(meter, service)
	if err != nil {
		free()
		return nil, fmt.Errorf("tarn: metrics: %w", err)
	}
	s.monitor.metrics.Store(tenants)
	registration, err := meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		report, err := s.report(core.Summary)
		if errors.Is(err, ErrClosed) {
			return nil
		}
		for i := 0; err == nil && i < len(instruments); i++ {
			observer.ObserveInt64(observables[i], instruments[i].value(&report), labels)
		}
		if err == nil {
			tenants.observe(observer, s.engine, &report)
		}
		return err
	}, append(all, tenants.observables()...)...)
	if err != nil {
		free()
		return nil, fmt.Errorf("tarn: metrics: %w", err)
	}
	return func() error {
		defer free()
		return registration.Unregister()
	}, nil
}
