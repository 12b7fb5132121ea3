package tarn

import (
	"context"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/waiting"
)

// AllocWait is [Stream.Alloc], but waits until the budget and the stream's account have room, or ctx ends. The stream
// goes on with its other calls and messages meanwhile. A request that can never fit fails at once.
//
// Waiters are served by priority and then in order of arrival, so small requests cannot starve a large one. One that
// waits for its own account's limit holds up only that account's. Alloc does not queue, so work that has been admitted
// can finish. Wait for all that a request needs before holding any of it: waiters that hold memory can wait for each
// other for ever.
func (s *Stream) AllocWait(ctx context.Context, size int64, options ...AllocOption) (Buffer, error) {
	label, flags := s.merge(options)
	return buffer(s.actor.AllocWait(ctx, core.Request{Size: size, Label: label, Site: s.sites.Here(), AllocFlags: flags}))
}

// Waiter is a call of [Stream.AllocWait] that has no room yet.
type Waiter struct {
	// Account is empty if the stream has none.
	Stream, Account string
	Priority        Priority
	Bytes           int64
	// AtLimit is set if it is known to wait for its account's limit, so that only that account's releases can help.
	AtLimit bool
}

func waiter(r waiting.Request) Waiter {
	w := Waiter{Stream: r.Stream, Priority: Priority(r.Priority), Bytes: r.Bytes, AtLimit: r.AtLimit}
	if r.Account != nil {
		w.Account = r.Account.Name
	}
	return w
}

// WatchWaiters tells a scheduler what is waiting for memory, so that it can evict. The channel delivers the waiters in
// the order in which they will be served: at once, and again whenever that list has changed or a release has not been enough.
// A slow receiver gets only
// the latest list, and holds nothing up. The channel is closed when ctx ends or the service stops.
func (s *Service) WatchWaiters(ctx context.Context) <-chan []Waiter {
	if ctx == nil {
		ctx = context.Background()
	}
	lists, shared := make(chan []Waiter), s.engine.Shared
	shared.Go(func() {
		defer close(lists)
		for ctx.Err() == nil && shared.Err() == nil {
			requests, changed := s.engine.Waiters.Waiters()
			for out, list := lists, convertAll(requests, waiter); changed != nil; {
				select {
				case out <- list:
					out = nil
				case <-changed:
					changed = nil
				case <-ctx.Done():
					return
				case <-shared.Stopped():
					return
				}
			}
		}
	})
	return lists
}
