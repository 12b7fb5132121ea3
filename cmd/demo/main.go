// Command demo is a small inference server built on tarn. A scheduler actor deals requests of varying batch size to
// launcher actors, one for each stream, which run a three-layer network on shared weights. Every result is checked.
//
// To see how a program uses tarn, read serve.go and then launcher.go.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/cuda"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/device/remote"
	"github.com/tarn/tarn/device/wgpu"
)

const (
	maxStreams  = 1024
	maxRequests = 100_000
	// inFlight is how many requests each launcher is given at a time.
	inFlight = 8
)

type options struct {
	device               string
	streams, requests    int
	gpu, lanes, inFlight int
	fail, capture, json  bool
	view, timeline       string
}

func (o options) served() bool { return strings.Contains(o.device, ":") }

// atATime is 1 for a graph, whose requests share its input and its output.
func (o options) atATime() int {
	if o.capture {
		return 1
	}
	return max(o.inFlight, 1)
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
	files, err := createRecordings(o)
	if err != nil {
		fmt.Fprintln(stderr, "demo:", err)
		return 2
	}
	if err := errors.Join(demo(o, files, stdout), files.close()); err != nil {
		fmt.Fprintln(stderr, "demo:", err)
		return 1
	}
	return 0
}

func parse(args []string, help io.Writer) (o options, err error) {
	o.inFlight = inFlight
	flags := flag.NewFlagSet("demo", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&o.device, "device", "auto", "`auto|cuda|wgpu|host|ADDRESS`; auto is the first of the next three that works, and an address is that of 'tarn serve'")
	flags.IntVar(&o.gpu, "gpu", 0, "`index` of the GPU as 'tarn doctor' lists it, with --device cuda or wgpu")
	flags.IntVar(&o.streams, "streams", 4, "number of streams, each with a launcher actor")
	flags.IntVar(&o.lanes, "lanes", 1, "number of queues that run side by side, with --device host")
	flags.IntVar(&o.requests, "requests", 200, "number of requests")
	flags.BoolVar(&o.fail, "fail", false, "make one request fail, and show how its error spreads")
	flags.BoolVar(&o.capture, "capture", false, "serve requests of one shape by replaying captured graphs")
	flags.StringVar(&o.view, "view", "", "draw the memory's history in an HTML `file`")
	flags.StringVar(&o.timeline, "timeline", "", "time each kernel, and write a Chrome trace for Perfetto to a `file`")
	flags.BoolVar(&o.json, "json", false, "print one JSON object")
	err = flags.Parse(args)
	given := map[string]bool{}
	flags.Visit(func(f *flag.Flag) { given[f.Name] = true })
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprintln(help, "Usage: demo [flags]")
		flags.SetOutput(help)
		flags.PrintDefaults()
	case err != nil:
	case flags.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case !slices.Contains([]string{"auto", "cuda", "wgpu", "host"}, o.device) && !o.served():
		err = fmt.Errorf("--device is %q, and must be auto, cuda, wgpu or host, or a server's address", o.device)
	case o.view == "-":
		err = errors.New("--view needs a file, since the figures go to standard output")
	case o.timeline == "-":
		err = errors.New("--timeline needs a file, since the figures go to standard output")
	case o.streams < 1 || o.streams > maxStreams:
		err = fmt.Errorf("--streams is %d, and must be from 1 to %d", o.streams, maxStreams)
	case o.lanes < 1 || o.lanes > device.MaxLanes:
		err = fmt.Errorf("--lanes is %d, and must be from 1 to %d", o.lanes, device.MaxLanes)
	case given["lanes"] && o.device != "host":
		err = fmt.Errorf("--lanes needs --device host, and the device is %s", o.device)
	case o.gpu < 0:
		err = fmt.Errorf("--gpu is %d, and GPUs are numbered from 0", o.gpu)
	case given["gpu"] && o.device != "cuda" && o.device != "wgpu":
		err = fmt.Errorf("--gpu needs --device cuda or --device wgpu, which each number their GPUs, and the device is %s", o.device)
	case o.requests < 1 || o.requests > maxRequests:
		err = fmt.Errorf("--requests is %d, and must be from 1 to %d", o.requests, maxRequests)
	}
	return o, err
}

func demo(o options, files recordings, stdout io.Writer) error {
	backend, err := openDevice(o)
	if err != nil && !o.served() {
		err = fmt.Errorf("%w\nRun 'go run ./cmd/tarn doctor' to see what is missing", err)
	}
	if err != nil {
		return err
	}
	w := newWorkload(o)
	out, err := serve(backend, w, o, files)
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

// openDevice returns nil to leave the choice to tarn, which never chooses CUDA.
func openDevice(o options) (device.Storage, error) {
	if o.served() {
		credentials, err := remote.OptionsFromEnv()
		if err != nil {
			return nil, err
		}
		return remote.Dial(context.Background(), o.device, credentials)
	}
	switch o.device {
	case "host":
		return host.New(host.Options{Lanes: o.lanes}), nil
	case "wgpu":
		return wgpu.Open(wgpu.Options{Index: o.gpu})
	case "cuda":
		return cuda.Open(cuda.Options{Index: o.gpu})
	}
	if gpu, err := cuda.Open(cuda.Options{}); err == nil {
		return gpu, nil
	}
	return nil, nil
}
