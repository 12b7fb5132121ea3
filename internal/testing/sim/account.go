package sim

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn"
)

// account is a tenant. A nil one stands for the streams that have none.
type account struct {
	*tarn.Account
	limit int64
}

func (a *account) handle() *tarn.Account {
	if a == nil {
		return nil
	}
	return a.Account
}

// anyAccount picks the account of a new stream.
func (w *world) anyAccount() *account {
	const maxAccounts = 2
	if w.accountLimit == 0 || w.oneIn(5) {
		return nil
	}
	if n := len(w.accounts); n == maxAccounts || n > 0 && w.oneIn(2) {
		return pick(w.dice, w.accounts...)
	}
	a := &account{limit: pick(w.dice, 0, w.between(1, w.accountLimit), w.between(1, w.accountLimit), w.accountLimit)}
	var err error
	a.Account, err = w.service.NewAccount(tarn.AccountConfig{Name: fmt.Sprint("a", w.unique()), Limit: a.limit})
	w.must(err)
	w.tell("open account %s with a limit of %d", a.Name(), a.limit)
	w.accounts = append(w.accounts, a)
	return a
}

func (w *world) charged(a *account) (bytes int64) {
	for _, b := range w.allocations {
		if b.account == a {
			bytes += b.size
		}
	}
	return bytes
}

func (w *world) checkAccounts() {
	for _, a := range w.accounts {
		want := w.charged(a)
		if a.limit > 0 && want > a.limit {
			w.failf("account %s has %d live bytes, past its limit of %d", a.Name(), want, a.limit)
		}
		if w.scrutiny == eventsOnly {
			continue
		}
		usage, err := a.Usage()
		w.must(err)
		if usage.Live != want {
			w.failf("account %s is charged %d bytes, want %d", a.Name(), usage.Live, want)
		}
	}
}

// atLimit reports whether err is an account's refusal of a buffer, and checks that it had reason to. The buffer was to
// replace old, unless that is nil.
func (w *world) atLimit(s stream, size int64, old *allocation, err error) bool {
	full, is := errors.AsType[*tarn.AccountFullError](err)
	if !is {
		return false
	}
	a, cost := w.accountOf[s.Name()], size
	// A pin, a graph or a capture keeps the old buffer beside the new one.
	if old != nil && old.account == a && old.holds == 1 {
		cost -= old.size
	}
	live := w.charged(a)
	if a == nil || a.limit == 0 || live+cost <= a.limit {
		w.failf("%d more bytes beside %d are within the limit, and were refused: %v", cost, live, err)
	}
	if want := (tarn.AccountFullError{Account: a.Name(), Stream: s.Name(), Requested: size, Limit: a.limit, Live: live}); *full != want {
		w.failf("the refusal is %+v, want %+v", *full, want)
	}
	w.counts["refusals by an account"]++
	return true
}

// fillAccountStep asks for exactly what is left of a limit, or for a byte more.
func (w *world) fillAccountStep() {
	s := w.stream()
	a := w.accountOf[s.Name()]
	if a == nil || a.limit == 0 {
		return
	}
	size := a.limit - w.charged(a) + w.Int64N(2)
	if size > maxBuffer/2 || w.scale != sparse && size > 128*kib {
		return
	}
	var o *owner
	if len(w.owners) > 0 && w.oneIn(2) {
		old := pick(w.dice, w.owners...)
		o = w.resize(s, old, min(size+old.size, maxBuffer))
	} else {
		o = w.alloc(s, request{size: size, mode: w.anyMode()})
	}
	if o != nil {
		w.counts["accounts filled to the limit"]++
		w.release(o)
	}
}

func (w *world) closeAccountStep() {
	if len(w.accounts) > 0 && w.oneIn(2) {
		w.submitAll() // abortStep has the closings that drop work
		w.closeAccount(pick(w.dice, w.accounts...), func() {})
	}
}

// closeAccount calls followAborts once the account has closed, and before the model has followed that.
func (w *world) closeAccount(a *account, followAborts func()) {
	w.tell("close account %s", a.Name())
	w.must(errors.Join(a.Close(), a.Close()))
	followAborts()
	w.accounts = slices.DeleteFunc(w.accounts, func(other *account) bool { return other == a })
	_, err := w.service.OpenStream(tarn.StreamConfig{Account: a.Account})
	w.expect(err, tarn.ErrClosed)
	for at, s := range slices.Backward(w.streams) {
		if w.accountOf[s.Name()] == a {
			w.forgetStream(at)
		}
	}
	w.endPins(a)
	w.endGraphs(a)
	for _, o := range slices.Clone(w.owners) {
		if o.account == a {
			w.counts["buffers ended with their account"]++
			w.expect(o.buffer.Release(), tarn.ErrReleased)
			w.disown(o)
		}
	}
	if len(w.streams) == 0 {
		w.openStream()
	}
}

func (w *world) endPins(a *account) {
	// The pins end in no order, so bytes that two have in common may take the failure of either.
	var closed taint
	for _, p := range w.pins {
		if w.accountOf[p.stream] == a && p.writes {
			closed.roots = append(closed.roots, &root{op: "pin", stream: p.stream, cause: tarn.ErrClosed})
		}
	}
	for at, p := range slices.Backward(w.pins) {
		if w.accountOf[p.stream] != a {
			continue
		}
		w.counts["pins ended with their account"]++
		if p.writes {
			p.set(w.add(closed))
		}
		w.forgetPin(at)
	}
}

func (w *world) endGraphs(a *account) {
	var ended []*graph
	w.graphs = slices.DeleteFunc(w.graphs, func(g *graph) bool {
		if g.group.account == a {
			ended = append(ended, g)
		}
		return g.group.account == a
	})
	for _, g := range ended {
		w.counts["graphs ended with their account"]++
		w.forgetGraph(g)
	}
}
