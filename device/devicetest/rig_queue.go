package devicetest

import (
	"cmp"
	"runtime"
	"slices"
	"time"

	"github.com/tarn/tarn/device"
)

// rigLane is what a rig has submitted to one lane, and what polls have said of it.
type rigLane struct {
	submitted, finished device.Fence
	lastPolled          place
}

// place names a command.
type place struct {
	Lane  int
	Fence device.Fence
	Index int
}

// compare orders two commands of one lane.
func (p place) compare(q place) int {
	return cmp.Or(cmp.Compare(p.Fence, q.Fence), cmp.Compare(p.Index, q.Index))
}

// begin puts the next batch, which must have no commands yet, on a lane and after some earlier batches. The lane
// number wraps around, so that one check suits any number of lanes.
func (r *rig) begin(lane int, after ...device.LaneFence) {
	r.lane = lane % len(r.lanes)
	for _, earlier := range after {
		r.need(earlier)
	}
}

// need orders the next batch after an earlier one.
func (r *rig) need(earlier device.LaneFence) {
	if earlier.Lane == r.lane || earlier.Fence == 0 {
		return
	}
	if i := slices.IndexFunc(r.needs, func(n device.LaneFence) bool { return n.Lane == earlier.Lane }); i >= 0 {
		r.needs[i].Fence = max(r.needs[i].Fence, earlier.Fence)
	} else {
		r.needs = append(r.needs, earlier)
	}
}

// submit submits the next batch and returns its name. The one after it is on lane 0 unless begin says otherwise.
func (r *rig) submit() device.LaneFence {
	r.Helper()
	l := &r.lanes[r.lane]
	l.submitted++
	batch := device.Batch{
		Lane: r.lane, Fence: l.submitted, After: l.submitted - 1, Needs: r.needs, Commands: r.commands, Deferrable: r.deferrable,
		Graph: r.graph, EndedGraphs: r.endedGraphs,
	}
	r.askForTimes(&batch)
	failures, err := r.backend.Submit(batch)
	if err != nil {
		r.Fatalf("Submit: %v", err)
	}
	r.commands, r.lane, r.needs, r.graph, r.endedGraphs = nil, 0, nil, 0, nil
	for _, failure := range failures {
		r.record(failure)
	}
	return device.LaneFence{Lane: batch.Lane, Fence: batch.Fence}
}

func (r *rig) record(failure device.Failure) place {
	r.Helper()
	at := place{failure.Lane, failure.Fence, failure.Index}
	switch {
	case !slices.Contains(r.expected, at):
		r.Fatalf("a sound command failed: %+v", failure)
	case slices.Contains(r.reported, at):
		r.Fatalf("a failure was reported twice: %+v", failure)
	case failure.Err == nil:
		r.Fatalf("the failure of %+v has no error", at)
	}
	r.reported = append(r.reported, at)
	return at
}

// poll polls every lane once.
func (r *rig) poll() {
	r.Helper()
	for lane := range r.lanes {
		r.pollLane(lane)
	}
}

func (r *rig) pollLane(lane int) {
	r.Helper()
	l := &r.lanes[lane]
	done, failures, err := r.pollBackend(lane)
	if err != nil || done < l.finished || done > l.submitted {
		r.Fatalf("a poll of lane %d gave %d, %v; want a fence from %d to %d", lane, done, err, l.finished, l.submitted)
	}
	l.finished = done
	r.checkTimes(lane)
	for _, failure := range failures {
		at := r.record(failure)
		if at.Lane != lane {
			r.Fatalf("a poll of lane %d reported the failure of %+v", lane, at)
		}
		if at.compare(l.lastPolled) < 0 {
			r.Fatalf("a poll reported the failure of %+v after that of %+v", at, l.lastPolled)
		}
		l.lastPolled = at
	}
	for _, at := range r.expected {
		if at.Lane == lane && at.Fence <= done && !slices.Contains(r.reported, at) {
			r.Fatalf("batch %d on lane %d finished with no report that its command %d failed", at.Fence, lane, at.Index)
		}
	}
}

// pollBackend asks about lane 0 of several in both ways, by turns, since they must agree.
func (r *rig) pollBackend(lane int) (device.Fence, []device.Failure, error) {
	if len(r.lanes) == 1 || lane == 0 && r.lanes[0].finished%2 == 0 {
		return r.backend.Poll()
	}
	poller, ok := r.backend.(device.LanePoller)
	if !ok {
		r.Fatalf("the backend has %d lanes but is no LanePoller", len(r.lanes))
	}
	return poller.PollLane(lane)
}

// await polls the lane of a batch, and no other, until the batch has finished.
func (r *rig) await(batch device.LaneFence) {
	r.Helper()
	for start, polls := time.Now(), 0; ; polls++ {
		r.pollLane(batch.Lane)
		switch {
		case r.lanes[batch.Lane].finished >= batch.Fence:
			return
		case time.Since(start) > r.patience:
			r.Fatalf("batch %d on lane %d never finished", r.lanes[batch.Lane].finished+1, batch.Lane)
		case polls < 1000:
			runtime.Gosched()
		default:
			time.Sleep(200 * time.Microsecond)
		}
	}
}

// finish submits what is queued and polls until all has finished.
func (r *rig) finish() {
	r.Helper()
	if r.commands != nil {
		r.submit()
	}
	for lane := range r.lanes {
		r.await(device.LaneFence{Lane: lane, Fence: r.lanes[lane].submitted})
	}
}
