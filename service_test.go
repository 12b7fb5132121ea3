package tarn_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/rs/zerolog"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/dynamic"
)

func TestOpenFallsBackToTheHost(t *testing.T) {
	t.Setenv("TARN_WGPU_LIB", filepath.Join(t.TempDir(), "missing"))
	svc, err := tarn.Open(tarn.Config{})
	f := &fixture{t: t, svc: svc}
	f.ok(err)
	if _, ok := svc.Backend().(*host.Backend); !ok || !strings.HasPrefix(svc.Device().Name, "host") {
		t.Errorf("the device is %q, a %T", svc.Device().Name, svc.Backend())
	}
	f.ok(svc.Close())
}

func TestBadConfigIsRefusedAndItsBackendClosed(t *testing.T) {
	f := &fixture{t: t}
	for _, config := range []tarn.Config{{Budget: -1}, {Persistence: 9}, {Layout: tarn.Layout{Pools: []dynamic.Pool{{}}}}} {
		backend := devicetest.NewFaulty(host.New(host.Options{}), devicetest.Options{})
		config.Backend = backend
		f.is(errorOf(tarn.Open(config)), tarn.ErrInvalid)
		if !backend.Stats().Closed {
			t.Errorf("%+v left the backend open", config)
		}
	}
}

// makeNoise does all that is worth a line in a log: it fails a launch, sends a bad message and leaks a buffer.
func makeNoise(f *fixture) {
	f.spoil(f.s, f.alloc(f.s, KiB))
	f.svc.ActorSystem().Root.Send(f.s.PID(), "hello")
	f.ok(f.s.Flush())
	if f.svc.Close() == nil {
		f.t.Error("the leak went unreported")
	}
}

func TestLogGoesToZerolog(t *testing.T) {
	var out bytes.Buffer
	log := zerolog.New(zerolog.SyncWriter(&out)).Level(zerolog.DebugLevel)
	f := onHost.start(t, hardware{}, tarn.Config{Logger: &log})
	makeNoise(f)
	f.mentions(out.String(), "service open", "page created", "operation failed", "without a sender", "buffers leaked", "actor system started")
	for line := range strings.Lines(out.String()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("this line is not zerolog's: %s", line)
		}
	}
}

func TestServiceIsSilentWithoutALogger(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		const child = "TARN_TEST_CHILD"
		if f := p.plain(t); os.Getenv(child) != "" {
			makeNoise(f)
			return
		}
		// Only another process can see all that reaches the standard streams.
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), child+"=1", "GOCOVERDIR="+t.TempDir())
		out, err := cmd.CombinedOutput()
		if rest, _, _ := strings.Cut(string(out), "coverage:"); err != nil || rest != "PASS\n" {
			t.Errorf("the process ended with %v, and printed:\n%s", err, out)
		}
	})
}

func TestServicesShareACallersActorSystemAndLeaveItRunning(t *testing.T) {
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
	defer system.Shutdown()
	config := tarn.Config{ActorSystem: system}
	first, f := onHost.start(t, hardware{}, config), onHost.start(t, hardware{}, config)
	f.ok(first.svc.Close())
	if f.svc.ActorSystem() != system || system.IsStopped() {
		t.Fatal("the service did not use the system, or stopped it")
	}
	answer, err := system.Root.RequestFuture(f.s.PID(), actors.Upload{Data: []byte{4, 4}}, time.Minute).Result()
	f.ok(err)
	reply := answer.(*actors.Reply)
	b := f.keep(reply.Buffer, reply.Err)
	f.holds(b, 4)
	f.release(b)
	f.ok(f.svc.Close())
	for _, registered := range system.ProcessRegistry.LocalPIDs.LocalPIDs {
		for _, name := range registered.Keys() {
			if strings.HasPrefix(name, "tarn-") {
				t.Errorf("%s is still in the system", name)
			}
		}
	}
}

func TestStreamsWithoutNamesGetDistinctOnes(t *testing.T) {
	f := onHost.plain(t)
	if a, b := f.stream("").Name(), f.stream("").Name(); a == "" || a == b {
		t.Errorf("the names are %q and %q", a, b)
	}
}

func TestReportAddsUpAndPrints(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 64 * MiB, Layout: tarn.Layout{Pools: []dynamic.Pool{{Kind: dynamic.Direct}}}})
	closed := f.stream("a\nb")
	f.spoil(f.s, f.alloc(f.s, 1000))
	f.alloc(closed.Window(tarn.Dedicated), 24)
	f.ok(closed.Close())
	report := f.report()
	usage, err := f.svc.Usage()
	if want := (tarn.Usage{Buffers: 2, Live: 1024, Padding: 256, Reserved: 1280}); err != nil || usage != want || report.Usage != want {
		t.Errorf("usage is %+v (%v), and %+v in the report", usage, err, report.Usage)
	}
	own, err := f.s.Report()
	ownUsage, usageErr := f.s.Usage()
	if err != nil || usageErr != nil || fmt.Sprint(own) != fmt.Sprint(report.Streams[0]) || ownUsage != own.Usage {
		t.Errorf("the stream reports %v (%v) and %v (%v)", own, err, ownUsage, usageErr)
	}
	f.mentions(report.String(), "device host", "main: 2 buffers, 1 KiB live, 1.25 KiB reserved (80.00% efficient), 256 B padding (25.00%)",
		"budget: 64 MiB", "2 pages created", "failures: 1 live", `stream "a\nb" (closed)`, "  dedicated pool\n")
	data, err := json.Marshal(report)
	f.ok(err)
	f.mentions(string(data), `"budget":67108864`, `"peak_reserved":1280`, `"failures":1`, `"name":"a\nb","closed":true`)
}
