package main

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// Each sample log was written from the trace beside it, and is never regenerated. Version 2 adds spills and restores.
const (
	sampleLog        = "../../testdata/formats/placements.csv"
	sampleLogTrace   = "../../testdata/formats/placements-trace.csv"
	sampleLogV2      = "../../testdata/formats/placements-v2.csv"
	sampleLogV2Trace = "../../testdata/formats/placements-v2-trace.csv"
)

func TestSampleLogsStillPassTheAudit(t *testing.T) {
	for _, c := range []struct {
		log, trace string
		want       audited
	}{
		{sampleLog, sampleLogTrace, audited{Allocs: 20, PeakLive: 4_201_013, PeakReserved: 4_481_536, BuffersCreated: 8, BytesCreated: 7_365_120, BytesMoved: 600_009}},
		{sampleLogV2, sampleLogV2Trace, audited{Allocs: 6, PeakLive: 9_300_001, PeakReserved: 9_300_224, BuffersCreated: 5, BytesCreated: 22_689_024, BytesMoved: 8_000_003}},
	} {
		log, err := os.ReadFile(c.log)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := auditLog(traceRows(t, c.trace), bytes.NewReader(log)); err != nil || got != c.want {
			t.Errorf("%s: got %+v, %v", c.log, got, err)
		}
	}
}

// rowKinds lists a log's distinct rows, with each filled cell but the op replaced by its heading.
func rowKinds(rows [][]string) []string {
	kinds := map[string]bool{}
	for _, row := range rows[1:] {
		kind := row[0]
		for i, cell := range row[1:] {
			kind += ","
			if cell != "" {
				kind += rows[0][i+1]
			}
		}
		kinds[kind] = true
	}
	return slices.Sorted(maps.Keys(kinds))
}

// Placements may change from one release to the next, so only the form is compared.
func TestLogKeepsTheSamplesColumnsAndKindsOfRow(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log.csv")
	mustRun(t, "replay", sampleLogTrace, "--budget", "4608KiB", "--max-buffer", "2MiB", "--log", path)
	want, got := traceRows(t, sampleLog), traceRows(t, path)
	if diff := cmp.Diff(want[0], got[0]) + cmp.Diff(rowKinds(want), rowKinds(got)); diff != "" {
		t.Error(diff)
	}
	if kinds := rowKinds(want); len(kinds) != 7 {
		t.Errorf("the sample should have all six ops, and an allocation of no bytes: %q", kinds)
	}
}

func TestLogHasSpillsAndRestoresOnlyIfTheBudgetHasNoRoomForTwoCopies(t *testing.T) {
	throughHost := func(path string) []string {
		return slices.DeleteFunc(rowKinds(traceRows(t, path)), func(kind string) bool {
			return !strings.HasPrefix(kind, "spill,") && !strings.HasPrefix(kind, "restore,")
		})
	}
	sample := throughHost(sampleLogV2)
	if len(sample) != 2 {
		t.Errorf("the sample has %q", sample)
	}
	for budget, want := range map[string][]string{"9MiB": sample, "32MiB": {}} {
		path := filepath.Join(t.TempDir(), "log.csv")
		mustRun(t, "replay", sampleLogV2Trace, "--budget", budget, "--log", path)
		if diff := cmp.Diff(want, throughHost(path)); diff != "" {
			t.Errorf("with a budget of %s: %s", budget, diff)
		}
		replayAudited(t, sampleLogV2Trace, traceRows(t, sampleLogV2Trace), "--budget", budget, "--verify", "--device", "host")
	}
}
