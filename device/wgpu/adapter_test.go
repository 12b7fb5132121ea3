package wgpu

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/wgpu/internal/native"
)

func TestAdaptersAreChosenByNameFeaturesAndKind(t *testing.T) {
	var found []candidate
	for _, a := range []Adapter{
		{Name: "Soft", Kind: CPU, Features: []string{"shader-f64"}},
		{Name: "Virtual GPU", Kind: Other},
		{Name: "Small GPU", Kind: Integrated, Features: []string{"shader-f64"}},
		{Name: "Big GPU", Kind: Discrete},
	} {
		found = append(found, candidate{Adapter: a})
	}
	for _, c := range []struct {
		options Options
		want    []string
	}{
		{Options{}, []string{"Big GPU", "Small GPU", "Virtual GPU", "Soft"}},
		{Options{Adapter: "AL"}, []string{"Small GPU", "Virtual GPU"}},
		{Options{Features: []string{"shader-f64"}}, []string{"Small GPU", "Soft"}},
		{Options{Adapter: "big", Features: []string{"shader-f64"}}, nil},
	} {
		matches, err := choose(found, c.options)
		var got []string
		for _, m := range matches {
			got = append(got, m.Name)
		}
		if !slices.Equal(got, c.want) || errors.Is(err, ErrNoAdapter) != (c.want == nil) {
			t.Errorf("%+v: got %q and %v, want %q", c.options, got, err, c.want)
		}
	}
}

func TestAnIndexTellsIdenticalAdaptersApartWhateverTheOtherOptions(t *testing.T) {
	f16 := []string{"shader-f16"}
	found := []candidate{
		{Adapter{Name: "Soft", Kind: CPU, Features: f16}, 10},
		{Adapter{Name: "Twin", Kind: Discrete}, 11},
		{Adapter{Name: "Twin", Kind: Discrete}, 12},
	}
	for _, c := range []struct {
		options Options
		handle  native.Adapter
		index   int
	}{
		{Options{}, 11, 0},
		{Options{Index: 1}, 12, 1},
		{Options{Index: 1, Adapter: "twin"}, 12, 1},
		{Options{Index: 2, Features: f16}, 10, 2},
		{Options{Features: f16}, 10, 2},
	} {
		matches, err := choose(found, c.options)
		if err != nil || matches[0].handle != c.handle || matches[0].Index != c.index || c.options.Index > 0 && len(matches) > 1 {
			t.Errorf("%+v: got %+v and %v", c.options, matches, err)
		}
	}
	for want, options := range map[string]Options{"has index 2, not 3": {Index: 3}, "lacks shader-f16": {Index: 1, Features: f16}} {
		if _, err := choose(found, options); !errors.Is(err, ErrNoAdapter) || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", options, err, want)
		}
	}
}

func TestOpenTakesTheFirstListedAdapter(t *testing.T) {
	info := newRig(t).Info()
	list, err := Adapters(Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("%+v", list)
	if !strings.HasPrefix(info.Name, "wgpu: "+list[0].Name) || info.Limits != list[0].Limits {
		t.Errorf("opened %+v", info)
	}
	if _, err := Open(Options{Adapter: "no such card"}); !errors.Is(err, ErrNoAdapter) || !strings.Contains(err.Error(), list[0].Name) {
		t.Errorf("got %v", err)
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	for _, options := range []Options{{Features: []string{"shader-f8"}}, {Index: -1}, {MemoryPercent: -1}, {MemoryPercent: 101}} {
		if _, err := Open(options); !errors.Is(err, device.ErrUnsupported) {
			t.Errorf("%+v: %v", options, err)
		}
	}
}

func TestOddLimitsAreRoundedToUsableOnes(t *testing.T) {
	got := limitsOf(native.Limits{MaxBufferSize: 1<<64 - 1, MaxStorageBufferBindingSize: 1<<31 - 1, MinStorageBufferOffsetAlignment: 32})
	want := device.Limits{Alignment: 256, MaxBuffer: largestBuffer, BindAlignment: 32, BindGranule: 4, MaxBinding: 1<<31 - 4}
	if got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAChosenLibraryIsTheOnlyOneTried(t *testing.T) {
	dir := t.TempDir()
	missing, garbage := filepath.Join(dir, "missing"), filepath.Join(dir, "garbage")
	if err := os.WriteFile(garbage, []byte("text"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("TARN_WGPU_LIB", missing)
	for option, want := range map[string]string{"": missing, garbage: garbage} {
		report, err := FindLibrary(Options{Library: option})
		if !errors.Is(err, ErrNoLibrary) || !strings.Contains(err.Error(), want) || len(report.Rejected) != 1 || report.Rejected[0].Path != want {
			t.Errorf("got %+v and %v", report, err)
		}
	}
}

func TestSearchCoversTheExecutablesFolderAndConda(t *testing.T) {
	prefix := t.TempDir()
	t.Setenv("TARN_WGPU_LIB", "")
	t.Setenv("CONDA_PREFIX", prefix)
	executable, err := os.Executable()
	if paths := candidates(""); err != nil || filepath.Dir(paths[0]) != filepath.Dir(executable) || !strings.HasPrefix(paths[1], prefix) {
		t.Errorf("got %q and %v", paths, err)
	}
}
