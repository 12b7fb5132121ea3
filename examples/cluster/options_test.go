package main

import (
	"errors"
	"strings"
	"testing"
)

// The flags are checked without running the command, so no socket opens even if a check is missing.
func TestFlagsAreChecked(t *testing.T) {
	for line, want := range map[string]string{
		"":                                  "",
		"--listen 192.0.2.1:7000":           "or --insecure",
		"--listen 192.0.2.1:0 --insecure":   "",
		"--listen 0.0.0.0:7000 --insecure":  "one IPv4 address",
		"--listen [::1]:7000":               "one IPv4 address",
		"--ca a --cert b":                   "go together",
		"--lease 1s":                        "--lease",
		"--lease 2500ms":                    "--lease",
		"--nodes 0":                         "--nodes",
		"--nodes 1":                         "--kill=false",
		"--idle 0":                          "--idle",
		"--device tpu":                      "--device",
		"--conversations 65537":             "--conversations",
		"--turns 1024":                      "",
		"--turns 1025":                      "at most 8192",
		"--tokens 0":                        "--tokens",
		"--timeout 0":                       "--timeout",
		"node":                              "--etcd",
		"load":                              "--etcd",
		"node --etcd e --listen 10.0.0.1:1": "or --insecure",
		"load --etcd e --listen 10.0.0.1:1": "or --insecure",
	} {
		command, args, err := demoCommand().Find(strings.Fields(line))
		must(t, err)
		must(t, command.ParseFlags(args))
		err = command.PreRunE(command, nil)
		if want == "" && err != nil || want != "" && (!errors.Is(err, errUsage) || !strings.Contains(err.Error(), want)) {
			t.Errorf("%q: got %v, want %q", line, err, want)
		}
	}
}
