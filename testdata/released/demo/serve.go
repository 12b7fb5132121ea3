package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
	"github.com/tarn/tarn/device"
)

// outcome is what serving a workload gave, still unchecked.
type outcome struct {
	device                 string
	streams                int
	results                []result
	elapsed                time.Duration
	launches               int64
	peakLive, peakReserved int64
}

// serve runs the workload in a service of its own. If page is not nil, it gets the memory's history.
func serve(backend device.Storage, w *workload, o options, page *os.File) (out outcome, err error) {
	service, err := tarn.Open(tarn.Config{Backend: backend})
	if err != nil {
		return out, err
	}
	defer func() {
		if leak := service.Close(); err == nil {
			err = leak
		}
	}()
	out.device, out.streams = service.Device().Name, o.streams

	if page != nil {
		var writePage func() error
		if writePage, err = service.RecordView(page); err != nil {
			return out, err
		}
		defer func() { err = errors.Join(err, writePage()) }()
	}
	var live, peakLive int64
	stopObserving, err := service.Observe(func(e tarn.Event) {
		switch e.Kind {
		case tarn.BufferAllocated:
			live += e.Size
			peakLive = max(peakLive, live)
		case tarn.BufferReleased:
			live -= e.Size
		}
	})
	if err != nil {
		return out, err
	}

	m, err := loadModel(service, &w.layers)
	if err != nil {
		return out, err
	}
	launchers := make([]*launcher, o.streams)
	for i := range launchers {
		if launchers[i], err = newLauncher(service, fmt.Sprint("launcher ", i+1), m, o.capture); err != nil {
			return out, err
		}
	}
	if err := out.schedule(service, launchers, w.requests); err != nil {
		return out, err
	}
	stopObserving()
	out.peakLive = peakLive

	for _, l := range launchers {
		if l.captured != nil {
			err = errors.Join(err, l.captured.release())
		}
	}
	return out, errors.Join(err, m.release())
}

func newLauncher(service *tarn.Service, name string, m *model, withGraph bool) (*launcher, error) {
	stream, err := service.NewStream(name)
	if err != nil {
		return nil, err
	}
	l := &launcher{stream: stream.PID(), model: m, waiting: map[actors.Request]func(*actors.Reply){}}
	if withGraph {
		l.captured, err = capture(stream, m)
	}
	return l, err
}

// schedule is the timed part. It spawns the scheduler beside tarn's own actors, and waits for all the results.
func (out *outcome) schedule(service *tarn.Service, launchers []*launcher, requests []request) error {
	before, err := service.Report()
	if err != nil {
		return err
	}
	done := make(chan []result, 1)
	root, start := service.ActorSystem().Root, time.Now()
	pid := root.Spawn(actor.PropsFromProducer(func() actor.Actor {
		return &scheduler{launchers: launchers, requests: requests, done: done}
	}))
	out.results = <-done
	out.elapsed = time.Since(start)
	if err := root.StopFuture(pid).Wait(); err != nil {
		return err
	}
	after, err := service.Report()
	out.launches, out.peakReserved = after.Totals.Launches-before.Totals.Launches, after.Totals.PeakReserved
	return err
}
