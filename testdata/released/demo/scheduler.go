package main

import "github.com/asynkron/protoactor-go/actor"

// assignment gives a request to a launcher. If it crosses streams, peer finishes it.
type assignment struct {
	request *request
	peer    *actor.PID
}

// result answers a request.
type result struct {
	id            int
	probabilities []float32
	err           error
}

// scheduler is an actor that keeps each launcher busy with one request at a time.
type scheduler struct {
	launchers []*launcher
	requests  []request
	// done gets the results, in the order of the requests.
	done chan<- []result

	pids           []*actor.PID
	results        []result
	launcherOf     map[int]int // for the requests under way
	next, answered int
}

func (s *scheduler) Receive(ctx actor.Context) {
	switch message := ctx.Message().(type) {
	case *actor.Started:
		s.results, s.launcherOf = make([]result, len(s.requests)), map[int]int{}
		for _, l := range s.launchers {
			s.pids = append(s.pids, ctx.Spawn(actor.PropsFromProducer(func() actor.Actor { return l })))
		}
		for idle := range s.pids {
			s.assign(ctx, idle)
		}
	case result:
		s.results[message.id] = message
		s.assign(ctx, s.launcherOf[message.id])
		delete(s.launcherOf, message.id)
		if s.answered++; s.answered == len(s.requests) {
			s.done <- s.results
		}
	}
}

func (s *scheduler) assign(ctx actor.Context, idle int) {
	if s.next < len(s.requests) {
		s.launcherOf[s.next] = idle
		ctx.Send(s.pids[idle], assignment{&s.requests[s.next], s.pids[(idle+1)%len(s.pids)]})
		s.next++
	}
}
