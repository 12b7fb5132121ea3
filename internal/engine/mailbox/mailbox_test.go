package mailbox_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/rs/zerolog"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/mailbox"
	"github.com/tarn/tarn/internal/lockrank"
)

// recorder is an actor that lists the numbers that it is sent, and runs the functions.
type recorder struct {
	box     mailbox.Mailbox
	shared  *core.Shared
	send    func(message any)
	handled []int
	refused chan any
}

func (r *recorder) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case int:
		r.handled = append(r.handled, m)
	case func():
		m()
	}
}

func (r *recorder) Accept(message any) any { return message }
func (r *recorder) Refuse(message any)     { r.refused <- message }
func (r *recorder) Delivered()             {}
func (r *recorder) StopPosted()            {}

// withRecorder runs a test in a bubble, where a wait that nothing can end fails at once.
func withRecorder(t *testing.T, test func(*testing.T, *recorder)) {
	system := actor.NewActorSystem()
	defer system.Shutdown()
	synctest.Test(t, func(t *testing.T) {
		r := &recorder{shared: core.NewShared(device.Limits{}, zerolog.Nop()), refused: make(chan any, 1)}
		pid := r.box.Spawn(system, r.shared, lockrank.StreamTurn, "recorder", r)
		r.send = func(message any) { system.Root.Send(pid, message) }
		defer r.box.Stop()
		test(t, r)
	})
}

func (r *recorder) call(c core.Cancel, message any) bool {
	if !r.box.Take(c) {
		return false
	}
	defer r.box.Leave()
	return r.box.Invoke(message)
}

func TestACallFollowsTheMessagesThatItsCallerPosted(t *testing.T) {
	withRecorder(t, func(t *testing.T, r *recorder) {
		const senders, each = 4, 300
		var group sync.WaitGroup
		for sender := range senders {
			group.Go(func() {
				for i := range each {
					if number := sender*each + i; i%3 == 2 {
						r.call(core.Cancel{}, number)
					} else {
						r.send(number)
					}
				}
			})
		}
		group.Wait()
		slices.SortStableFunc(r.handled, func(a, b int) int { return a/each - b/each })
		if len(r.handled) != senders*each || !slices.IsSorted(r.handled) {
			t.Errorf("by sender, the order was %v", r.handled)
		}
	})
}

func TestAParkedHandlerAdmitsVisitorsAndKeepsItsPlace(t *testing.T) {
	withRecorder(t, func(t *testing.T, r *recorder) {
		resume := make(chan struct{})
		go r.call(core.Cancel{}, func() {
			r.box.Park(func() { <-resume })
			r.handled = append(r.handled, 2)
		})
		synctest.Wait()
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		if r.call(core.Cancel{Call: ended}, -1) || r.call(core.Cancel{Stream: ended}, -1) {
			t.Error("a call was handled while a handler was parked")
		}
		r.send(3)
		go r.call(core.Cancel{}, 4)
		synctest.Wait()
		r.box.Interpose()
		if !r.box.Parked() || !r.box.Behind() || r.box.UserMessageCount() != 1 {
			t.Error("a visitor does not see the parked handler and the message behind it")
		}
		r.handled = append(r.handled, 1)
		r.box.Leave()
		close(resume)
		synctest.Wait()
		if !slices.Equal(r.handled, []int{1, 2, 3, 4}) {
			t.Errorf("the order was %v", r.handled)
		}
	})
}

func TestAPanicFailsTheServiceAndRefusesItsMessage(t *testing.T) {
	withRecorder(t, func(t *testing.T, r *recorder) {
		r.send(func() { r.box.Park(func() { panic("planted") }) })
		<-r.refused
		if err := r.shared.Err(); !errors.Is(err, core.ErrInternal) {
			t.Errorf("the service has the error %v", err)
		}
		if !r.call(core.Cancel{}, 1) {
			t.Error("the turn was not given back")
		}
	})
}

func TestStopHandlesEarlierMessagesAndRefusesLaterOnes(t *testing.T) {
	withRecorder(t, func(t *testing.T, r *recorder) {
		r.send(1)
		r.box.Stop()
		r.send(2)
		if refused := <-r.refused; refused != 2 || r.call(core.Cancel{}, 3) || !slices.Equal(r.handled, []int{1}) {
			t.Errorf("the actor handled %v and refused %v", r.handled, refused)
		}
	})
}

func TestAMessageThatIsHandedOverGoesBeforeAllThatCameWhileItWasBegun(t *testing.T) {
	withRecorder(t, func(t *testing.T, r *recorder) {
		synctest.Wait()
		if !r.box.TakeIfIdle() {
			t.Fatal("the mailbox is not idle")
		}
		r.send(2)
		r.box.HandOver(1)
		r.call(core.Cancel{}, 3)
		if !slices.Equal(r.handled, []int{1, 2, 3}) {
			t.Errorf("the order was %v", r.handled)
		}
	})
}

type middleware struct{}

func (middleware) MailboxStarted()     {}
func (middleware) MessagePosted(any)   {}
func (middleware) MessageReceived(any) {}
func (middleware) MailboxEmpty()       {}

func TestOnlyAFutureAndADefaultActorNeverBlock(t *testing.T) {
	system := actor.NewActorSystem()
	defer system.Shutdown()
	spawn := func(options ...actor.PropsOption) *actor.PID {
		pid := system.Root.Spawn(actor.PropsFromFunc(func(actor.Context) {}, options...))
		t.Cleanup(func() { system.Root.Stop(pid) })
		return pid
	}
	for name, c := range map[string]struct {
		pid  *actor.PID
		want bool
	}{
		"default":      {spawn(), true},
		"future":       {actor.NewFuture(system, -1).PID(), true},
		"bounded":      {spawn(actor.WithMailbox(actor.Bounded(8))), false},
		"middleware":   {spawn(actor.WithMailbox(actor.Unbounded(middleware{}))), false},
		"synchronized": {spawn(actor.WithDispatcher(actor.NewSynchronizedDispatcher(1))), false},
		"gone":         {system.NewLocalPID("nobody"), false},
		"remote":       {actor.NewPID("elsewhere:1", "launcher"), false},
	} {
		if got := mailbox.NeverBlocks(system, c.pid); got != c.want {
			t.Errorf("%s gave %t", name, got)
		}
	}
}
