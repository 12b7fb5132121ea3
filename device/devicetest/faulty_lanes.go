package devicetest

import (
	"fmt"

	"github.com/tarn/tarn/device"
)

// trackedLane is what a Faulty's caller knows of one lane.
type trackedLane struct {
	// unfinished has the batches after finished, up to submitted. A batch is unfinished until a poll of its own lane
	// tells the caller otherwise, whatever the wrapped backend has done, and even if a batch that needs it has finished.
	unfinished          []*trackedBatch
	finished, submitted device.Fence
}

type trackedBatch struct {
	// given has the caller's slices, and copied what they held at Submit.
	given, copied device.Batch
	// places has the caller's index for each command passed on.
	places []int
	// times are those that the wrapped backend fills in, if the batch is timed.
	times []device.Interval
	// late has the failures to report when the batch finishes.
	late []device.Failure
	// slowPolls is how many more polls of its lane must miss that it has finished.
	slowPolls int
}

// lastUse has, for each lane, the newest batch that names a buffer or a kernel.
type lastUse []device.Fence

func (f *faulty) hasLane(lane int) bool { return lane >= 0 && lane < len(f.lanes) }

// unfinishedUse finds an unfinished batch among the last uses. It needs f.call.
func (f *faulty) unfinishedUse(uses lastUse) (user device.LaneFence, found bool) {
	for lane, fence := range uses {
		if fence > f.lanes[lane].finished {
			return device.LaneFence{Lane: lane, Fence: fence}, true
		}
	}
	return device.LaneFence{}, false
}

func (f *faulty) batchName(batch device.LaneFence) string {
	return fmt.Sprintf("batch %d%s", batch.Fence, f.laneSuffix(batch.Lane))
}

// laneSuffix names a lane in a message, unless it is the only one.
func (f *faulty) laneSuffix(lane int) string {
	if len(f.lanes) == 1 {
		return ""
	}
	return fmt.Sprintf(" on lane %d", lane)
}
