// Cluster is a scheduler across machines, on Proto.Actor's cluster. Each node embeds tarn under a budget, and each
// conversation is a grain with a cache in device memory. A node without room passes work on, and the conversations of
// one that dies are rebuilt on the others. docs/cluster.md says how to run it, and what limits it.
//
// The scheduler is grain.go, cache.go and conversation.go. etcd decides who is a member, and disthash where a grain lives.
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

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	if demoCommand().ExecuteContext(ctx) != nil {
		os.Exit(1)
	}
}

func demoCommand() *cobra.Command {
	// At full length the default load needs twice what three such nodes have, so work is passed on.
	d := demo{node: nodeOptions{budget: 2 << 20, idle: 10 * time.Second}}
	command := &cobra.Command{
		Use:               "cluster",
		Short:             "Start node processes, and an etcd unless one is named, and kill a node under a verified load",
		Args:              cobra.NoArgs,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		PreRunE:           func(*cobra.Command, []string) error { return d.check() },
		RunE:              func(command *cobra.Command, _ []string) error { return d.run(command.Context(), command.OutOrStdout()) },
	}
	d.network.addFlags(command.Flags())
	d.node.addFlags(command.Flags())
	d.load.addFlags(command.Flags())
	command.Flags().IntVar(&d.nodes, "nodes", 3, "how many node processes to start")
	command.Flags().BoolVar(&d.kill, "kill", true, "kill a node halfway")
	command.AddCommand(nodeCommand(), loadCommand())
	return command
}

func nodeCommand() *cobra.Command {
	var network networkOptions
	var untilStdinCloses bool
	options := nodeOptions{budget: 1 << 30, idle: 5 * time.Minute}
	command := &cobra.Command{
		Use:   "node --etcd URLS",
		Short: "Run one node until SIGINT or SIGTERM",
		Args:  cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error {
			return errors.Join(requireEtcd(network), network.check(), options.check())
		},
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, cancel := context.WithCancel(command.Context())
			defer cancel()
			if untilStdinCloses {
				go func() {
					_, _ = io.Copy(io.Discard, command.InOrStdin()) // An error ends the input too.
					cancel()
				}()
			}
			backend, err := devices[options.device]()
			if err != nil {
				return err
			}
			n, err := startNode(ctx, network, options, backend)
			if err != nil {
				return err
			}
			fmt.Fprintln(command.OutOrStdout(), readyPrefix+n.address())
			return n.serve(ctx)
		},
	}
	network.addFlags(command.Flags())
	options.addFlags(command.Flags())
	command.Flags().BoolVar(&untilStdinCloses, "until-stdin-closes", false, "also leave when standard input ends, so as not to outlive a parent")
	return command
}

func loadCommand() *cobra.Command {
	var network networkOptions
	var l load
	command := &cobra.Command{
		Use:   "load --etcd URLS",
		Short: "Hold conversations with running nodes, and verify every answer",
		Args:  cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error {
			return errors.Join(requireEtcd(network), network.check(), l.check())
		},
		RunE: func(command *cobra.Command, _ []string) error {
			return l.run(command.Context(), network, command.OutOrStdout())
		},
	}
	network.addFlags(command.Flags())
	l.addFlags(command.Flags())
	return command
}

func requireEtcd(network networkOptions) error {
	if len(network.etcd) == 0 {
		return fmt.Errorf("%w: --etcd must name the cluster's etcd", errUsage)
	}
	return nil
}
