package cuda

import (
	"encoding/binary"
	"errors"
	"unsafe"

	"github.com/tarn/tarn/device"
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
	for i := range j.steps {
		s := &j.steps[i]
		switch s.op {
		case device.Copy:
			err = b.copy(l, s)
		case device.Fill:
			err = b.fill(l, s)
		case device.Launch:
			err = b.launch(j, s)
		}
		if err == nil {
			continue
		}
		err = b.classify(err)
		if errors.Is(err, device.ErrLost) {
			return err
		}
		j.failures = append(j.failures, j.failure(s.index, err))
	}
	if j.event == 0 {
		j.event, err = b.driver.NewEvent(false)
		if err != nil {
			return err
		}
	}
	return b.driver.Record(l.stream, j.event)
}

func (b *Backend) launch(j *job, s *step) error {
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
	for i := range k.params {
		arg := &j.args[s.firstArg+i]
		value := unsafe.Pointer(arg)
		if arg.byValue {
			value = unsafe.Pointer(unsafe.SliceData(arg.address.Bytes(arg.size)))
		}
		l.params = append(l.params, value)
	}
	return b.driver.Launch(l.stream, k.function, [3]uint32{grid.X, grid.Y, grid.Z}, k.block, k.sharedMemory, l.params)
}
