package tarn_test

import (
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/tarn/tarn"
)

// eventLog has what an observer has heard. It finds buffers by their labels, since handles have no numbers.
type eventLog struct {
	mu     sync.Mutex
	events []tarn.Event
	labels map[uint64]string
}

func (f *fixture) observe() *eventLog {
	f.t.Helper()
	l := &eventLog{labels: map[uint64]string{}}
	stop, err := f.svc.Observe(func(e tarn.Event) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if e.Kind == tarn.BufferAllocated {
			l.labels[e.Buffer] = e.Label
		}
		e.Label = l.labels[e.Buffer]
		l.events = append(l.events, e)
	})
	f.ok(err)
	f.t.Cleanup(stop)
	return l
}

// take returns the events of some kinds since it was last called, each with its buffer's label.
func (l *eventLog) take(kinds ...tarn.EventKind) []tarn.Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	events := l.events
	l.events = nil
	return slices.DeleteFunc(events, func(e tarn.Event) bool { return !slices.Contains(kinds, e.Kind) })
}

// takeLabels is take for a test that cares only which buffers the events were about.
func (l *eventLog) takeLabels(kinds ...tarn.EventKind) (labels []string) {
	for _, e := range l.take(kinds...) {
		labels = append(labels, e.Label)
	}
	return labels
}

// seededBytes differ at every offset, so that bytes which end up in the wrong place show.
func seededBytes(seed uint64, size int64) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(data) // it never fails
	return data
}
