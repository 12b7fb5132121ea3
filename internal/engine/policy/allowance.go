package policy

const (
	// Each creation that sets no new live peak is churn, and earns slack: quickly up to what the workload's kind is
	// likely to need, then slowly up to ample, and then very slowly, so that any churn dies out in the end.
	slackStep      = 0.02
	slowSlackStep  = 0.002
	lastSlackStep  = 0.00005
	oneStreamSlack = 0.05
	sharedSlack    = 0.08
	ampleSlack     = 0.1
	maxSlack       = 0.5
	// Where pages are cheap, the likely and the ample slack are this share of the above.
	cheapShare = 0.5
	// slackDecay is the slack lost for each share by which the live peak rises.
	slackDecay = 3
	// What has once been reserved may be again, up to this share of the live peak beyond ample slack. Without a bound,
	// each time that room could not be made would raise the limit for good.
	excused = 0.04
	// moveShare of the bytes allocated may be moved to save memory.
	moveShare = 0.02

	// Requests that keep growing should cost one creation in about allocationsPerPage allocations.
	allocationsPerPage = 600
	headroomStep       = 0.02
	maxHeadroom        = 0.2
)

// Allowance is how much memory may be reserved without making room first. The zero Allowance is a new service's.
type Allowance struct {
	// Cheap is set if creating a page costs little, so that churn is worth less slack. It never changes.
	Cheap bool

	livePeak, reservedPeak int64
	slack                  float64
	credit                 int64
	// headroom is the share that is added to the page of a request which has outgrown its last, and sinceOutgrown the
	// allocations since one did.
	headroom      float64
	sinceOutgrown int64
}

// Miss describes the device when a pool needs a new page.
type Miss struct {
	// LivePeak is the most live bytes since the last miss, counting the request.
	LivePeak int64
	// Allocated is the bytes placed since the last miss, by so many Allocations.
	Allocated, Allocations int64
	Reserved               int64
	// Budget is 0 if there is none.
	Budget int64
	// Streams is the number that have more than negligible memory.
	Streams int
	// Unavoidable is set if keeping more pages would not have spared this one.
	Unavoidable bool
	// Review is set if other streams have room, so that a page would only save time. That earns no more than ample slack.
	Review bool
}

// Limit takes in a miss, and returns the reserved bytes to stay within.
func (a *Allowance) Limit(m Miss) int64 {
	a.credit = min(a.credit+int64(moveShare*float64(m.Allocated)), AnySize/2)
	a.sinceOutgrown += m.Allocations
	a.reservedPeak = max(a.reservedPeak, m.Reserved)
	likely, ample := oneStreamSlack, ampleSlack
	if m.Streams > 1 {
		likely = sharedSlack
	}
	if a.Cheap {
		likely, ample = cheapShare*likely, cheapShare*ample
	}
	switch {
	case m.LivePeak > a.livePeak:
		rise := float64(m.LivePeak-a.livePeak) / float64(m.LivePeak)
		a.livePeak, a.slack = m.LivePeak, max(a.slack-slackDecay*rise, 0)
	case m.Unavoidable:
	case a.slack < likely:
		a.slack = min(a.slack+slackStep, likely)
	case a.slack < ample:
		a.slack += slowSlackStep
	case !m.Review:
		a.slack = min(a.slack+lastSlackStep, maxSlack)
	}
	withSlack := func(share float64) int64 { return int64(float64(a.livePeak) * (1 + share)) }
	limit := max(min(a.reservedPeak, withSlack(max(a.slack, ample)+excused)), withSlack(a.slack))
	if m.Budget > 0 {
		return min(limit, m.Budget)
	}
	return limit
}

// Outgrown follows the Limit of a miss for size bytes beside an empty page that is only just too small. It returns the
// size of a page that the request will not soon outgrow too.
//
// A cache that grows by copying would otherwise need a new page at every step. The headroom rises while such misses
// come too often, and falls otherwise.
func (a *Allowance) Outgrown(size int64) int64 {
	page, lasted := size+int64(a.headroom*float64(size)), float64(a.sinceOutgrown)/allocationsPerPage
	a.headroom, a.sinceOutgrown = min(max(a.headroom+headroomStep*(1-lasted), 0), maxHeadroom), 0
	return page
}

// Credit returns the bytes that may be moved. It is negative after more than that have been.
func (a *Allowance) Credit() int64 { return a.credit }

// Moved spends credit.
func (a *Allowance) Moved(bytes int64) { a.credit -= bytes }

// Shrunk forgets the peaks above what a cleanup has left reserved, so that a spike does not excuse waste for good.
func (a *Allowance) Shrunk(reserved int64) {
	a.reservedPeak, a.livePeak = min(a.reservedPeak, reserved), min(a.livePeak, reserved)
}
