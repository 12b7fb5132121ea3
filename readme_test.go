package tarn_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTheReadmesProgramIsTheFirstExample(t *testing.T) {
	lines := func(file, pattern string) []string {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		// Git may check files out with CRLF.
		match := regexp.MustCompile(pattern).FindStringSubmatch(strings.ReplaceAll(string(data), "\r\n", "\n"))
		if match == nil {
			t.Fatalf("%s has no match for %q", file, pattern)
		}
		return strings.Split(match[1], "\n")
	}
	readme := lines("README.md", "(?s)\n```go\n(.+?)\n```\n")
	example := lines("example_test.go", `(?s)\nfunc Example\w*\(\) \{\n(.+?)\n\t// Output:`)
	for i, line := range example {
		example[i] = strings.TrimPrefix(line, "\t")
	}
	if diff := cmp.Diff(example, readme); diff != "" {
		t.Errorf("the programs differ (-example_test.go +README.md):\n%s", diff)
	}
}
