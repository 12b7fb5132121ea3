package replay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/null"
	"github.com/tarn/tarn/internal/formats/trace"
	"github.com/tarn/tarn/internal/formats/units"
)

// Options say how to replay. The zero value makes one plain pass.
type Options struct {
	// Passes is how often the trace is replayed in the one service. 0 means once.
	Passes int
	// Verify is [Player.Verify]. It needs a device that holds bytes, and no dry run.
	Verify bool
	// Dry makes it a dry run.
	Dry bool
	// Plan serves every pass from a plan, which is made in another service.
	Plan bool
	// Time adds further passes, which are timed.
	Time bool
	// Listener, if not nil, gets the events of the first pass, up to the trace's last.
	Listener Listener
	// Progress, if not nil, is told now and then how many events are done, over all of Passes.
	Progress func(events int64)
}

// Result is what a replay measured.
type Result struct {
	// Passes has the figures of each pass, without the release of what the trace leaves live.
	Passes []Figures
	// Report describes the service at the end of the first pass.
	Report tarn.Report
	// NanosPerPair is the median timed pass's time for each allocation and its release.
	NanosPerPair float64
	// Plan is the plan that was made, even if the replay then failed.
	Plan *tarn.Plan
}

// ErrConfig means that the service could not be opened as configured.
var ErrConfig = errors.New("unusable settings")

// Run replays a trace in a service of its own, and closes config.Backend. Periodic cleanup is off, since the
// figures would otherwise depend on the clock.
func Run(ctx context.Context, config tarn.Config, t *trace.Trace, options Options) (result Result, err error) {
	config.CleanupInterval = -1
	err = withPlayer(config, t, func(p *Player) error {
		var plan *tarn.Plan
		if options.Plan {
			plan, err = makePlan(ctx, p.service.Device(), config.Persistence, t)
			if err != nil {
				return fmt.Errorf("planning: %w", err)
			}
		}
		if options.Dry {
			defer p.service.BeginDryRun()()
		}
		result, err = p.measure(ctx, plan, options)
		result.Plan = plan
		if err == nil && options.Time {
			result.NanosPerPair, err = p.time(ctx)
		}
		return err
	})
	return result, err
}

func withPlayer(config tarn.Config, t *trace.Trace, use func(*Player) error) error {
	service, err := tarn.Open(config)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrConfig, err)
	}
	p, err := New(service, t)
	if err == nil {
		err = use(p)
	}
	// A pass that fails leaves buffers live, which is no news.
	if closed := service.Close(); err == nil {
		return closed
	}
	return err
}

// standIn has another device's limits, so that a plan made on it suits that device.
type standIn struct {
	*null.Backend
	info device.Info
}

func (s standIn) Info() device.Info { return s.info }

// makePlan records a dry run without the budget or the layout, which the unplanned pass need not fit.
func makePlan(ctx context.Context, target device.Info, persistence tarn.Persistence, t *trace.Trace) (plan *tarn.Plan, err error) {
	config := tarn.Config{
		Backend: standIn{null.New(null.Options{}), target}, Persistence: persistence, NoRelocation: true, CleanupInterval: -1,
	}
	err = withPlayer(config, t, func(p *Player) error {
		defer p.service.BeginDryRun()()
		finish, err := p.service.RecordPlan()
		if err != nil {
			return err
		}
		if err := p.Play(ctx); err != nil {
			return err
		}
		plan, err = finish(ctx)
		if err != nil {
			return err
		}
		return errors.Join(ctx.Err(), p.Finish(ctx))
	})
	return plan, err
}

func (p *Player) measure(ctx context.Context, plan *tarn.Plan, options Options) (result Result, err error) {
	m := &meter{pages: map[uint64]bool{}, listener: options.Listener}
	stop, err := p.service.Observe(func(e tarn.Event) {
		id := ""
		if e.Kind == tarn.BufferAllocated {
			id = p.Current().ID
		}
		m.follow(e, id)
	})
	if err != nil {
		return result, err
	}
	defer stop()
	if err := p.service.UsePlan(plan); err != nil {
		if plan != nil {
			err = fmt.Errorf("the plan needs %s: %w", units.Format(plan.Reserved()), err)
		}
		return result, err
	}
	p.Verify = options.Verify
	for pass := range max(options.Passes, 1) {
		if options.Progress != nil {
			p.Progress = func(events int) { options.Progress(int64(pass)*int64(len(p.ops)) + int64(events)) }
		}
		p.service.RewindPlan()
		if err := p.Play(ctx); err != nil {
			if pass > 0 {
				err = fmt.Errorf("pass %d, %w", pass+1, err)
			}
			return result, err
		}
		result.Passes = append(result.Passes, m.take())
		if pass == 0 {
			result.Report, err = p.service.Report()
			if err != nil {
				return result, err
			}
		}
		if err := p.Finish(ctx); err != nil {
			return result, err
		}
		m.take()
	}
	return result, nil
}

// Timing takes at least minTimed passes, and goes on for timeGoal unless it reaches maxTimed.
const (
	warmUpPasses = 2
	minTimed     = 5
	maxTimed     = 1001
	timeGoal     = 500 * time.Millisecond
)

func (p *Player) time(ctx context.Context) (nanosPerPair float64, err error) {
	if len(p.trace.Allocs) == 0 {
		return 0, nil
	}
	p.Verify, p.Progress = false, nil
	var times []time.Duration
	var total time.Duration
	for pass := -warmUpPasses; pass < minTimed || pass < maxTimed && total < timeGoal; pass++ {
		p.service.RewindPlan()
		start := time.Now()
		err = p.Play(ctx)
		if err == nil {
			err = p.Finish(ctx)
		}
		if err != nil {
			return 0, fmt.Errorf("while timing, %w", err)
		}
		if took := time.Since(start); pass >= 0 {
			times, total = append(times, took), total+took
		}
	}
	slices.Sort(times)
	return float64(times[len(times)/2]) / float64(len(p.trace.Allocs)), nil
}
