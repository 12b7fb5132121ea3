package main

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/tools/replay"
	"github.com/tarn/tarn/internal/tools/view"
)

type viewRun struct {
	setup
	output string
}

func viewCommand() *cobra.Command {
	v := new(viewRun)
	cmd := &cobra.Command{
		Use:   "view TRACE -o FILE.html",
		Short: "Draw a trace's memory as one HTML page that works offline",
		Long: "Replay a trace on the null device, and draw its memory as one HTML page that works offline.\n" +
			"TRACE is CSV or a PyTorch snapshot, plain or gzipped, or - for standard input.",
		Example: "  tarn view bench/traces/resnet50-train.csv.gz -o resnet50.html",
		Args:    oneFile("trace"),
		RunE:    func(_ *cobra.Command, args []string) error { return v.run(args[0]) },
	}
	v.register(cmd)
	cmd.Flags().StringVarP(&v.output, "output", "o", "", "the `file` to write, or - for standard output")
	return cmd
}

func (v *viewRun) run(path string) error {
	if v.output == "" {
		return badInput("name the page to write, as in -o memory.html")
	}
	if err := v.load(path); err != nil {
		return err
	}
	timeline := &view.Timeline{Title: filepath.Base(inputName(path)), Notes: v.trace.Notes}
	for _, sample := range v.trace.PeerSeries {
		timeline.Peer = append(timeline.Peer, view.Sample(sample))
	}
	follower := view.NewFollower(timeline)
	_, failure := v.replay("null", replay.Options{Listener: func(e tarn.Event, name string) {
		follower.Follow(core.Event{
			Kind: core.EventKind(e.Kind), Buffer: e.Buffer, Page: e.Page, Offset: e.Offset, Size: e.Size, Stream: e.Stream, Label: e.Label,
		}, name)
	}})
	if failure != nil {
		if v.cmd.Context().Err() != nil || errors.As(failure, new(inputError)) {
			return failure
		}
		// The moment at which memory ran out is the one most worth seeing.
		timeline.Notes = append(timeline.Notes, "The replay stopped early: "+failure.Error())
		failure = fmt.Errorf("%w\nThe page ends at this point", failure)
	}
	if err := v.write(timeline); err != nil {
		return err
	}
	return failure
}

func (v *viewRun) write(timeline *view.Timeline) error {
	if v.output == "-" {
		return timeline.WriteHTML(v.cmd.OutOrStdout())
	}
	file, err := v.create(v.output)
	if err != nil {
		return err
	}
	if err := errors.Join(timeline.WriteHTML(file), file.Close()); err != nil {
		return fmt.Errorf("cannot write the page: %w", err)
	}
	return nil
}
