package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/internal/core"
)

// clocked is the backend as the service sees it: the fault injector, with a clock that only calls move. It learns the
// kernels' numbers, and counts batches and polls.
type clocked struct {
	devicetest.Faulty
	counts Counts
	names  map[device.Kernel]string

	// Each reading of the clock adds up to tick to it, so kernels seem quick in some runs and slow in others.
	dice
	now  core.Instant
	tick time.Duration

	submitted, done []device.Fence // by lane
	polls           int
	// stalled is how many more polls find that nothing has happened.
	stalled int
	// sees, unless it is nil, is shown each command that is submitted. uploads has the buffers that writes come from.
	sees    func(device.Command)
	uploads map[device.Buffer]bool
	// full, unless it is nil, is called when the device has no room for a buffer.
	full func()
}

func newClocked(faulty devicetest.Faulty, lanes int, seed uint64, tick time.Duration, counts Counts) *clocked {
	return &clocked{
		Faulty: faulty, counts: counts, names: map[device.Kernel]string{}, dice: newDice(seed, 3), tick: tick,
		submitted: make([]device.Fence, lanes), done: make([]device.Fence, lanes), uploads: map[device.Buffer]bool{},
	}
}

func (c *clocked) Create(kind device.Kind, size int64) (device.Buffer, error) {
	id, err := c.Faulty.Create(kind, size)
	if err == nil {
		c.uploads[id] = kind == device.Upload
	} else if c.full != nil && !errors.Is(err, devicetest.ErrInjected) {
		c.full()
	}
	return id, err
}

func (c *clocked) SimulatedTime() core.Instant {
	c.now += core.Instant(c.between(1, int64(c.tick)))
	return c.now
}

func (c *clocked) Abilities() device.Abilities {
	return device.Abilities{Backend: c, Lanes: len(c.done), Graphs: len(c.done) > 2}
}

func (c *clocked) Compile(source device.Source) (device.Kernel, []device.Param, error) {
	compute, _ := c.Faulty.(device.Compute)
	id, params, err := compute.Compile(source)
	c.names[id] = source.Name
	return id, params, err
}

func (c *clocked) DestroyKernel(id device.Kernel) {
	compute, _ := c.Faulty.(device.Compute)
	compute.DestroyKernel(id)
}

func (c *clocked) Submit(batch device.Batch) ([]device.Failure, error) {
	c.submitted[batch.Lane] = batch.Fence
	if len(batch.Needs) > 0 {
		c.counts["batches that need another lane"]++
	}
	if c.sees != nil {
		for _, command := range batch.Commands {
			c.sees(command)
		}
	}
	return c.Faulty.Submit(batch)
}

func (c *clocked) Poll() (device.Fence, []device.Failure, error) { return c.PollLane(0) }

func (c *clocked) PollLane(lane int) (done device.Fence, failures []device.Failure, err error) {
	c.polls++
	if c.stalled > 0 {
		c.stalled--
		return c.done[lane], nil, nil
	}
	if len(c.done) == 1 {
		done, failures, err = c.Faulty.Poll()
	} else {
		poller, _ := c.Faulty.(device.LanePoller)
		done, failures, err = poller.PollLane(lane)
	}
	c.done[lane] = done
	return done, failures, err
}

func (c *clocked) idle() bool { return slices.Equal(c.done, c.submitted) }

func (c *clocked) launches(command device.Command, name string) bool {
	return command.Op == device.Launch && c.names[command.Kernel] == name
}
