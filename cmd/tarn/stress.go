package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/tools/stress"
)

// stressPatience is far above any operation's time, even on a software GPU that shares its cores.
const stressPatience = time.Minute

type stressRun struct {
	stress.Options
	device choice
	lanes  int
	json   bool
}

func stressCommand() *cobra.Command {
	s := &stressRun{device: deviceOf("auto", "host", "wgpu", "cuda")}
	cmd := &cobra.Command{
		Use:   "stress",
		Short: "Check every read while many launchers share a device",
		Long: "Run concurrent launchers of every priority that share buffers under a tight budget, and check every read.\n" +
			"Then run tenants that wait for memory, abort their work and close their accounts.\n" +
			"The status is 1 after a wrong read, a refusal of what fits, a limit passed, a leak, a misuse of the device,\n" +
			"or a hang, which prints every goroutine.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return s.run(cmd) },
	}
	flags := cmd.Flags()
	flags.Var(&s.device, "device", "the device; auto is wgpu if that finds a GPU, and otherwise the host; an address is that of 'tarn serve'")
	flags.IntVar(&s.Streams, "streams", 8, "number of launchers, each with a stream")
	flags.IntVar(&s.lanes, "lanes", 4, "number of lanes, if the device is the host")
	flags.DurationVar(&s.Duration, "duration", 10*time.Second, "how long to run")
	flags.Uint64Var(&s.Seed, "seed", 1, "decides each launcher's operations, but not how they interleave")
	flags.BoolVar(&s.Faults, "faults", false, "inject faults throughout, and lose the device at the end")
	flags.BoolVar(&s.json, "json", false, "print one JSON object")
	return cmd
}

func (s *stressRun) run(cmd *cobra.Command) (err error) {
	switch {
	case s.Streams < 1 || s.Streams > stress.MaxStreams:
		return badInput("--streams is %d, and must be from 1 to %d", s.Streams, stress.MaxStreams)
	case s.lanes < 1 || s.lanes > device.MaxLanes:
		return badInput("--lanes is %d, and must be from 1 to %d", s.lanes, device.MaxLanes)
	case s.Duration <= 0:
		return badInput("--duration is %v, and must be positive", s.Duration)
	}
	s.Backend, err = openDevice(s.device.value, deviceOptions{lanes: s.lanes})
	if err != nil {
		return err
	}
	// However short the run, it does enough for its passing to mean something.
	s.Operations, s.Patience, s.Dump = 1000, stressPatience, cmd.ErrOrStderr()
	result, err := stress.Run(cmd.Context(), s.Options)
	if err == nil {
		err = cmd.Context().Err()
	}
	if s.json {
		return errors.Join(err, writeJSON(cmd.OutOrStdout(), result))
	}
	return errors.Join(err, writeStress(cmd.OutOrStdout(), result))
}

func writeStress(w io.Writer, r stress.Result) error {
	var text strings.Builder
	for _, row := range [][2]string{
		{"device", r.Device},
		{"operations", humanize.Comma(r.Operations)},
		{"faults injected", humanize.Comma(r.FaultsInjected)},
		{"right reads", humanize.Comma(r.RightReads)},
		{"explained errors", humanize.Comma(r.ExplainedErrors)},
		{"out of memory", humanize.Comma(r.OutOfMemory)},
		{"moves", humanize.Comma(r.Moves)},
		{"resizes", humanize.Comma(r.Resizes)},
		{"spilled", bytesText(r.SpilledBytes)},
		{"replays", humanize.Comma(r.Replays)},
		{"plan hits", humanize.Comma(r.PlanHits)},
		{"waits", humanize.Comma(r.Waits)},
		{"cancelled waits", humanize.Comma(r.CancelledWaits)},
		{"at a limit", humanize.Comma(r.AtLimit)},
		{"aborted", humanize.Comma(r.Aborted)},
		{"closed accounts", humanize.Comma(r.ClosedAccounts)},
		{"wrong reads", humanize.Comma(r.WrongReads)},
		{"leaked", bytesText(r.LeakedBytes)},
	} {
		fmt.Fprintf(&text, "%-18s%s\n", row[0], row[1])
	}
	_, err := io.WriteString(w, text.String())
	return err
}
