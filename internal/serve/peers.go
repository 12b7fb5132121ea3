package serve

import (
	"context"
	"sync"
	"time"
)

const (
	// answerTime is how long a client has to give back its empty pages. Without a limit, two clients that were each waiting for
	// memory could wait for each other.
	answerTime = time.Second
	// A client that was refused may be waiting, and the server does not hear of the releases that empty another's page. So it
	// asks again at this interval, until some memory has been freed.
	askAgainAfter = 50 * time.Millisecond
	// After so many intervals the client is told to try again all the same. One that is no longer waiting does not, and the
	// asking ends.
	maxAsksAgain = 20
)

// peers are the clients that keep pages. They are asked for the empty ones, and told when memory has been freed.
type peers struct {
	// mu guards these, and the keepers' fields other than their channels.
	mu      sync.Mutex
	keepers map[*keeper]bool
	// frees counts the times that any client has freed memory.
	frees uint64
	// asksAgain is set while a timer is running that will.
	asksAgain bool
}

type keeper struct {
	// wanted and freed each hold at most one notice that is still to be sent.
	wanted, freed chan struct{}
	// asked is nil unless the client has been asked and has not answered.
	asked *question
	// refused is set if it has had a Create refused since it was last told of freed memory, and asksLeft then counts down.
	refused  bool
	asksLeft int
}

type question struct {
	answered chan struct{}
	deadline time.Time
}

func notify(notices chan<- struct{}) {
	select {
	case notices <- struct{}{}:
	default:
	}
}

func (p *peers) join() *keeper {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.keepers == nil {
		p.keepers = map[*keeper]bool{}
	}
	k := &keeper{wanted: make(chan struct{}, 1), freed: make(chan struct{}, 1)}
	p.keepers[k] = true
	return k
}

// leave follows the closing of a client's account. In this and the rest, k is nil for a client that keeps no pages.
func (p *peers) leave(k *keeper) {
	p.mu.Lock()
	delete(p.keepers, k)
	p.mu.Unlock()
	p.memoryFreed(k)
	p.answered(k)
}

func (p *peers) memoryFreed(by *keeper) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.frees++
	for k := range p.keepers {
		if k != by && k.refused {
			k.refused = false
			notify(k.freed)
		}
	}
}

func (p *peers) freesSoFar() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.frees
}

func (p *peers) answered(k *keeper) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if k != nil && k.asked != nil {
		close(k.asked.answered)
		k.asked = nil
	}
}

func (k *keeper) ask() *question {
	if k.asked == nil {
		k.asked = &question{make(chan struct{}), time.Now().Add(answerTime)}
		notify(k.wanted)
	}
	return k.asked
}

// askOthers returns once each other client has given back its empty pages or is overdue. One that never answers thus costs
// the others a single wait.
func (p *peers) askOthers(ctx context.Context, short *keeper) {
	var questions []*question
	p.mu.Lock()
	for k := range p.keepers {
		if k != short {
			questions = append(questions, k.ask())
		}
	}
	p.mu.Unlock()
	for _, q := range questions {
		select {
		case <-q.answered:
		case <-time.After(time.Until(q.deadline)):
		case <-ctx.Done():
		}
	}
}

// refuse notes a refusal that was decided when there had been so many frees.
func (p *peers) refuse(k *keeper, frees uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case k == nil:
	case p.frees != frees:
		notify(k.freed)
	default:
		k.refused, k.asksLeft = true, maxAsksAgain
		if !p.asksAgain {
			p.asksAgain = true
			time.AfterFunc(askAgainAfter, p.askAgain)
		}
	}
}

func (p *peers) askAgain() {
	p.mu.Lock()
	defer p.mu.Unlock()
	refused := 0
	for k := range p.keepers {
		switch {
		case k.refused && k.asksLeft == 0:
			k.refused = false
			notify(k.freed)
		case k.refused:
			k.asksLeft--
			refused++
		}
	}
	p.asksAgain = refused > 0
	if !p.asksAgain {
		return
	}
	for k := range p.keepers {
		if !k.refused || refused > 1 {
			k.ask()
		}
	}
	time.AfterFunc(askAgainAfter, p.askAgain)
}
