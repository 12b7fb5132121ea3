package devicetest

import (
	"slices"
	"time"

	"github.com/tarn/tarn/device"
)

// timedBatch is a batch that asked for its times.
type timedBatch struct {
	commands  []device.Command
	times     []device.Interval
	submitted time.Time
}

func withTiming(body func(*rig)) func(*rig) {
	return func(r *rig) {
		if !device.AbilitiesOf(r.backend).Timing {
			r.Skip("the backend does not time its commands")
		}
		r.timed = map[device.LaneFence]timedBatch{}
		body(r)
	}
}

// askForTimes makes a batch a timed one if the check is about timing, but for every fifth of a lane.
func (r *rig) askForTimes(batch *device.Batch) {
	if r.timed != nil && batch.Fence%5 != 0 {
		batch.Times = make([]device.Interval, len(batch.Commands))
		r.timed[device.LaneFence{Lane: batch.Lane, Fence: batch.Fence}] = timedBatch{batch.Commands, batch.Times, time.Now()}
	}
}

// checkTimes checks the timed batches that a poll of a lane has just reported.
func (r *rig) checkTimes(lane int) {
	r.Helper()
	for id, batch := range r.timed {
		if id.Lane != lane || id.Fence > r.lanes[lane].finished {
			continue
		}
		delete(r.timed, id)
		previous, now := batch.submitted, time.Now()
		for i, at := range batch.times {
			where := place{lane, id.Fence, i}
			switch c := batch.commands[i]; {
			case at != device.Interval{}:
				if at.Start.Before(previous) || at.End.Before(at.Start) || now.Before(at.End) {
					r.Fatalf("command %+v ran from %v to %v after its submit; want an interval within %v to %v", where,
						at.Start.Sub(batch.submitted), at.End.Sub(batch.submitted), previous.Sub(batch.submitted), now.Sub(batch.submitted))
				}
				previous = at.End
			case c.Op == device.Launch && c.Indirect.Buffer == 0 && !slices.Contains(r.expected, where):
				r.Fatalf("launch %+v was reported finished without its time", where)
			}
		}
	}
}

// timedCommandsRunInOrder has batches of every length on every lane, with failures among their launches.
func timedCommandsRunInOrder(r *rig) {
	mix, _ := r.compile(mixKernel)
	greedy, _ := r.compile(greedyKernel)
	page := r.page()
	a, b := r.slot(page, 0, 16), r.slot(page, 1, 16)
	last := r.submit()
	for round, launches := range []int{1, 0, 3, 300, 2, 8, 8, 8, 8} {
		r.begin(round, last)
		r.deferrable = round%2 == 1
		r.fill(part(a, 1, 9), uint32(round))
		for i := range launches {
			r.launch(mix, one, a, b)
			if i == 1 {
				r.launch(greedy, one, a)
				r.copy(part(a, 3, 5), part(b, 0, 5))
			}
		}
		last = r.submit()
	}
	r.begin(0, last)
	r.submit()
	r.finish()
}
