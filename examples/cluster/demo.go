package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"
)

const maxDemoNodes = 64

// demo runs a whole cluster on one machine.
type demo struct {
	network networkOptions
	node    nodeOptions
	load    loadOptions
	nodes   int
	kill    bool
}

func (d *demo) check() error {
	switch {
	case d.nodes < 1 || d.nodes > maxDemoNodes:
		return fmt.Errorf("%w: --nodes must be 1 to %d", errUsage, maxDemoNodes)
	case d.nodes == 1 && d.kill:
		return fmt.Errorf("%w: a single node needs --kill=false", errUsage)
	}
	return errors.Join(d.network.check(), d.node.check(), d.load.check())
}

func (d *demo) run(ctx context.Context, out io.Writer) (err error) {
	network := d.network
	if len(network.etcd) == 0 {
		etcd, errStart := startEtcd()
		if errStart != nil {
			return errStart
		}
		defer func() { err = errors.Join(err, etcd.close()) }()
		network.etcd = []string{etcd.url()}
	}

	nodes := make([]*process, d.nodes)
	var starting errgroup.Group
	for i := range nodes {
		starting.Go(func() (err error) {
			nodes[i], err = startProcess(network, d.node)
			return err
		})
	}
	err = starting.Wait()
	nodes = slices.DeleteFunc(nodes, func(p *process) bool { return p == nil })
	defer func() {
		for _, p := range nodes {
			err = errors.Join(err, p.stop())
		}
	}()
	if err != nil {
		return err
	}
	for _, p := range nodes {
		fmt.Fprintf(out, "%s is process %d, with %s on %s\n", p.address, p.command.Process.Pid, &d.node.budget, d.node.device)
	}

	l := &load{loadOptions: d.load}
	var errKill error
	if d.kill {
		// The first node to bring a conversation halfway dies with that cache, while the others' turns are under way.
		l.afterTurn = func(turn int, node string) {
			victim := slices.IndexFunc(nodes, func(p *process) bool { return p.address == node })
			if 2*turn >= d.load.turns && victim >= 0 {
				l.afterTurn, errKill = nil, nodes[victim].kill()
				fmt.Fprintf(out, "killed %s\n", node)
			}
		}
	}
	err = l.run(ctx, network, out)
	return errors.Join(err, errKill)
}
