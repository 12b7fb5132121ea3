package engine

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/tarn/tarn/actors/streamactor"
	"github.com/tarn/tarn/dynamic"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/broker"
	"github.com/tarn/tarn/internal/engine/timeline"
	"github.com/tarn/tarn/internal/lockrank"
)

const maxStreams = 1 << 16

// roster is the streams that are open or have memory.
type roster struct {
	// list is replaced or appended to under mu, and never changed, so reading it needs no lock.
	list atomic.Pointer[[]*streamactor.Actor]

	mu           lockrank.Mutex // guards the rest
	layout       dynamic.Layout // of new streams
	created      int
	accounts     map[*Account]struct{} // those that are open
	accountsMade int
	pruned       int // the list's length after the last prune
}

func (r *roster) streams() []*streamactor.Actor { return *r.list.Load() }

func (r *roster) eachStream(yield func(broker.Stream) bool) {
	for _, s := range r.streams() {
		if !yield(s) {
			return
		}
	}
}

// prune takes closed, empty streams off the list.
func (r *roster) prune() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pruneLocked()
}

func (r *roster) pruneLocked() {
	kept := slices.DeleteFunc(slices.Clone(r.streams()), (*streamactor.Actor).Dispose)
	r.list.Store(&kept)
	r.pruned = len(kept)
}

// OpenStream starts a stream.
func (e *Engine) OpenStream(name string, priority timeline.Priority, account *core.Account) (*streamactor.Actor, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch err := e.Shared.Err(); {
	case err != nil:
		return nil, err
	case len(name) > core.MaxName:
		return nil, core.Errorf(core.ErrLimit, "a stream's name has %d bytes, and may have %d", len(name), core.MaxName)
	case account != nil && account.Closed.Load():
		return nil, core.Errorf(core.ErrClosed, "account %q has been closed", account.Name)
	case e.Open.Load() >= maxStreams:
		return nil, core.Errorf(core.ErrLimit, "a service can have %d streams open", maxStreams)
	}
	if len(e.streams()) > 2*e.pruned+16 {
		e.pruneLocked()
	}
	e.created++
	s, err := streamactor.Start(&e.Peers, streamactor.Config{
		Name: cmp.Or(name, "stream "+strconv.Itoa(e.created)), Priority: priority, Account: account, Layout: e.layout,
	})
	if err == nil {
		e.list.Store(new(append(e.streams(), s)))
	}
	return s, err
}

// SetLayout installs a layout on every stream that accepts it, and on those made later.
func (e *Engine) SetLayout(layout dynamic.Layout) error {
	if err := e.Shared.Err(); err != nil {
		return err
	}
	if _, err := dynamic.New(layout, &e.Env); err != nil {
		return err
	}
	e.mu.Lock()
	e.layout = dynamic.Layout{Preset: layout.Preset, Pools: slices.Clone(layout.Pools)}
	e.mu.Unlock()
	var refusals []error
	for _, s := range e.streams() {
		if err := s.SetLayout(layout); !errors.Is(err, core.ErrClosed) {
			refusals = append(refusals, err)
		}
	}
	return errors.Join(refusals...)
}
