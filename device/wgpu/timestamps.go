package wgpu

import (
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/internal/deviceclock"
	"github.com/tarn/tarn/device/wgpu/internal/native"
)

// WebGPU writes timestamps only where a pass begins and ends. So in a batch that is timed, each launch has a pass of its
// own and none joins a burst, and any other command lies between two passes. The timestamps are copied to a download
// buffer by the batch itself, and are read by the poll that finds it finished.

const (
	stampSize    = 8
	stampsPerLog = 512
	// stampsPerCommand is the most that one command takes.
	stampsPerCommand = 4
)

// timestamps is the state of timing. deviceMu guards it, except that period never changes.
type timestamps struct {
	// period is the nanoseconds in one tick, or 0 if the device has no timestamps.
	period float64
	// origin is the first tick that was read. Counting from it keeps the ticks within a float's precision.
	origin uint64
	clock  deviceclock.Clock
	// logs are in the order of their batches.
	logs, free []*stampLog
	readings   []deviceclock.Reading
}

// stampLog holds the timestamps of some of one batch's commands.
type stampLog struct {
	queries native.QuerySet
	// A buffer that can be mapped cannot be resolved to, so the timestamps pass through another.
	resolved, download *buffer

	fence     device.Fence
	times     []device.Interval
	submitted time.Time
	written   int
	commands  []stampedCommand
}

// stampedCommand has a command's place in its batch, and those of its first and last timestamps in its log.
type stampedCommand struct{ index, first, last int }

// recordTimed records a command of a batch, and times it if the batch asks for that and the device has room for the
// timestamps.
func (b *Backend) recordTimed(batch *device.Batch, index int) error {
	c, log := &batch.Commands[index], b.stampLogFor(batch)
	if log == nil {
		return b.record(c, index)
	}
	first := log.written
	b.beginTimedPass(log)
	err := b.record(c, index)
	// Anything but a direct launch has ended that pass before doing its work.
	if c.Op != device.Launch || c.Indirect.Buffer != 0 {
		b.beginTimedPass(log)
	}
	b.outsidePass()
	if err == nil {
		log.commands = append(log.commands, stampedCommand{index, first, log.written - 1})
	}
	return err
}

func (b *Backend) beginTimedPass(log *stampLog) {
	b.rec.pass = b.dev.BeginTimedPass(b.outsidePass(), log.queries, log.written)
	log.written += 2
}

// stampLogFor returns a log of the batch being recorded that has room for another command, or nil.
func (b *Backend) stampLogFor(batch *device.Batch) *stampLog {
	s := &b.stamps
	if s.period == 0 || len(batch.Times) != len(batch.Commands) {
		return nil
	}
	if n := len(s.logs); n > 0 && s.logs[n-1].fence == batch.Fence && s.logs[n-1].written+stampsPerCommand <= stampsPerLog {
		return s.logs[n-1]
	}
	if len(s.free) == 0 && b.addStampLog() != nil {
		return nil
	}
	last := len(s.free) - 1
	log := s.free[last]
	log.fence, log.times, log.written, log.commands = batch.Fence, batch.Times, 0, log.commands[:0]
	s.logs, s.free = append(s.logs, log), s.free[:last]
	return log
}

func (b *Backend) addStampLog() error {
	log := new(stampLog)
	var errs [3]error
	b.dev.Try()
	log.queries = b.dev.NewQuerySet(stampsPerLog)
	errs[0] = b.catch()
	log.resolved, errs[1] = b.newBuffer(native.QueryResolve|native.CopySrc, stampsPerLog*stampSize)
	log.download, errs[2] = b.newBuffer(usages[device.Download], stampsPerLog*stampSize)
	if err := errors.Join(errs[:]...); err != nil {
		b.freeStampLog(log)
		return err
	}
	b.stamps.free = append(b.stamps.free, log)
	return nil
}

// unsubmittedStampLogs returns those of the recording.
func (b *Backend) unsubmittedStampLogs() []*stampLog {
	logs := b.stamps.logs
	first := len(logs)
	for first > 0 && logs[first-1].fence > b.submitted {
		first--
	}
	return logs[first:]
}

// resolveStamps ends a recording by copying its timestamps to where they can be read.
func (b *Backend) resolveStamps() {
	for _, log := range b.unsubmittedStampLogs() {
		b.dev.Resolve(b.outsidePass(), log.resolved.handle, log.queries, log.written)
		b.copyWords(log.download, 0, log.resolved, 0, int64(log.written*stampSize))
		b.rec.staging = append(b.rec.staging, log.download)
	}
}

// noteSubmitTime is called just before the recording is submitted.
func (b *Backend) noteSubmitTime() {
	if logs := b.unsubmittedStampLogs(); len(logs) > 0 {
		now := time.Now()
		for _, log := range logs {
			log.submitted = now
		}
	}
}

// forgetStamps drops the logs of an encoding that was not submitted.
func (b *Backend) forgetStamps() {
	s, dropped := &b.stamps, b.unsubmittedStampLogs()
	s.free, s.logs = append(s.free, dropped...), s.logs[:len(s.logs)-len(dropped)]
}

// readStamps fills in the times of the batches up to finished. A batch is placed on the host's clock as a whole, however
// many logs it has, so that its commands stay in order.
func (b *Backend) readStamps(finished device.Fence) {
	s := &b.stamps
	for len(s.logs) > 0 && s.logs[0].fence <= finished {
		log := s.logs[0]
		// Timestamps that cannot be read only leave their commands unmeasured.
		if data, err := b.mapBuffer(log.download); err == nil {
			s.addReadings(log, data)
		}
		s.free, s.logs = append(s.free, log), slices.Delete(s.logs, 0, 1)
		if len(s.logs) == 0 || s.logs[0].fence != log.fence {
			s.clock.Place(log.times, s.readings, log.submitted, time.Now())
			s.readings = s.readings[:0]
		}
		log.times = nil
	}
}

func (s *timestamps) addReadings(log *stampLog, data []byte) {
	for _, c := range log.commands {
		start, end := binary.LittleEndian.Uint64(data[c.first*stampSize:]), binary.LittleEndian.Uint64(data[c.last*stampSize:])
		// A driver may leave the timestamps of an empty pass at zero.
		if start == 0 || end == 0 {
			continue
		}
		if s.origin == 0 {
			s.origin = start
		}
		s.readings = append(s.readings, deviceclock.Reading{Index: c.index, Start: s.sinceOrigin(start), End: s.sinceOrigin(end)})
	}
}

func (s *timestamps) sinceOrigin(tick uint64) time.Duration {
	return time.Duration(float64(int64(tick-s.origin)) * s.period)
}

func (b *Backend) freeStampLog(log *stampLog) {
	b.dev.ReleaseQuerySet(log.queries)
	b.freeBuffer(log.resolved)
	b.freeBuffer(log.download)
}

func (b *Backend) closeStamps() {
	for _, log := range slices.Concat(b.stamps.logs, b.stamps.free) {
		b.freeStampLog(log)
	}
}
