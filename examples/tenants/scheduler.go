package main

import (
	"errors"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn"
)

const sessionsEach = 3

// tenant may run so many steps at once, beside all its caches. The limits add up to more than the budget.
type tenant struct {
	name     string
	priority tarn.Priority
	atOnce   int64
	// crashAt is the step at which its first launcher panics, or 0.
	crashAt int
}

var tenants = []tenant{{"chat", tarn.PriorityHigh, 3, 0}, {"search", tarn.PriorityNormal, 2, 0}, {"batch", tarn.PriorityLow, 1, 4}}

// scheduler is the actor that starts a launcher for each session, and stops when they all have.
type scheduler struct {
	svc   *tarn.Service
	model *model
	done  chan<- struct{}

	accounts []*tarn.Account
	sessions []*session
	running  int
	err      error
}

// stopOnPanic is the scheduler's supervision: a launcher that has lost its state has nothing to restart from.
var stopOnPanic = actor.NewOneForOneStrategy(0, 0, func(any) actor.Directive { return actor.StopDirective })

func (s *scheduler) Receive(ctx actor.Context) {
	switch ctx.Message().(type) {
	case *actor.Started:
		for _, t := range tenants {
			s.err = errors.Join(s.err, s.start(ctx, t))
		}
	case *actor.Terminated:
		s.running--
	case *actor.Stopped:
		for _, account := range s.accounts {
			s.err = errors.Join(s.err, account.Close())
		}
		close(s.done)
		return
	default:
		return
	}
	if s.running == 0 {
		ctx.Stop(ctx.Self())
	}
}

func (s *scheduler) start(ctx actor.Context, t tenant) error {
	account, err := s.svc.NewAccount(tarn.AccountConfig{Name: t.name, Limit: t.atOnce*workspaceSize + sessionsEach*cacheSize})
	if err != nil {
		return err
	}
	s.accounts = append(s.accounts, account)
	var streams [sessionsEach]*tarn.Stream
	for i := range streams {
		streams[i], err = s.svc.OpenStream(tarn.StreamConfig{Name: t.name, Priority: t.priority, Account: account})
		if err != nil {
			return err
		}
	}
	for i, stream := range streams {
		l := &launcher{session: &session{id: len(s.sessions), tenant: t.name, cancelAt: 1 + i}, model: s.model, stream: stream.PID()}
		if i == 0 {
			l.crashAt = t.crashAt
		}
		s.sessions = append(s.sessions, l.session)
		pid := ctx.Spawn(actor.PropsFromProducer(func() actor.Actor { return l }))
		s.running++
		// The launcher that will crash stands for its tenant's process: when it goes, so does all that the tenant has.
		if l.crashAt > 0 {
			err = account.CloseWith(pid)
		}
	}
	return err
}
