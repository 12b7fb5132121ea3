package cuda

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/cudadriver"
)

var errClosed = fmt.Errorf("%w: the backend is closed", device.ErrLost)

func (b *Backend) lostError() error {
	if lost := b.lost.Load(); lost != nil {
		return *lost
	}
	return nil
}

// classify wraps a driver's error in the one of package device that says what it means. The caller holds no lane's lock.
func (b *Backend) classify(err error) error {
	switch {
	case err == nil || errors.Is(err, device.ErrLost):
		return err
	case cudadriver.Fatal(err):
		return b.lose(err)
	case cudadriver.CodeOf(err) == cudadriver.OutOfMemory:
		return fmt.Errorf("%w: %w", device.ErrOutOfMemory, err)
	}
	return err
}

// lose gives the device up, and returns the first reason for that. The driver does not say which kernel faulted, so
// the error names all that had not been seen to finish. The caller holds no lane's lock.
func (b *Backend) lose(cause error) error {
	if lost := b.lostError(); lost != nil {
		return lost
	}
	var names []string
	for _, l := range b.lanes {
		for _, name := range l.kernelsInFlight() {
			names = append(names, strconv.Quote(name))
		}
	}
	slices.Sort(names)
	err := fmt.Errorf("%w: %w; none of tarn's kernels was in flight", device.ErrLost, cause)
	if names != nil {
		err = fmt.Errorf("%w: %w; kernels in flight: %s", device.ErrLost, cause, strings.Join(slices.Compact(names), ", "))
	}
	b.lost.CompareAndSwap(nil, &err)
	return b.lostError()
}

// kernelsInFlight leaves out the jobs behind the one that is being issued, which the driver has not seen.
func (l *lane) kernelsInFlight() (names []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, j := range l.unfinished {
		for i := range j.steps {
			if k := j.steps[i].kernel; k != nil && j.fence <= l.issued+1 {
				names = append(names, k.name)
			}
		}
	}
	return names
}
