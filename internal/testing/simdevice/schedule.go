package simdevice

import "math/rand/v2"

const (
	// maxIdlePolls is the most polls in a row that choose to run nothing.
	maxIdlePolls = 3
	// maxWaitRounds bounds how long a lane starves and how long a policy lasts. A round is as many polls as there
	// are lanes, since a caller polls them in turn.
	maxWaitRounds = 16
	// maxSlowSteps is the most steps in one poll under a slow policy.
	maxSlowSteps = 4

	noLane = -1
)

// schedule decides how many steps a poll takes, and on which lanes.
type schedule struct {
	pace, order *rand.Rand
	idlePolls   int
	policy      policy
	// policyPolls is how many more polls the policy lasts.
	policyPolls int
}

// policy biases a stretch of polls. An even choice at every step would keep the lanes close together, and a missing
// dependency shows only when newer work overtakes older.
type policy struct {
	// starved is a lane that runs only when it is overdue, or noLane.
	starved int
	// newestFirst picks the ready batch that was submitted last, instead of any.
	newestFirst bool
	// slow takes few steps in each poll, so that work piles up.
	slow bool
}

func newSchedule(seed uint64) schedule {
	return schedule{
		pace:   rand.New(rand.NewPCG(seed, 2)),
		order:  rand.New(rand.NewPCG(seed, 3)),
		policy: policy{starved: noLane},
	}
}

// renewPolicy counts a poll against the policy, and draws another if it has run out.
func (s *schedule) renewPolicy(lanes int) {
	if s.policyPolls == 0 {
		s.policyPolls = 1 + s.order.IntN(maxWaitRounds*lanes)
		s.policy = policy{starved: noLane, newestFirst: s.order.IntN(2) == 0, slow: s.order.IntN(3) == 0}
		if s.order.IntN(2) == 0 {
			s.policy.starved = s.order.IntN(lanes)
		}
	}
	s.policyPolls--
}

// drawSteps returns how many of the steps that are left a poll tries to take.
func (s *schedule) drawSteps(left int) int {
	if s.idlePolls < maxIdlePolls && s.pace.IntN(4) == 0 {
		s.idlePolls++
		return 0
	}
	s.idlePolls = 0
	if s.policy.slow {
		left = min(left, maxSlowSteps)
	}
	return 1 + s.pace.IntN(left)
}

// runSome does the work of one poll.
func (b *Backend) runSome() {
	if b.steps == 0 {
		return
	}
	if len(b.lanes) > 1 {
		b.schedule.renewPolicy(len(b.lanes))
	}
	for i := range b.lanes {
		if l := &b.lanes[i]; len(l.queue) > 0 {
			l.waitedPolls++
		}
	}
	for range b.schedule.drawSteps(b.steps) {
		lane := b.pickLane()
		if lane == noLane {
			break
		}
		b.step(lane)
	}
	for i := range b.lanes {
		if b.lanes[i].waitedPolls >= maxWaitRounds*len(b.lanes) {
			b.forceStep(i)
		}
	}
}

// pickLane returns the ready lane that takes the next step, or noLane if the policy leaves none.
func (b *Backend) pickLane() int {
	s := &b.schedule
	picked, candidates := noLane, 0
	for i := range b.lanes {
		if i == s.policy.starved || !b.ready(i) {
			continue
		}
		candidates++
		switch {
		case picked == noLane:
			picked = i
		case s.policy.newestFirst:
			if b.lanes[i].queue[0].serial > b.lanes[picked].queue[0].serial {
				picked = i
			}
		case s.order.IntN(candidates) == 0:
			// Taking the nth candidate with a chance of 1 in n gives all of them the same chance.
			picked = i
		}
	}
	return picked
}
