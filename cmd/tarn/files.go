package main

import (
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/spf13/cobra"
)

// files opens a command's files, and keeps an output from replacing an input.
type files struct {
	cmd    *cobra.Command
	inputs []fs.FileInfo
}

// read passes a file, or standard input for "-", to parse. Any error is bad input.
func (f *files) read(path string, parse func(io.Reader) error) error {
	in := f.cmd.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return badInput("%w", err)
		}
		defer func() { _ = file.Close() }() // it was only read
		in = file
	}
	if file, ok := in.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			f.inputs = append(f.inputs, info)
		}
	}
	if err := parse(in); err != nil {
		return badInput("%s: %w", inputName(path), err)
	}
	return nil
}

// warn prints doubts about a file on standard error, which the user sees even if the output goes to a program.
func (f *files) warn(path string, warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintf(f.cmd.ErrOrStderr(), "%s: warning: %s: %s\n", f.cmd.CommandPath(), inputName(path), warning)
	}
}

func inputName(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}

// create starts an output file, unless it is an input under any name.
func (f *files) create(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil {
		for _, input := range f.inputs {
			if os.SameFile(info, input) {
				return nil, badInput("%s is an input, and would be overwritten; choose another output", path)
			}
		}
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
	if err != nil {
		return nil, badInput("%w", err)
	}
	return file, nil
}
