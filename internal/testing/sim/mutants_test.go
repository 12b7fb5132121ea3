package sim

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var mutantsFlag = flag.Bool("sim.mutants", false, "check that the simulation fails when a kind of dependency is removed")

// replacements send each dependency that the timeline finds through the filter.
var replacements = map[string]string{
	"e.need(r.writer)": "t.needUnlessRemoved(e, u, r.writer, true)",
	"e.need(reader)":   "t.needUnlessRemoved(e, u, reader, false)",
}

// filter is added to the timeline's source. A dependency has one kind only, so a mutant cannot die of the lack of
// another kind.
const filter = `
func (t *Timeline) needUnlessRemoved(e *entry, u *use, earlier Mark, wrote bool) {
	if !earlier.finished() && t.kindOfDependency(e, u, earlier.entry, wrote) != %q {
		e.need(earlier)
	}
}

func (t *Timeline) kindOfDependency(e *entry, u *use, earlier *entry, wrote bool) string {
	// A use without a number stands for the whole page.
	sameAllocation := slices.ContainsFunc(earlier.uses, func(v use) bool {
		return v.page == u.page && v.start < t.paddedEnd(u) && u.start < t.paddedEnd(&v) && (v.id == u.id || v.id == 0)
	})
	switch {
	case e.kind == core.Moved || earlier.kind == core.Moved:
		return "move"
	case !sameAllocation:
		return "reuse"
	case wrote && u.direction&core.Reads != 0:
		return "read after write"
	case wrote:
		return "write after write"
	case u.direction&core.Writes != 0:
		return "write after read"
	}
	return "sync after read"
}
`

var wrongContentsReport = regexp.MustCompile(`after \d+ operations, seed \d+ found wrong bytes or taints.*`)

func TestTheSimulationFailsWithoutAnyKindOfDependency(t *testing.T) {
	if !*mutantsFlag {
		t.Skip("it builds the engine six times; run it with -sim.mutants")
	}
	if output, err := simulateWithout(t, "nothing"); err != nil {
		t.Fatalf("the simulation fails with no dependency removed: %v\n%s", err, output)
	}
	for _, kind := range []string{"read after write", "write after read", "write after write", "reuse", "move"} {
		t.Run(kind, func(t *testing.T) {
			output, err := simulateWithout(t, kind)
			switch report := wrongContentsReport.Find(output); {
			case err == nil:
				t.Error("the simulation passed")
			case report == nil:
				t.Errorf("the run failed, but not with wrong bytes or taints: %v\n%s", err, output)
			default:
				t.Logf("%s", report)
			}
		})
	}
}

// simulateWithout runs the quick simulation on an engine that lacks one kind of dependency, and returns its output.
func simulateWithout(t *testing.T, kind string) ([]byte, error) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	original, err := filepath.Abs("../../engine/timeline/dependencies.go")
	must(err)
	text, err := os.ReadFile(original)
	must(err)
	source := string(text)
	for old, replacement := range replacements {
		if n := strings.Count(source, old); n != 1 {
			t.Fatalf("%s has %q %d times, want once: bring this test's replacements up to date", original, old, n)
		}
		source = strings.Replace(source, old, replacement, 1)
	}
	dir := t.TempDir()
	mutant, overlay := filepath.Join(dir, "dependencies.go"), filepath.Join(dir, "overlay.json")
	must(os.WriteFile(mutant, []byte(source+fmt.Sprintf(filter, kind)), 0o600))
	files, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{original: mutant}})
	must(err)
	must(os.WriteFile(overlay, files, 0o600))
	return exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-count=1", "-timeout=5m",
		"-run=^TestTheServiceAgreesWithTheModel$", ".", fmt.Sprint("-sim.seed=", *seedFlag), "-sim.shrink=false").CombinedOutput()
}
