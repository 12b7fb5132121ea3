package deviceactor

import (
	"errors"
	"slices"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/staging"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// lane is what the actor knows of one of the backend's queues.
type lane struct {
	submitted, done device.Fence
	// unbound is a batch that waits for staging, or nil.
	unbound *timeline.Batch
	// reading lists the unfinished batches that have a download slot, oldest first.
	reading []*timeline.Batch
}

// Attend sees to what has become due. The caller has no turn.
func (a *Actor) Attend(c core.Cancel) {
	if a.Timeline.Due() {
		a.advanceSoon(c)
	}
}

// AttendLater is Attend for a caller that must not wait for the driver.
func (a *Actor) AttendLater() {
	if a.Timeline.Due() {
		a.wakePoller()
	}
}

// advancer says on whose goroutine the actor advances.
type advancer uint8

const (
	byCaller advancer = iota
	// byHurriedCaller has a context that may end, and so leaves destroying to the poller.
	byHurriedCaller
	byPoller
)

// advancerFor says how a caller may advance. A driver call cannot be interrupted, so one whose context may end does so
// only if the calls are quick, or if the device is shared and so is best called only while that caller waits.
func (a *Actor) advancerFor(c core.Cancel) (by advancer, may bool) {
	if ends, _ := c.Done(); ends == nil || a.driver.simulated != nil || a.driver.shared() {
		return byCaller, true
	}
	return byHurriedCaller, a.driver.abilities.QuickCalls
}

// advanceSoon advances on the caller's goroutine if it can, and otherwise has the poller do so.
func (a *Actor) advanceSoon(c core.Cancel) {
	if by, may := a.advancerFor(c); a.shared.Err() == nil && (!may || !a.try(advance{by})) {
		a.wakePoller()
	}
}

// Poll takes in what the device has finished, if the actor is free.
func (a *Actor) Poll() { a.try(collect{poll: true}) }

// maxRounds keeps a launcher from serving other streams for long, on a device that finishes work as fast as it comes.
const maxRounds = 4

func (a *Actor) advance(by advancer) {
	a.progress = false
	for round, submitted := 0, true; round < maxRounds && submitted; round++ {
		finished := a.poll()
		// One who spins comes here every microsecond, and must leave the timeline's lock to those who have work.
		if !finished && !a.Timeline.Due() && !a.status.Held && !a.status.Unused && a.wanted() {
			break
		}
		a.Timeline.BeginRound(a.worthAsking)
		submitted = a.submitReady()
		if by != byHurriedCaller {
			a.destroyUnused()
		}
		a.status, a.progress = a.Timeline.Status(), a.progress || finished || submitted
		if !a.wanted() {
			break
		}
	}
	if by == byPoller {
		a.watching = a.wanted()
	} else if a.status.Unused || a.wanted() && !a.watching && !a.spinning.Load() {
		a.wakePoller()
	}
}

// wanted reports whether held work or a waiter depends on noticing when a batch finishes.
func (a *Actor) wanted() bool {
	return !a.lost && (a.status.Held || a.status.Waiters > 0) && a.busy()
}

func (a *Actor) busy() bool {
	return slices.ContainsFunc(a.lanes, func(l lane) bool { return l.done < l.submitted })
}

// poll reports whether any batch has left the timeline.
func (a *Actor) poll() (finished bool) {
	var when timeline.Poll
	for i := range a.lanes {
		l := &a.lanes[i]
		if l.done == l.submitted || a.lost {
			continue
		}
		done, failures, err := a.driver.poll(i)
		if err != nil {
			a.lose(err)
			break
		}
		if done <= l.done && len(failures) == 0 {
			continue
		}
		if when.Now == 0 {
			when = timeline.Poll{Now: a.driver.now(), Previous: a.polled}
			when.Prompt = a.watching || time.Duration(when.Now-when.Previous) < maxNap
		}
		l.done = max(l.done, done)
		a.mapDownloads(l)
		finished = a.Timeline.Finish(i, done, failures, when) || finished
	}
	a.polled = when.Now
	if when.Now == 0 {
		a.polled = a.driver.now()
	}
	return finished
}

func (a *Actor) mapDownloads(l *lane) {
	l.reading = slices.DeleteFunc(l.reading, func(b *timeline.Batch) bool {
		if b.Fence() > l.done {
			return false
		}
		if err := b.Download().Map(); err != nil {
			b.FailDownload(a.check(err))
		}
		return true
	})
}

// submitReady goes round the lanes until none has a batch to take, since one lane's may be what another's needs.
func (a *Actor) submitReady() (submitted bool) {
	shared := a.driver.shared()
	for i, idle := 0, 0; idle < len(a.lanes) && !a.lost; i = (i + 1) % len(a.lanes) {
		idle++
		if (a.worthAsking[i] || a.lanes[i].unbound != nil) && a.submitNext(i, shared) {
			idle, submitted = 0, true
		}
	}
	return submitted
}

func (a *Actor) submitNext(index int, shared bool) bool {
	l := &a.lanes[index]
	if l.unbound == nil {
		l.unbound = a.Timeline.Take(index, shared)
	}
	b := l.unbound
	if b == nil {
		return false
	}
	binding, err := a.staging.Bind(index, b.Need())
	if errors.Is(err, staging.ErrFull) {
		return false
	}
	if err != nil {
		a.Timeline.FailUnbound(b, &binding, a.check(err))
	}
	if a.lost {
		return false
	}
	l.unbound = nil
	batch := b.Encode(binding, &a.shared.Limits)
	failures, err := a.driver.submit(batch)
	if err != nil {
		a.lose(err)
		return false
	}
	l.submitted = batch.Fence
	if binding.Download != nil {
		l.reading = append(l.reading, b)
	}
	a.Timeline.Started(b, failures, a.driver.now())
	return true
}
