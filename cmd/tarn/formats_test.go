package main

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// The sample log was written by the first release from the trace beside it, and is never regenerated.
const (
	sampleLog      = "../../testdata/formats/placements.csv"
	sampleLogTrace = "../../testdata/formats/placements-trace.csv"
)

func TestSampleLogStillPassesTheAudit(t *testing.T) {
	log, err := os.ReadFile(sampleLog)
	if err != nil {
		t.Fatal(err)
	}
	want := audited{Allocs: 20, PeakLive: 4_201_013, PeakReserved: 4_481_536, BuffersCreated: 8, BytesCreated: 7_365_120, BytesMoved: 600_009}
	if got, err := auditLog(traceRows(t, sampleLogTrace), bytes.NewReader(log)); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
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
