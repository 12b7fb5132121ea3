package actors_test

import (
	"testing"
	"time"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
)

// endings are the ways to end a stream. Each starts to, and returns a function that waits until it has ended.
var endings = map[string]func(*launcher) (wait func() error){
	"Close":  func(l *launcher) func() error { return l.stream.Close },
	"Stop":   func(l *launcher) func() error { return l.root.StopFuture(l.stream.PID()).Wait },
	"Poison": func(l *launcher) func() error { return l.root.PoisonFuture(l.stream.PID()).Wait },
}

func TestEndingAStreamHandlesWhatWasSentAndKeepsItsBuffers(t *testing.T) {
	for name, end := range endings {
		t.Run(name, func(t *testing.T) {
			l := newLauncher(t)
			b := l.upload(1)
			l.jam()
			l.send(l.plus(b, b, 1))
			l.send(actors.Read{Buffer: b})
			wait := end(l)
			l.faults.Release()
			l.ok(wait())
			l.ok(l.next().Err)
			l.gives(l.next(), 2)

			_, err := l.stream.Alloc(1)
			l.is(err, tarn.ErrClosed)
			l.is(l.stream.Close(), tarn.ErrClosed)
			l.stream, err = l.svc.NewStream("next")
			l.ok(err)
			l.gives(l.ask(actors.Read{Buffer: b}), 2)
		})
	}
}

func TestEndedStreamAnswersMessagesAndStillReleases(t *testing.T) {
	for name, end := range endings {
		t.Run(name, func(t *testing.T) {
			l := newLauncher(t)
			b := l.upload(1)
			l.ok(end(l)())
			ask := func(request actors.Request) error {
				answer, err := l.root.RequestFuture(l.stream.PID(), request, time.Minute).Result()
				l.ok(err)
				return answer.(*actors.Reply).Err
			}
			for _, request := range []actors.Request{
				actors.Alloc{Size: 1}, l.plus(b, b, 1), actors.Read{Buffer: b}, actors.Batch{Requests: []actors.Request{actors.Flush{}}},
			} {
				l.is(ask(request), tarn.ErrClosed)
			}
			l.ok(ask(actors.Release{Buffer: b}))
			l.buffers(0)
		})
	}
}
