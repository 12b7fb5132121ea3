package tarn_test

// A scenario file lists operations, each followed by the output that it should give, indented by a tab. Most
// operations print nothing unless they fail. testdata/scenarios/README.md lists them.

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the expected output in testdata/scenarios from a run on the host")

// scenarioStep is an operation, or a line that is only kept for -update.
type scenarioStep struct {
	line       int
	text, want string
}

// parseScenarios splits a file at its "== title" lines.
func parseScenarios(file string) (all [][]scenarioStep) {
	for i, line := range strings.Split(strings.TrimSuffix(strings.ReplaceAll(file, "\r\n", "\n"), "\n"), "\n") {
		if all == nil || strings.HasPrefix(line, "== ") {
			all = append(all, nil)
		}
		steps := &all[len(all)-1]
		if output, ok := strings.CutPrefix(line, "\t"); ok && len(*steps) > 0 {
			(*steps)[len(*steps)-1].want += output + "\n"
		} else {
			*steps = append(*steps, scenarioStep{line: i + 1, text: line})
		}
	}
	return all
}

func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/scenarios/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scenarios: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) { runScenarioFile(t, path) })
	}
}

func runScenarioFile(t *testing.T, path string) {
	file, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var rewritten strings.Builder
	for _, steps := range parseScenarios(string(file)) {
		t.Run(strings.TrimPrefix(steps[0].text, "== "), func(t *testing.T) {
			onBoth(t, func(t *testing.T, p platform) {
				run := newScenario(t, p)
				for i, step := range steps {
					if step.text == "" || step.text[0] == '#' || step.text[0] == '=' {
						continue
					}
					if got := run.do(step.text); *update && p == onHost {
						steps[i].want = got
					} else if got != step.want {
						t.Errorf("%s:%d: %s\ngot:\n%swant:\n%s", path, step.line, step.text, got, step.want)
					}
				}
			})
		})
		for _, step := range steps {
			fmt.Fprintln(&rewritten, step.text)
			for line := range strings.Lines(step.want) {
				rewritten.WriteString("\t" + line)
			}
		}
	}
	if *update {
		if err := os.WriteFile(path, []byte(rewritten.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}
