package actors_test

import (
	"bytes"
	"errors"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
)

// answeredAtOnce reports whether the reply to a message had come by the time that it was sent.
func (l *launcher) answeredAtOnce(message actors.Request) (reply *actors.Reply, atOnce bool) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // The stream's own goroutine then has no chance to be quick.
	l.stream.BeginDryRun()()                        // This waits until the mailbox is idle.
	future := l.root.RequestFuture(l.stream.PID(), message, -1)
	_, waiting := l.svc.ActorSystem().ProcessRegistry.Get(future.PID())
	answer, err := future.Result()
	l.ok(err)
	reply, _ = answer.(*actors.Reply)
	return reply, !waiting
}

func TestAnIdleStreamAnswersAWarmBatchOnItsSendersGoroutine(t *testing.T) {
	l := newLauncher(t)
	in, out := actors.BufferFrom(0), actors.BufferFrom(1)
	request := batch(actors.Upload{Data: []byte{1, 2}}, actors.Alloc{Size: 2}, l.plus(out, in, 3), actors.Release{Buffer: in})
	l.own(&l.ask(request).Replies[1])
	reply, atOnce := l.answeredAtOnce(request)
	l.ok(reply.Err)
	l.gives(l.ask(actors.Read{Buffer: l.own(&reply.Replies[1])}), 4, 5)
	if !atOnce {
		t.Error("the reply came later")
	}
}

func TestSendingNeverWaitsForAFullQueue(t *testing.T) {
	l := newLauncher(t)
	b := l.upload(0)
	l.ok(l.stream.PrepareCapture())
	l.ok(l.stream.BeginCapture())
	for range 3 {
		l.ok(l.ask(l.plus(b, b, 1)).Err)
	}
	graph, err := l.stream.EndCapture()
	l.ok(err)
	defer func() { l.ok(graph.Release()) }()
	const repeats = 3000 // Any of these is more than the queue holds.
	for _, c := range []struct {
		request actors.Request
		adds    int
	}{{l.plus(b, b, 1), 1}, {actors.Replay{Graph: graph}, 3}, {actors.Upload{Data: []byte{9}}, 0}} {
		l.ok(l.stream.Write(b, []byte{0}))
		l.faults.Hold()
		l.send(batch(slices.Repeat([]actors.Request{c.request}, repeats)...))
		l.faults.Release()
		for _, r := range l.next().Replies {
			l.ok(r.Err)
			if c.adds == 0 {
				l.gives(l.ask(actors.Read{Buffer: r.Buffer}), 9)
				l.ok(r.Buffer.Release())
			}
		}
		l.gives(l.ask(actors.Read{Buffer: b}), byte(repeats*c.adds))
		l.buffers(1)
	}
}

func TestSendingNeverWaitsForAnObserver(t *testing.T) {
	l := newLauncher(t)
	l.upload(0)
	sent := make(chan struct{})
	stop, err := l.svc.Observe(func(e tarn.Event) {
		if e.Label == "watched" {
			<-sent
		}
	})
	l.ok(err)
	defer stop()
	l.send(actors.Alloc{Size: 1, Label: "watched"})
	close(sent)
	l.own(l.next())
}

// Each batch is begun by its sender if it can be, and stops at an allocation that needs a page.
func TestNothingComesBetweenTheRequestsOfABatch(t *testing.T) {
	l := newLauncher(t)
	b := l.upload(0)
	var senders sync.WaitGroup
	for sender := range byte(4) {
		senders.Go(func() {
			for range 300 {
				if sender == 0 {
					if err := l.stream.Write(b, []byte{0}); err != nil {
						t.Error(err)
					}
					continue
				}
				request := batch(actors.Write{Buffer: b, Data: []byte{sender}}, actors.Alloc{Size: 1, Mode: tarn.Dedicated},
					actors.Release{Buffer: actors.BufferFrom(1)}, actors.Read{Buffer: b})
				answer, err := l.root.RequestFuture(l.stream.PID(), request, -1).Result()
				if reply, _ := answer.(*actors.Reply); err != nil || reply.Err != nil || !bytes.Equal(reply.Replies[3].Data, []byte{sender}) {
					t.Errorf("sender %d got %+v (%v)", sender, reply, err)
				}
			}
		})
	}
	senders.Wait()
}

func TestALauncherWithABoundedMailboxDoesNotWaitForItself(t *testing.T) {
	l := newLauncher(t)
	b := l.upload(0)
	const requests = 32
	pid := l.root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		switch m := ctx.Message().(type) {
		case *actor.Started:
			for range requests {
				ctx.Request(l.stream.PID(), l.plus(b, b, 1))
			}
		case *actors.Reply:
			l.replies <- m
		}
	}, actor.WithMailbox(actor.Bounded(8))))
	defer l.root.Stop(pid)
	for range requests {
		l.ok(l.next().Err)
	}
	l.gives(l.ask(actors.Read{Buffer: b}), requests)
}

func TestAMessageTakesOnePlaceInAPlanEvenIfItNeedsAPage(t *testing.T) {
	l := newLauncher(t)
	finish, err := l.svc.RecordPlan()
	l.ok(err)
	l.ok(l.own(l.ask(actors.Alloc{Size: 4096})).Release())
	plan, err := finish(t.Context())
	l.ok(errors.Join(err, l.svc.UsePlan(plan)))
	reply, _ := l.answeredAtOnce(actors.Alloc{Size: 64 << 20})
	l.own(reply)
	if report, err := l.svc.Report(); err != nil || report.Plan.Mismatched != 1 {
		t.Errorf("the plan's report is %+v (%v)", report.Plan, err)
	}
}

func TestTryAllocIsNotBusyBecauseAMessageWasHandedOver(t *testing.T) {
	l := newLauncher(t)
	b := l.own(l.ask(actors.Alloc{Size: 16}))
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	l.stream.BeginDryRun()()
	l.root.Send(l.stream.PID(), actors.Write{Buffer: b, Data: []byte{1}}) // The first write has to wait for staging.
	other, err := l.stream.TryAlloc(16)
	l.ok(errors.Join(err, other.Release()))
}
