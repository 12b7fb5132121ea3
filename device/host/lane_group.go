package host

import (
	"fmt"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/internal/cpuexec"
)

// laneGroup routes batches and polls to a backend's lanes. Its fields never change, so it has no lock.
type laneGroup struct {
	lanes    []*lane
	progress chan struct{}
}

// startLanes gives each lane its own copy of runner.
func startLanes(count int, runner cpuexec.Runner) *laneGroup {
	g := &laneGroup{lanes: make([]*lane, count), progress: make(chan struct{}, 1)}
	for i := range g.lanes {
		g.lanes[i] = startLane(g, i, runner)
	}
	return g
}

func (g *laneGroup) has(lane int) bool { return lane >= 0 && lane < len(g.lanes) }

// submit refuses a batch that needs one not yet submitted. Every batch thus waits only for older ones, so the workers
// cannot deadlock.
func (g *laneGroup) submit(batch device.Batch) error {
	if !g.has(batch.Lane) {
		return fmt.Errorf("%w: a batch for lane %d of %d", device.ErrLost, batch.Lane, len(g.lanes))
	}
	for _, need := range batch.Needs {
		if !g.has(need.Lane) || !g.lanes[need.Lane].hasSubmitted(need.Fence) {
			return fmt.Errorf("%w: a batch needs batch %d of lane %d, which was not submitted", device.ErrLost, need.Fence, need.Lane)
		}
	}
	return g.lanes[batch.Lane].push(batch)
}

func (g *laneGroup) poll(lane int) (device.Fence, []device.Failure, error) {
	if !g.has(lane) {
		return 0, nil, fmt.Errorf("%w: a poll of lane %d of %d", device.ErrLost, lane, len(g.lanes))
	}
	finished, failures := g.lanes[lane].poll()
	return finished, failures, nil
}

func (g *laneGroup) signal() {
	select {
	case g.progress <- struct{}{}:
	default:
	}
}

// stop returns when every batch has run. The order does not matter, since a lane works on until it is stopped, and
// has finished all that others may need by then.
func (g *laneGroup) stop() {
	for _, l := range g.lanes {
		l.stop()
	}
}
