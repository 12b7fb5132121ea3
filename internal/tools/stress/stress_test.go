package stress

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/internal/testing/gputest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func short(backend device.Storage, faults bool) Options {
	return Options{Backend: backend, Streams: 6, Operations: 2000, Seed: 1, Faults: faults, Patience: 2 * time.Minute, Dump: os.Stderr}
}

func openGPU(t *testing.T) device.Storage { return gputest.Open(t) }

func TestConcurrentLaunchersReadTheRightBytesOrAnExplainedError(t *testing.T) {
	backends := map[string]func(*testing.T) device.Storage{
		"host":  func(*testing.T) device.Storage { return host.New(host.Options{}) },
		"lanes": func(*testing.T) device.Storage { return host.New(host.Options{Lanes: 4}) },
		"wgpu":  openGPU,
	}
	for name, open := range backends {
		for suffix, faults := range map[string]bool{"healthy": false, "faulty": true} {
			t.Run(name+"/"+suffix, func(t *testing.T) {
				result, err := Run(t.Context(), short(open(t), faults))
				if err != nil {
					t.Fatal(err)
				}
				t.Logf("%+v", result)
				if result.RightReads == 0 || result.ExplainedErrors == 0 || result.Replays == 0 || result.Resizes == 0 ||
					result.SpilledBytes == 0 || result.Waits == 0 || result.Aborted == 0 || result.FaultsInjected > 0 != faults {
					t.Errorf("the run missed some of its purpose: %+v", result)
				}
			})
		}
	}
}

// corrupting flips a bit of each fill.
type corrupting struct{ *host.Backend }

func (c corrupting) Submit(batch device.Batch) ([]device.Failure, error) {
	batch.Commands = slices.Clone(batch.Commands)
	for i := range batch.Commands {
		if command := &batch.Commands[i]; command.Op == device.Fill {
			command.Pattern ^= 1 << 9
		}
	}
	return c.Backend.Submit(batch)
}

// silent hides the failures of commands.
type silent struct{ *host.Backend }

func (s silent) Poll() (device.Fence, []device.Failure, error) {
	done, _, err := s.Backend.Poll()
	return done, nil, err
}

// fickle fails each mapping of a download for no reason.
type fickle struct {
	*host.Backend
	downloads map[device.Buffer]bool
}

func (f fickle) Create(kind device.Kind, size int64) (device.Buffer, error) {
	id, err := f.Backend.Create(kind, size)
	f.downloads[id] = kind == device.Download
	return id, err
}

func (f fickle) Map(id device.Buffer) ([]byte, error) {
	if f.downloads[id] {
		return nil, errors.New("no reason")
	}
	return f.Backend.Map(id)
}

func TestABadBackendIsReported(t *testing.T) {
	for want, backend := range map[string]device.Storage{
		"should be":                   corrupting{host.New(host.Options{})},
		"came without an error":       silent{host.New(host.Options{})},
		"no fault explains the error": fickle{host.New(host.Options{}), map[device.Buffer]bool{}},
	} {
		options := short(backend, false)
		options.Operations = 200_000 // the run ends at its first problem
		result, err := Run(t.Context(), options)
		if err == nil || !strings.Contains(err.Error(), want) || result.WrongReads == 0 {
			t.Errorf("%T gave %d wrong reads and the error %v, want %q", backend, result.WrongReads, err, want)
		}
	}
}

func TestAHangIsReportedWithEveryGoroutine(t *testing.T) {
	var w watchdog
	var dump strings.Builder
	release := make(chan struct{})
	defer close(release)
	err := w.watch(20*time.Millisecond, &dump, func() {
		lively := w.pulse()
		w.pulse()
		for {
			select {
			case <-release:
				return
			case <-time.After(time.Millisecond):
				lively.beat()
			}
		}
	})
	if !errors.Is(err, ErrHang) || !strings.Contains(dump.String(), t.Name()) {
		t.Errorf("got %v, and the dump:\n%s", err, dump.String())
	}
}
