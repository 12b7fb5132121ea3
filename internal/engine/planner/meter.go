package planner

import "context"

// pollEvery is the work between two looks at the context.
const pollEvery = 100_000

// meter stands in for a clock, so that a limit on effort gives the same result
// on every run. A unit of work takes roughly a nanosecond.
type meter struct {
	ctx      context.Context
	work     int64
	limit    int64
	nextPoll int64
	ended    bool
}

// spent reports whether the limit is reached or the context has ended.
func (m *meter) spent() bool {
	return m.cancelled() || m.work >= m.limit
}

func (m *meter) cancelled() bool {
	if m.work >= m.nextPoll && !m.ended {
		m.nextPoll = m.work + pollEvery
		m.ended = m.ctx.Err() != nil
	}
	return m.ended
}
