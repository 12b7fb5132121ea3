package clib

import (
	"os"
	"testing"

	"github.com/ebitengine/purego"
)

func TestAnAddedEntryReachesOnlyCAndLivesWithSetenv(t *testing.T) {
	var getenv func(string) string
	purego.RegisterLibFunc(&getenv, purego.RTLD_DEFAULT, "getenv")
	t.Setenv("TARN_TEST_BEFORE", "a")
	AddToEnvironment("TARN_TEST_ADDED=b")
	t.Setenv("TARN_TEST_AFTER", "c")
	if got := getenv("TARN_TEST_BEFORE") + getenv("TARN_TEST_ADDED") + getenv("TARN_TEST_AFTER"); got != "abc" {
		t.Errorf("C sees %q", got)
	}
	if got := os.Getenv("TARN_TEST_ADDED"); got != "" {
		t.Errorf("Go sees %q", got)
	}
}
