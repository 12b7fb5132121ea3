package sim

import (
	"errors"
	"maps"
	"slices"

	"github.com/tarn/tarn"
)

// passStep allocates size bytes, and then releases the buffer of an earlier step unless it has been.
type passStep struct {
	size    int64
	release int
}

func (w *world) planStep() {
	switch {
	case w.plan != 0 && w.oneIn(5):
		w.tell("stop the plan")
		w.must(w.service.UsePlan(nil))
		w.plan = 0
	case w.plan != 0 && !w.oneIn(5):
		w.followPlan()
	case w.scale != chunked && w.oneIn(2):
		w.makePlan()
	}
}

func (w *world) makePlan() {
	w.pass = nil
	for i := range w.between(1, 6) {
		w.pass = append(w.pass, passStep{max(w.size(w.dice), 1), int(w.between(0, i))})
	}
	w.tell("record a plan")
	finish, err := w.service.RecordPlan()
	w.must(err)
	served := w.runPass(false)
	plan, err := finish(ended()) // a search against the clock would not be repeatable
	if served == 0 && errors.Is(err, tarn.ErrPlan) {
		return
	}
	w.must(err)
	w.relocating(func() { w.usePlan(plan) })
}

func (w *world) usePlan(plan *tarn.Plan) {
	w.tell("use the plan, of %d bytes", plan.Reserved())
	d := w.demandFor(plan.Reserved())
	w.plan = 0
	if err := w.service.UsePlan(plan); err != nil {
		w.checkRefusal(d, err)
		return
	}
	// Its pages are the newest that are empty, since any that were made in making room for one came before it.
	w.plan = w.unique()
	left := plan.Reserved()
	for _, id := range slices.Backward(slices.Sorted(maps.Keys(w.pages))) {
		if p := w.pages[id]; left > 0 && len(p.tenants) == 0 {
			p.plan, left = w.plan, left-p.size
		}
	}
}

func (w *world) followPlan() {
	w.tell("follow the plan")
	w.service.RewindPlan()
	before, err := w.service.Report()
	w.must(err)
	w.runPass(w.oneIn(2))
	after, err := w.service.Report()
	w.must(err)
	w.counts["planned allocations"] += after.Plan.Hits - before.Plan.Hits
	w.counts["allocations that strayed in size"] += after.Plan.Mismatched - before.Plan.Mismatched
	w.counts["allocations whose slot was taken"] += after.Plan.Occupied - before.Plan.Occupied
}

// runPass returns how many of its allocations a plan would cover.
func (w *world) runPass(stray bool) (served int) {
	live := make([]*owner, len(w.pass))
	release := func(i int) {
		if o := live[i]; o != nil && (!stray || w.oneIn(2) || len(w.owners) > 2*w.maxOwners) {
			w.read(w.auditor, w.viewOf(o, o.reach[0]))
			w.release(o)
			live[i] = nil
		}
	}
	for i, step := range w.pass {
		if stray && w.oneIn(4) {
			step.size++
		}
		s := w.stream()
		live[i] = w.alloc(s, request{size: step.size})
		if live[i] != nil && !s.recording() {
			w.initialize(s, live[i])
			if s.capture == nil && w.places[live[i].id].mode == tarn.Auto {
				served++
			}
		}
		release(step.release)
	}
	for i := range live {
		release(i)
	}
	return served
}
