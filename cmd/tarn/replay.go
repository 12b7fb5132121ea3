package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/tarn/tarn/internal/tools/replay"
)

const maxPasses = 100_000

type replayRun struct {
	setup
	options replay.Options
	device  choice
	logPath string
	json    bool
}

func replayCommand() *cobra.Command {
	r := &replayRun{device: deviceOf("null", "host", "wgpu", "cuda")}
	cmd := &cobra.Command{
		Use:   "replay TRACE",
		Short: "Send an allocation trace through tarn and report its memory",
		Long: "Send an allocation trace through tarn, one event at a time, and report its memory.\n" +
			"TRACE is CSV or a PyTorch snapshot, plain or gzipped, or - for standard input.",
		Example: "  tarn replay bench/traces/resnet50-train.csv.gz",
		Args:    oneFile("trace"),
		RunE:    func(_ *cobra.Command, args []string) error { return r.run(args[0]) },
	}
	r.register(cmd)
	flags := cmd.Flags()
	flags.Var(&r.device, "device", "null counts buffers and holds no bytes; an address is that of 'tarn serve'")
	flags.BoolVar(&r.options.Verify, "verify", false, "write a pattern into both ends of each allocation and check it at release")
	flags.BoolVar(&r.options.Dry, "dry", false, "dry run: the same bookkeeping, but no device buffer")
	flags.BoolVar(&r.options.Time, "time", false, "replay again, warm, and report the time per allocation and release")
	flags.IntVar(&r.options.Passes, "passes", 1, "replay this many times in one service, and report each pass")
	flags.StringVar(&r.logPath, "log", "", "write the placement log to a `file`")
	flags.BoolVar(&r.json, "json", false, "print one JSON object")
	return cmd
}

func (r *replayRun) run(path string) error {
	switch {
	case r.options.Verify && r.options.Dry:
		return badInput("--verify needs real bytes, and --dry has none")
	case r.options.Verify && r.device.value == "null":
		return badInput("--verify needs real bytes, and the null device has none; add --device host, wgpu or cuda")
	case r.options.Passes < 1 || r.options.Passes > maxPasses:
		return badInput("--passes is %d, and must be from 1 to %d", r.options.Passes, maxPasses)
	case r.logPath == "-":
		return badInput("--log needs a file, since the figures go to standard output")
	}
	if err := r.load(path); err != nil {
		return err
	}
	result, err := r.replayAndLog()
	if err != nil {
		return err
	}
	report := r.summarize(result)
	if r.json {
		return writeJSON(r.cmd.OutOrStdout(), report)
	}
	_, err = io.WriteString(r.cmd.OutOrStdout(), report.String())
	return err
}

// replayAndLog keeps the log of a replay that fails, since it shows what led there.
func (r *replayRun) replayAndLog() (replay.Result, error) {
	if !r.cmd.Flags().Changed("log") {
		return r.replay(r.device.value, r.options)
	}
	file, err := r.create(r.logPath)
	if err != nil {
		return replay.Result{}, err
	}
	log := replay.NewLog(file)
	r.options.Listener = log.Follow
	result, err := r.replay(r.device.value, r.options)
	if unwritten := errors.Join(log.Flush(), file.Close()); unwritten != nil {
		err = errors.Join(err, fmt.Errorf("cannot write the log: %w", unwritten))
	}
	return result, err
}

// replayReport has the first pass's figures. Each of its other keys is left out where it does not apply.
type replayReport struct {
	replay.Figures
	NanosPerPair  *float64         `json:"ns_per_pair,omitempty"`
	Device        string           `json:"device,omitempty"`
	CreateNanos   *int64           `json:"create_ns,omitempty"`
	MoveNanos     *int64           `json:"move_ns,omitempty"`
	PlanFallbacks *int64           `json:"plan_fallbacks,omitempty"`
	PyTorchPeak   int64            `json:"pytorch_peak_reserved,omitempty"`
	Passes        []replay.Figures `json:"passes,omitempty"`
	Notes         []string         `json:"notes,omitempty"`
}

func (r *replayRun) summarize(result replay.Result) replayReport {
	report := replayReport{Figures: result.Passes[0], PyTorchPeak: r.trace.PeerReserved, Notes: r.trace.Notes}
	if r.options.Time {
		report.NanosPerPair = new(math.Round(result.NanosPerPair*100) / 100)
	}
	if r.device.value != "null" {
		report.Device = result.Report.Device
		report.CreateNanos, report.MoveNanos = &result.Report.Totals.CreateNanos, &result.Report.Totals.MoveNanos
	}
	if r.plan {
		report.PlanFallbacks = new(result.Report.Plan.Mismatched + result.Report.Plan.Occupied)
	}
	if r.cmd.Flags().Changed("passes") {
		report.Passes = result.Passes
	}
	return report
}

func (r replayReport) String() string {
	var b strings.Builder
	line := func(name, value string) { fmt.Fprintf(&b, "%-17s %s\n", name, value) }
	reserved := func(bytes int64) string {
		if r.PeakLive == 0 {
			return bytesText(bytes)
		}
		return fmt.Sprintf("%s, %.3f times live", bytesText(bytes), float64(bytes)/float64(r.PeakLive))
	}
	took := func(nanos *int64) string {
		if nanos == nil {
			return ""
		}
		return ", in " + time.Duration(*nanos).Round(time.Microsecond).String()
	}
	if r.Device != "" {
		line("device", r.Device)
	}
	line("allocations", humanize.Comma(r.Allocs))
	line("peak live", bytesText(r.PeakLive))
	line("peak reserved", reserved(r.PeakReserved))
	if r.PyTorchPeak > 0 {
		line("PyTorch reserved", reserved(r.PyTorchPeak))
	}
	line("buffers created", humanize.Comma(r.BuffersCreated)+", of "+bytesText(r.BytesCreated)+took(r.CreateNanos))
	line("moved", bytesText(r.BytesMoved)+took(r.MoveNanos))
	if r.PlanFallbacks != nil {
		line("plan fallbacks", humanize.Comma(*r.PlanFallbacks))
	}
	if r.NanosPerPair != nil {
		line("alloc and free", fmt.Sprintf("%.1f ns", *r.NanosPerPair))
	}
	for i, pass := range r.Passes {
		line(fmt.Sprint("pass ", i+1), fmt.Sprintf("%d created, peak %s", pass.BuffersCreated, reserved(pass.PeakReserved)))
	}
	for _, note := range r.Notes {
		fmt.Fprintf(&b, "\n%s\n", note)
	}
	return b.String()
}
