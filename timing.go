package tarn

import (
	"io"
	"sync"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/tools/timing"
)

// KernelTime is the time that one launch took on the device.
type KernelTime struct {
	// Kernel and Stream are names.
	Kernel, Stream string
	// Duration is measured by the device. Start is estimated from it, since a GPU has a clock of its own.
	Start    time.Time
	Duration time.Duration
	// Failed is set if the launch failed, or ran on bytes that an earlier failure had left unwritten.
	Failed bool
}

// ObserveKernels calls receive for each launch that the device runs and times, until stop is called. A stream's launches
// come in order, each when tarn finds it finished, and so before a read or a Sync that waits for it returns. Calls come
// one at a time, while the service waits: receive must be quick, and must not use the service or call stop.
//
// Timing never waits for the device, but it slows small launches. It fails with [ErrUnsupported] unless the backend
// declares [device.Abilities.Timing].
func (s *Service) ObserveKernels(receive func(KernelTime)) (stop func(), err error) {
	switch err := s.engine.Shared.Err(); {
	case err != nil:
		return nil, err
	case receive == nil:
		return nil, core.Errorf(ErrInvalid, "ObserveKernels needs a function")
	case !device.AbilitiesOf(s.backend).Timing:
		return nil, core.Errorf(ErrUnsupported, "the backend of %q does not time its kernels", s.info.Name)
	}
	return s.watchSpans(func(span core.Span) {
		if span.Kind == core.KernelSpan && !span.Unmeasured {
			receive(KernelTime{span.Name, span.Stream, span.Start, span.End.Sub(span.Start), span.Outcome == core.Failed})
		}
	}), nil
}

// RecordTimeline writes a Chrome trace to w, which Perfetto opens, until stop is called. Each stream has a track for its
// kernels and transfers, timed as for [Service.ObserveKernels], and others for its moves, spills and restores, and for
// its callers' waits. A counter follows the bytes that are live, reserved and spilled. Work that was skipped, or that the
// backend cannot time, is a mark at the moment of its submission.
//
// It uses bounded memory, so a slow w slows the service. stop leaves out work that has not finished, and returns the
// first error of w.
func (s *Service) RecordTimeline(w io.Writer) (stop func() error, err error) {
	if w == nil {
		return nil, core.Errorf(ErrInvalid, "RecordTimeline needs a writer")
	}
	recorder := timing.NewRecorder(w, s.info.Name)
	stopEvents, err := s.engine.Observe(recorder.Event)
	if err != nil {
		return nil, err
	}
	stopSpans := s.watchSpans(recorder.Span)
	return sync.OnceValue(func() error {
		stopSpans()
		stopEvents()
		return recorder.Close()
	}), nil
}

func (s *Service) watchSpans(receive func(core.Span)) (stop func()) {
	unwatch := s.engine.Shared.WatchSpans(receive)
	return func() {
		s.engine.Device.Poll() // Work that nobody has waited for may have finished unseen.
		unwatch()
	}
}
