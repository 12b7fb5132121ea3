package main

import "github.com/spf13/cobra"

func commands() []*cobra.Command {
	return []*cobra.Command{
		replayCommand(),
		planCommand(),
		viewCommand(),
		doctorCommand(),
		stressCommand(),
		serveCommand(),
	}
}
