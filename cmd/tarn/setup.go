package main

import (
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/dynamic"
	"github.com/tarn/tarn/internal/engine/planner"
	"github.com/tarn/tarn/internal/formats/trace"
	"github.com/tarn/tarn/internal/tools/replay"
)

// alignment is that of the null and host devices, and the greatest that WebGPU allows.
const alignment = 256

var presets = map[string]dynamic.Preset{
	"adaptive": dynamic.Adaptive, "largest": dynamic.Largest, "exclusive": dynamic.ExclusiveClasses,
}

// setup is all that decides where a trace's allocations go. Replay and view share it, so their figures agree.
type setup struct {
	files
	maxBuffer, budget  size
	pools              choice
	noRelocation, plan bool
	configPath         string
	gpu                int

	// load sets these.
	config tarn.Config
	trace  *trace.Trace
}

func (s *setup) register(cmd *cobra.Command) {
	s.cmd, s.pools = cmd, oneOf("adaptive", "largest", "exclusive")
	flags := cmd.Flags()
	flags.Var(&s.maxBuffer, "max-buffer", "largest device buffer (default 2047MiB, or the GPU's limit)")
	flags.Var(&s.budget, "budget", "hard limit on reserved bytes")
	flags.Var(&s.pools, "pools", "tarn's pools, CubeCL's growth rule, or one page per allocation")
	flags.BoolVar(&s.noRelocation, "no-relocation", false, "never move an allocation")
	flags.BoolVar(&s.plan, "plan", false, "record the trace, plan it, then replay from the plan")
	flags.StringVar(&s.configPath, "config", "", "read the budget and layout from a JSON `file`; other flags override it")
	flags.IntVar(&s.gpu, "gpu", 0, "which GPU to take from a PyTorch snapshot (default the busiest)")
}

// load reads the settings and the trace.
func (s *setup) load(path string) error {
	given := s.cmd.Flags().Changed
	switch {
	case given("max-buffer") && s.maxBuffer < alignment:
		return badInput("--max-buffer must be at least %d bytes", alignment)
	case s.gpu < 0:
		return badInput("--gpu is %d, and GPUs are numbered from 0", s.gpu)
	case s.configPath == "-" && path == "-":
		return badInput("the trace and --config cannot both be standard input")
	case !given("gpu"):
		s.gpu = trace.BusiestDevice
	}
	if given("config") {
		if err := s.read(s.configPath, func(r io.Reader) (err error) {
			s.config, err = tarn.ReadConfig(r)
			return err
		}); err != nil {
			return err
		}
	}
	if given("budget") {
		s.config.Budget = int64(s.budget)
	}
	if given("pools") {
		s.config.Layout = tarn.Layout{Preset: presets[s.pools.value]}
	}
	if given("no-relocation") {
		s.config.NoRelocation = s.noRelocation
	}
	options := trace.Options{Device: s.gpu}
	if s.plan {
		options.MaxAllocs = planner.MaxItems
	}
	return s.read(path, func(r io.Reader) (err error) {
		s.trace, err = trace.Read(r, options)
		if err == nil {
			s.warn(path, s.trace.Warnings)
		}
		return err
	})
}

// replay replays the trace that was loaded.
func (s *setup) replay(deviceName string, options replay.Options) (result replay.Result, err error) {
	s.config.Backend, err = openDevice(deviceName, deviceOptions{maxBuffer: int64(s.maxBuffer)})
	if err != nil {
		return result, err
	}
	bar := newProgress(s.cmd.ErrOrStderr(), int64(len(s.trace.Events))*int64(max(options.Passes, 1)), "replaying")
	defer func() { _ = bar.Finish() }() // a bar that cannot be drawn harms nothing
	options.Plan, options.Progress = s.plan, func(events int64) { _ = bar.Set64(events) }
	result, err = replay.Run(s.cmd.Context(), s.config, s.trace, options)
	if errors.Is(err, replay.ErrConfig) {
		return result, badInput("%w", err)
	}
	return result, err
}
