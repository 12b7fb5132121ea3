package cuda

import (
	"encoding/binary"
	"errors"
	"unsafe"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/cudadriver"
)

// issueFrom hands j to the driver, and then the jobs that have joined its lane meanwhile.
func (b *Backend) issueFrom(j *job) {
	for l := j.lane; j != nil; j = l.markIssued(j) {
		// An event that has not been recorded yet would order nothing.
		for _, needed := range j.needs {
			needed.lane.awaitIssued(needed.fence)
		}
		if b.lostError() != nil {
			continue
		}
		// Without its waits and its event a job can be neither ordered nor seen to finish, so any error there is fatal.
		if err := b.inContext(func() error { return b.issue(j) }); err != nil {
			_ = b.lose(err) // Submit and the polls report it.
		}
	}
}

func (b *Backend) issue(j *job) (err error) {
	l := j.lane
	for _, needed := range j.needs {
		if err := b.driver.Follow(l.stream, needed.event); err != nil {
			return err
		}
	}
	if err := b.issueAll(j); err != nil {
		return err
	}
	if j.event == 0 {
		j.event, err = b.driver.NewEvent(false)
		if err != nil {
			return err
		}
	}
	return b.driver.Record(l.stream, j.event)
}

func (b *Backend) issueAll(j *job) error {
	if j.timed() {
		return b.issueTimed(j)
	}
	if j.graph == nil {
		return b.issueEach(j, j.steps)
	}
	prologue, rest := j.steps[:j.prologue()], j.steps[j.prologue():]
	if err := b.issueEach(j, prologue); err != nil {
		return err
	}
	if launched, err := b.launchGraph(j, rest); launched || err != nil {
		return err
	}
	return b.issueEach(j, rest)
}

// issueEach notes the steps that the driver refuses, and fails only if the device is lost.
func (b *Backend) issueEach(j *job, steps []step) error {
	for i := range steps {
		err := b.classify(b.issueStep(j.lane.queue, j, &steps[i]))
		if errors.Is(err, device.ErrLost) {
			return err
		}
		if err != nil {
			j.failures = append(j.failures, j.failure(steps[i].index, err))
		}
	}
	return nil
}

func (b *Backend) issueStep(q cudadriver.Queue, j *job, s *step) error {
	switch s.op {
	case device.Copy:
		return b.copy(q, j.lane, s)
	case device.Fill:
		return fill(q, s)
	}
	return launch(q, j, s)
}

func launch(q cudadriver.Queue, j *job, s *step) error {
	l, k, grid := j.lane, s.kernel, s.grid
	if s.src.address != 0 {
		words, order := s.src.address.Bytes(s.src.size), binary.LittleEndian
		grid = device.Grid{X: order.Uint32(words), Y: order.Uint32(words[4:]), Z: order.Uint32(words[8:])}
		if min(grid.X, grid.Y, grid.Z) == 0 {
			return nil
		}
		if err := checkGrid(grid); err != nil {
			return err
		}
	}
	l.params = l.params[:0]
	for i, size := range k.sizes {
		l.params = append(l.params, unsafe.Pointer(unsafe.SliceData(j.args[s.firstArg+i].value(size))))
	}
	return q.Launch(k.function, [3]uint32{grid.X, grid.Y, grid.Z}, k.block, k.sharedMemory, l.params)
}
