package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn/internal/engine/planner"
	"github.com/tarn/tarn/internal/formats/problem"
	"github.com/tarn/tarn/internal/formats/table"
)

type planRun struct {
	files
	capacity size
	timeout  time.Duration
}

func planCommand() *cobra.Command {
	p := new(planRun)
	p.cmd = &cobra.Command{
		Use:   "plan PROBLEM.csv",
		Short: "Give offsets to buffers whose lifetimes are known",
		Long: "Give offsets to buffers whose lifetimes are known, in MiniMalloc's CSV format: id,lower,upper,size.\n" +
			"The solution goes to standard output. If it does not fit, the best plan is printed and the status is 1.",
		Args: oneFile("problem"),
		RunE: func(_ *cobra.Command, args []string) error { return p.run(args[0]) },
	}
	p.cmd.Flags().Var(&p.capacity, "capacity", "stop at the first plan that fits this size (default the lowest plan possible)")
	p.cmd.Flags().DurationVar(&p.timeout, "timeout", 10*time.Second, "time limit for the whole run")
	return p.cmd
}

func (p *planRun) run(path string) error {
	start := time.Now()
	if p.timeout < 0 {
		return badInput("--timeout is %v, and cannot be negative", p.timeout)
	}
	var file problem.Problem
	if err := p.read(path, func(r io.Reader) (err error) {
		file, err = problem.Read(r, planner.MaxItems)
		return err
	}); err != nil {
		return err
	}
	p.warn(path, file.Warnings)
	buffers := file.Buffers
	items := make([]planner.Item, len(buffers))
	for i, b := range buffers {
		items[i] = planner.Item{Lower: b.Lower, Upper: b.Upper, Size: b.Size}
	}

	// The search stops early enough for the plan to be printed within the timeout.
	printing := min(p.timeout/20, 50*time.Millisecond) + time.Duration(len(buffers))*time.Microsecond
	ctx, cancel := context.WithDeadline(p.cmd.Context(), start.Add(p.timeout-printing))
	defer cancel()
	layout, err := planner.Fit(ctx, items, int64(p.capacity))
	if item, ok := errors.AsType[*planner.ItemError](err); ok {
		err = fmt.Errorf("buffer %s: %w", table.Excerpt(buffers[item.Index].ID), item.Err)
	}
	if err != nil {
		return badInput("%s: %w", inputName(path), err)
	}
	if err := problem.Write(p.cmd.OutOrStdout(), buffers, layout.Offsets); err != nil {
		return err
	}

	quality := fmt.Sprint("lower bound ", layout.LowerBound)
	if layout.Optimal {
		quality = "optimal"
	}
	fmt.Fprintf(p.cmd.ErrOrStderr(), "buffers %d, height %d, %s, in %v\n",
		len(buffers), layout.Height, quality, time.Since(start).Round(time.Millisecond))
	switch {
	case p.capacity == 0 || layout.Height <= int64(p.capacity) || p.cmd.Context().Err() != nil:
		return p.cmd.Context().Err()
	case layout.Impossible:
		return fmt.Errorf("does not fit: no plan within %d bytes exists", p.capacity)
	}
	return fmt.Errorf("does not fit: no plan within %d bytes was found in %v; a longer --timeout may find one", p.capacity, p.timeout)
}
