// Command tarn replays allocation traces through tarn, plans and draws them, stresses or serves a device, and checks
// that the GPU can be used. docs/tools.md is its reference.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

// The exit statuses.
const (
	exitDone     = 0
	exitFailed   = 1
	exitBadInput = 2
)

// grace is how long an interrupted command has to finish its output. One that is blocked on a pipe never would.
const grace = time.Second

// stopsItself annotates a command that has a time limit of its own instead.
const stopsItself = "stops itself"

func main() {
	// Signals stay caught to the end, since tools such as timeout(1) send each one twice.
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := make(chan int, 2)
	context.AfterFunc(ctx, func() {
		if cmd, _, err := rootCommand().Find(os.Args[1:]); err == nil && cmd.Annotations[stopsItself] != "" {
			return
		}
		time.Sleep(grace)
		fmt.Fprintln(os.Stderr, "tarn: interrupted")
		status <- exitFailed
	})
	go func() { status <- execute(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr) }()
	os.Exit(<-status)
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "tarn",
		Short: "Replay, plan and view GPU allocation traces, and share a GPU between processes",
		Long: "Replay, plan and view GPU allocation traces, and share a GPU between processes.\n\n" +
			"Sizes are plain bytes, or have a unit as in 512MiB or 2GB.\n" +
			"The exit status is 0 when done, 1 after a failure, and 2 for bad usage or input.",
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{HiddenDefaultCmd: true},
	}
	root.AddCommand(commands()...)
	// Cobra's own help command succeeds for a name that it does not know.
	root.InitDefaultHelpCmd()
	if help, _, err := root.Find([]string{"help"}); err == nil {
		help.Args = func(_ *cobra.Command, args []string) error {
			_, _, err := root.Find(args)
			return err
		}
	}
	return root
}

// execute runs a command line and returns its exit status. An error from a command's RunE is a failure, unless it
// comes from badInput.
func execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := rootCommand()
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	if len(args) == 0 {
		fmt.Fprint(stderr, root.UsageString())
		return exitBadInput
	}
	root.SetArgs(args)
	parsed := false
	root.PersistentPreRun = func(*cobra.Command, []string) { parsed = true }

	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return exitDone
	case !parsed:
		fmt.Fprintf(stderr, "%s: %v\nRun '%[1]s --help' for usage.\n", cmd.CommandPath(), err)
		return exitBadInput
	case errors.Is(err, context.Canceled):
		err = errors.New("interrupted")
	}
	fmt.Fprintf(stderr, "%s: %v\n", cmd.CommandPath(), err)
	if errors.As(err, new(inputError)) {
		return exitBadInput
	}
	return exitFailed
}

// inputError is a fault in the command line or in a file that it names.
type inputError struct{ error }

func (e inputError) Unwrap() error { return e.error }

// badInput is fmt.Errorf for errors that end in exit status 2.
func badInput(format string, args ...any) error { return inputError{fmt.Errorf(format, args...)} }
