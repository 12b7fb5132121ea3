package tarn_test

// The files in testdata/formats are never regenerated: a new version of a format adds a sample. Those without a version
// in their names were written by the first release.

import (
	"bytes"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/dynamic"
	"github.com/tarn/tarn/internal/formats/trace"
)

func (f *fixture) sample(name string) *bytes.Buffer {
	f.t.Helper()
	data, err := os.ReadFile("testdata/formats/" + name)
	f.ok(err)
	return bytes.NewBuffer(data)
}

func TestVersion1PlanStillRuns(t *testing.T) {
	f := onHost.plain(t)
	plan, err := tarn.ReadPlan(f.sample("plan-v1.json"))
	f.ok(err)
	f.equal("lower bound", plan.LowerBound(), 5*MiB)
	f.ok(f.svc.UsePlan(plan))
	f.checkRelay(f.s, relaySizes...)
	f.planSays(tarn.PlanReport{Reserved: 5 * MiB, Hits: 5})
}

func TestRecordedTraceStillMeansTheSame(t *testing.T) {
	f := onHost.plain(t)
	got, err := trace.Read(f.sample("trace.csv"), trace.Options{})
	f.ok(err)
	if diff := cmp.Diff(sampleStory, storyOf(got)); diff != "" {
		t.Error(diff)
	}
}

func TestConfigurationStillMeansTheSame(t *testing.T) {
	f := &fixture{t: t}
	got, err := tarn.ReadConfig(f.sample("config.json"))
	f.ok(err)
	want := tarn.Config{Budget: 1536 * MiB, Persistence: tarn.PersistenceSizeMatch, NoRelocation: true, Layout: tarn.Layout{Pools: []dynamic.Pool{
		{Kind: dynamic.Sliced, PageSize: 64 * MiB, MaxAlloc: MiB, Cap: 1e9},
		{Kind: dynamic.Exclusive, MaxAlloc: 256 * MiB},
		{Kind: dynamic.Direct, Cap: 512 * MiB},
	}}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	onHost.start(t, hardware{}, got).stillWorks()
}

func TestVersion2ConfigurationHasASpillBudget(t *testing.T) {
	f := &fixture{t: t}
	got, err := tarn.ReadConfig(f.sample("config-v2.json"))
	f.ok(err)
	if diff := cmp.Diff(tarn.Config{Budget: 2 * GiB, SpillBudget: 8 * GiB}, got); diff != "" {
		t.Error(diff)
	}
	f.equal("the service's spill budget", onHost.start(t, hardware{}, got).report().SpillBudget, 8*GiB)
}
