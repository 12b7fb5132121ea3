package policy

const (
	// Each creation that sets no new live peak is churn, and earns slack: quickly up to what the workload's kind is
	// likely to need, and then slowly, so that any churn dies out in the end.
	slackStep      = 0.02
	slowSlackStep  = 0.002
	oneStreamSlack = 0.08
	sharedSlack    = 0.25 // one stream cannot use another's holes
	maxSlack       = 0.5
	// slackDecay is the slack lost for each share by which the live peak rises.
	slackDecay = 3
	// moveShare of the bytes allocated may be moved to save memory. Only a refused creation moves more.
	moveShare = 0.025

	// A page for a request that keeps growing should serve about usesPerPage such requests.
	usesPerPage  = 100.0
	headroomStep = 0.005
	maxHeadroom  = 0.2
)

// Allowance is how much memory may be reserved without making room first. The zero Allowance is a new service's.
type Allowance struct {
	livePeak, reservedPeak int64
	slack                  float64
	credit                 int64
	// headroom is the share that is added to the page of a request which has outgrown its last.
	headroom float64
}

// Miss describes the device when a pool needs a new page.
type Miss struct {
	// LivePeak is the most live bytes since the last miss, counting the request.
	LivePeak int64
	// Allocated is the bytes placed since the last miss.
	Allocated int64
	Reserved  int64
	// Budget is 0 if there is none.
	Budget int64
	// Streams is the number that have more than negligible memory.
	Streams int
}

// Limit takes in a miss, and returns the reserved bytes to stay within.
func (a *Allowance) Limit(m Miss) int64 {
	a.credit = min(a.credit+int64(moveShare*float64(m.Allocated)), AnySize/2)
	a.reservedPeak = max(a.reservedPeak, m.Reserved)
	likely := oneStreamSlack
	if m.Streams > 1 {
		likely = sharedSlack
	}
	switch {
	case m.LivePeak > a.livePeak:
		rise := float64(m.LivePeak-a.livePeak) / float64(m.LivePeak)
		a.livePeak, a.slack = m.LivePeak, max(a.slack-slackDecay*rise, 0)
	case a.slack < likely:
		a.slack = min(a.slack+slackStep, likely)
	default:
		a.slack = min(a.slack+slowSlackStep, maxSlack)
	}
	limit := max(a.reservedPeak, int64(float64(a.livePeak)*(1+a.slack)))
	if m.Budget > 0 {
		return min(limit, m.Budget)
	}
	return limit
}

// Outgrown takes in a miss for size bytes beside an empty page that is only just too small, after so many bytes were
// placed since the last miss. It returns the size of a page that the request will not soon outgrow too.
//
// A cache that grows by copying would otherwise need a new page at every step. The headroom rises while such misses
// come too often, and falls otherwise.
func (a *Allowance) Outgrown(size, allocated int64) int64 {
	page := size + int64(a.headroom*float64(size))
	a.headroom = min(max(a.headroom+headroomStep*(1-float64(allocated)/float64(size)/usesPerPage), 0), maxHeadroom)
	return page
}

// Credit returns the bytes that may be moved.
func (a *Allowance) Credit() int64 { return a.credit }

// Moved spends credit.
func (a *Allowance) Moved(bytes int64) { a.credit -= bytes }

// Shrunk forgets the peaks above what a cleanup has left reserved, so that a spike does not excuse waste for good.
func (a *Allowance) Shrunk(reserved int64) {
	a.reservedPeak, a.livePeak = min(a.reservedPeak, reserved), min(a.livePeak, reserved)
}
