package tarn_test

import (
	"bytes"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/internal/formats/trace"
)

func storyOf(recorded *trace.Trace) (lines []string) {
	for _, e := range recorded.Events {
		if e.Kind == trace.KindStep {
			lines = append(lines, "step")
			continue
		}
		a, verb := recorded.Allocs[e.Index], map[trace.Kind]string{trace.KindAlloc: "alloc", trace.KindFree: "free"}[e.Kind]
		lines = append(lines, fmt.Sprintf("%s %d %q %q", verb, a.Bytes, recorded.Streams[a.Stream], a.Label))
	}
	return lines
}

var sampleStory = []string{
	`alloc 4096 "main" "weights"`,
	`step`,
	`alloc 1001 "decode, fast" "=sum(\"é\")\n"`,
	`alloc 0 "main" ""`,
	`free 4096 "main" "weights"`,
	`free 1001 "decode, fast" "=sum(\"é\")\n"`,
}

func TestTraceBegunLateStartsWithWhatIsLive(t *testing.T) {
	f := onHost.plain(t)
	f.release(f.alloc(f.s, 7))
	weights := f.alloc(f.s, 4096, tarn.Label("weights"))
	var file bytes.Buffer
	stop, err := f.svc.RecordTrace(&file)
	f.ok(err)
	f.svc.Step()
	odd := f.alloc(f.stream("decode, fast"), 1001, tarn.Label("=sum(\"é\")\n"))
	last := f.alloc(f.s, 0)
	second := f.keep(odd.Retain())
	f.release(odd, weights, second)
	f.ok(stop())
	f.release(last)
	f.ok(stop())

	got, err := trace.Read(&file, trace.Options{})
	f.ok(err)
	if diff := cmp.Diff(sampleStory, storyOf(got)); diff != "" {
		t.Error(diff)
	}
}

func TestTracesBegunUnderLoadAreConsistent(t *testing.T) {
	f := onHost.plain(t)
	var launchers sync.WaitGroup
	var done atomic.Bool
	var pairs atomic.Int64
	handed := make(chan tarn.Buffer, 16)
	for range 4 {
		s := f.stream("")
		launchers.Go(func() {
			// Each releases what others allocated.
			for !done.Load() {
				b, err := s.Alloc(1 + pairs.Add(1)%1000)
				handed <- b
				if err == nil {
					err = (<-handed).Release()
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	files, stops := make([]bytes.Buffer, 12), []func() error{}
	for i := range files {
		handed <- f.alloc(f.s, 5)
		stop, err := f.svc.RecordTrace(&files[i])
		f.ok(err)
		stops = append(stops, stop)
		for until := pairs.Load() + 200; pairs.Load() < until; {
			f.svc.Step()
		}
	}
	done.Store(true)
	launchers.Wait()
	for range files {
		f.release(<-handed)
	}
	for i, stop := range stops {
		f.ok(stop())
		// The reader refuses a second allocation of an id, and the release of one that it has not seen.
		got, err := trace.Read(&files[i], trace.Options{})
		f.ok(err)
		var frees int64
		for _, e := range got.Events {
			if e.Kind == trace.KindFree {
				frees++
			}
		}
		f.equal("releases", frees, int64(len(got.Allocs)))
		f.atMost("allocations made after it began", 200-4, frees)
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, os.ErrPermission }

func TestFailingWriterEndsOnlyItsRecording(t *testing.T) {
	f := onHost.plain(t)
	stopTrace, err := f.svc.RecordTrace(fullDisk{})
	f.ok(err)
	stopView, err := f.svc.RecordView(fullDisk{})
	f.ok(err)
	for range 5000 {
		f.release(f.alloc(f.s, 1))
	}
	f.stillWorks()
	f.is(stopTrace(), os.ErrPermission)
	f.is(stopView(), os.ErrPermission)
}
