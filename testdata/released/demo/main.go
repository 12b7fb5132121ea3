// Command demo is a small inference server built on tarn. A scheduler actor deals requests of varying batch size to
// launcher actors, one for each stream, which run a three-layer network on shared weights. Every result is checked.
//
// To see how a program uses tarn, read serve.go and then launcher.go.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/device/wgpu"
)

const (
	maxStreams  = 1024
	maxRequests = 100_000
)

type options struct {
	device              string
	streams, requests   int
	fail, capture, json bool
	view                string
}

func main() { os.Exit(run(os.Args[1:], os.Stdout, os.Stderr)) }

// run returns the exit status: 0 done, 1 failed, 2 bad usage.
func run(args []string, stdout, stderr io.Writer) int {
	o, err := parse(args, stdout)
	if errors.Is(err, flag.ErrHelp) {
		return 0
	}
	if err != nil {
		fmt.Fprintf(stderr, "demo: %v\nRun 'demo --help' for usage.\n", err)
		return 2
	}
	var page *os.File
	if o.view != "" {
		if page, err = os.Create(o.view); err != nil {
			fmt.Fprintln(stderr, "demo:", err)
			return 2
		}
	}
	err = demo(o, page, stdout)
	if page != nil {
		err = errors.Join(err, page.Close())
	}
	if err != nil {
		fmt.Fprintln(stderr, "demo:", err)
		return 1
	}
	return 0
}

func parse(args []string, help io.Writer) (o options, err error) {
	flags := flag.NewFlagSet("demo", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&o.device, "device", "auto", "`auto|wgpu|host`; auto is the GPU if there is one")
	flags.IntVar(&o.streams, "streams", 4, "number of streams, each with a launcher actor")
	flags.IntVar(&o.requests, "requests", 200, "number of requests")
	flags.BoolVar(&o.fail, "fail", false, "make one request fail, and show how its error spreads")
	flags.BoolVar(&o.capture, "capture", false, "serve requests of one shape by replaying captured graphs")
	flags.StringVar(&o.view, "view", "", "draw the memory's history in an HTML `file`")
	flags.BoolVar(&o.json, "json", false, "print one JSON object")
	switch err = flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprintln(help, "Usage: demo [flags]")
		flags.SetOutput(help)
		flags.PrintDefaults()
	case err != nil:
	case flags.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case !slices.Contains([]string{"auto", "wgpu", "host"}, o.device):
		err = fmt.Errorf("--device is %q, and must be auto, wgpu or host", o.device)
	case o.view == "-":
		err = errors.New("--view needs a file, since the figures go to standard output")
	case o.streams < 1 || o.streams > maxStreams:
		err = fmt.Errorf("--streams is %d, and must be from 1 to %d", o.streams, maxStreams)
	case o.requests < 1 || o.requests > maxRequests:
		err = fmt.Errorf("--requests is %d, and must be from 1 to %d", o.requests, maxRequests)
	}
	return o, err
}

func demo(o options, page *os.File, stdout io.Writer) error {
	var backend device.Storage // nil leaves the choice to tarn
	switch o.device {
	case "host":
		backend = host.New(host.Options{})
	case "wgpu":
		gpu, err := wgpu.Open(wgpu.Options{})
		if err != nil {
			return fmt.Errorf("%w\nRun 'go run ./cmd/tarn doctor' to see what is missing", err)
		}
		backend = gpu
	}
	w := newWorkload(o)
	out, err := serve(backend, w, o, page)
	if err != nil {
		return err
	}
	r, wrong := check(w, out)
	if o.json {
		err = json.NewEncoder(stdout).Encode(r)
	} else {
		_, err = io.WriteString(stdout, r.String())
	}
	return errors.Join(wrong, err)
}
