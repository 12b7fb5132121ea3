package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
)

// A node's first line of output is readyPrefix and its address.
const readyPrefix = "ready at "

// process is a node that runs as a child of this program.
type process struct {
	command *exec.Cmd
	// The node leaves when stdin closes, which happens however this program ends.
	stdin   io.Closer
	address string
	killed  bool
}

// startProcess returns once the node is a member.
func startProcess(network networkOptions, options nodeOptions) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	command := exec.Command(self, "node", "--until-stdin-closes",
		"--etcd="+strings.Join(network.etcd, ","), "--prefix="+network.prefix, "--lease="+network.lease.String(),
		"--listen="+network.listen.Addr().String()+":0", "--ca="+network.ca, "--cert="+network.cert, "--key="+network.key,
		fmt.Sprint("--insecure=", network.insecure), fmt.Sprint("--verbose=", network.verbose),
		"--device="+options.device, fmt.Sprint("--budget=", int64(options.budget)), "--idle="+options.idle.String())
	command.Stderr = os.Stderr
	stdin, errIn := command.StdinPipe()
	stdout, errOut := command.StdoutPipe()
	if err := errors.Join(errIn, errOut); err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		return nil, errors.Join(errors.New("a node ended before it had joined"), command.Wait())
	}
	return &process{command: command, stdin: stdin, address: strings.TrimSpace(strings.TrimPrefix(line, readyPrefix))}, nil
}

// kill sends SIGKILL.
func (p *process) kill() error {
	p.killed = true
	return p.command.Process.Kill()
}

// stop waits until the process has gone. Unless it was killed, it must end without an error.
func (p *process) stop() error {
	err := errors.Join(p.stdin.Close(), p.command.Wait())
	if err != nil && !p.killed {
		return fmt.Errorf("node %s: %w", p.address, err)
	}
	return nil
}
