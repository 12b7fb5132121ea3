package tarn_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// The programs in testdata/released are as the first release had them, and never change.
func TestReleasedAPIStillRunsItsDemoAndExamples(t *testing.T) {
	t.Parallel()
	run := func(want, program string, args ...string) {
		t.Helper()
		if out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput(); err != nil || !strings.Contains(string(out), want) {
			t.Errorf("%s %v gave %v, without %q:\n%s", program, args, err, want, out)
		}
	}
	const from = "./testdata/released/"
	built := t.TempDir()
	run("", "go", "build", "-o", built, from+"demo", from+"decode", from+"imagefilter")
	run("11 verified, 0 wrong, 1 failed", filepath.Join(built, "demo"), "--requests", "12", "--fail")
	run("12 verified, 0 wrong, 0 failed", filepath.Join(built, "demo"), "--requests", "12", "--capture", "--device", "host")
	run("[  5  89 249 111  68  51] ... [ 29 233  22]", filepath.Join(built, "decode"))
	run("after  [  0   0   0  85 170 255 255 170  85   0   0  85]", filepath.Join(built, "imagefilter"))
	run("ok", "go", "test", from+"framework") // It has a backend of its own, which must still pass the conformance suite.
}
