package main

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/formats/stack"
	"github.com/tarn/tarn/internal/formats/trace"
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
	timeline := &view.Timeline{Title: filepath.Base(inputName(path)), Notes: v.trace.Notes, Budget: v.config.Budget, Source: view.FromCSV}
	if v.trace.Stacks != nil {
		timeline.Source = view.FromSnapshot
	}
	for _, sample := range v.trace.PeerSeries {
		timeline.Peer = append(timeline.Peer, view.Sample(sample))
	}
	result, failure := v.replay("null", replay.Options{Listener: v.listener(timeline)})
	if result.Plan != nil {
		timeline.Plan = &view.Plan{Reserved: result.Plan.Reserved(), LowerBound: result.Plan.LowerBound()}
	}
	if failure != nil {
		if v.cmd.Context().Err() != nil || errors.As(failure, new(inputError)) {
			return failure
		}
		// The moment at which memory ran out is the one most worth seeing.
		timeline.Failure = v.describe(failure)
		if v.plan && result.Plan == nil {
			// The request may lie anywhere in the trace, so none of PyTorch's samples is known to belong to it.
			timeline.Peer = nil
			timeline.Notes = append(timeline.Notes, "The failure came while the trace was being planned, so nothing was replayed. "+
				"Leave --plan out to see the events before it.")
		}
		failure = fmt.Errorf("%w\nThe page opens at this point, which by its count is %s", failure, timeline.FailureMoment())
	}
	if err := v.write(timeline); err != nil {
		return err
	}
	return failure
}

func (v *viewRun) listener(timeline *view.Timeline) replay.Listener {
	follower := view.NewFollower(timeline)
	made := 0 // a trace's allocations are made in order
	return func(e tarn.Event, name string) {
		var calls *stack.Stack
		if e.Kind == tarn.BufferAllocated {
			calls = v.stackOf(made)
			made++
		}
		follower.FollowReplayed(core.Event{
			Kind: core.EventKind(e.Kind), Buffer: e.Buffer, Page: e.Page, Offset: e.Offset, Size: e.Size, Stream: e.Stream, Label: e.Label,
		}, name, calls)
	}
}

func (v *viewRun) stackOf(alloc int) *stack.Stack {
	if v.trace.Stacks == nil {
		return nil
	}
	return v.trace.Stacks[alloc]
}

func (v *viewRun) describe(err error) *view.Failure {
	failure := &view.Failure{Message: err.Error(), OutOfMemory: errors.Is(err, tarn.ErrOutOfMemory)}
	if at, ok := errors.AsType[*replay.EventError](err); ok {
		failure.Message = at.Err.Error()
		if v.trace.Events[at.Event-1].Kind == trace.KindAlloc {
			a := v.trace.Allocs[at.Alloc]
			failure.Request = &view.Request{Name: a.ID, Size: a.Bytes, Stream: v.trace.Streams[a.Stream], Label: a.Label, Stack: v.stackOf(at.Alloc)}
		}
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
