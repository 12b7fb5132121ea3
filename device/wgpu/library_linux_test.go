package wgpu

import (
	"errors"
	"strings"
	"testing"
)

// libraryReporting builds a library that passes every call on to the real one, but for that which gives the version.
func libraryReporting(t *testing.T, version string) string {
	found, err := FindLibrary(Options{})
	skipIfMissing(t, err)
	return buildLibrary(t, "libversion.so", "unsigned wgpuGetVersion(void) { return "+version+"; }", "-Wl,--no-as-needed", found.Path)
}

func TestALibraryWithoutAVersionIsTakenOnTheUsersWord(t *testing.T) {
	fromSource, later := libraryReporting(t, "0"), libraryReporting(t, "0x1D000000")
	for _, c := range []struct{ library, word, refusal string }{
		{fromSource, "", "set TARN_WGPU_VERSION=" + Version},
		{fromSource, "29.0.0.0", "set TARN_WGPU_VERSION=" + Version},
		{later, Version, "found 29.0.0.0"},
	} {
		t.Setenv("TARN_WGPU_VERSION", c.word)
		if _, err := Open(Options{Library: c.library}); !errors.Is(err, ErrVersion) || !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v: %v", c, err)
		}
	}
	for _, word := range []string{Version, "v" + Version} {
		t.Setenv("TARN_WGPU_VERSION", word)
		b, err := Open(Options{Library: fromSource})
		if errors.Is(err, ErrVersion) {
			t.Fatal(err)
		}
		skipIfMissing(t, err)
		rigOn(t, b)
	}
}
