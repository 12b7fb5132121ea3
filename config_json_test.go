package tarn_test

import (
	"errors"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device/null"
	"github.com/tarn/tarn/dynamic"
)

var badConfigs = map[string]string{
	``:                                     "end of JSON",
	"{\n\"budget\": 1,\n}":                 "line 3",
	`{“budget”: 1}`:                        "curly quote",
	`{} {}`:                                "line 1",
	`[]`:                                   "expected an object",
	`null`:                                 "expected an object",
	`{"budgit": 1}`:                        `unknown key "budgit"; the keys are budget, layout, no_relocation, persistence, spill_budget`,
	`{"Budget": 1}`:                        `unknown key "Budget"`,
	`{"budget": 1, "budget": 2}`:           `"budget" appears twice`,
	`{"budget": -1}`:                       `budget: "-1" is not a size`,
	`{"spill_budget": "lots"}`:             `spill_budget: "lots" is not a size`,
	`{"budget": 1e9}`:                      "not a size",
	`{"budget": "9 EiB"}`:                  "too large",
	`{"persistence": "on"}`:                "disabled, enabled, enforced, size-match",
	`{"no_relocation": "yes"}`:             "no_relocation: expected true or false",
	`{"no_relocation": null}`:              "no_relocation: expected true or false",
	`{"layout": "largest"}`:                "layout: expected an object",
	`{"layout": {"preset": 1}}`:            "adaptive, exclusive, largest, sub-slices",
	`{"layout": {"pools": {}}}`:            "expected a list",
	`{"layout": {"pools": null}}`:          "expected a list",
	`{"layout":{"pools":[{},{"size":1}]}}`: `layout: pools: pool 2: unknown key "size"`,
	strings.Repeat("[", 100000):            "depth",
}

func TestBadConfigurationIsRefusedWithItsCause(t *testing.T) {
	f := &fixture{t: t}
	for text, cause := range badConfigs {
		if _, err := tarn.ReadConfig(strings.NewReader(text)); !errors.Is(err, tarn.ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.40s gave %v, want %s", text, err, cause)
		}
	}
	f.is(errorOf(tarn.ReadConfig(strings.NewReader("{}"+strings.Repeat(" ", MiB)))), tarn.ErrLimit)
	f.is(errorOf(tarn.ReadConfig(iotest.ErrReader(os.ErrPermission))), os.ErrPermission)
}

func TestConfigurationMayComeFromAWindowsEditor(t *testing.T) {
	config, err := tarn.ReadConfig(strings.NewReader("\ufeff{\r\n\t\"budget\": \"2\\u00a0gb\",\r\n\t\"layout\": {\"preset\": \"sub-slices\"}\r\n}\r\n"))
	if err != nil || config.Budget != 2e9 || config.Layout.Preset != dynamic.SubSlices {
		t.Errorf("got %+v and %v", config, err)
	}
}

func TestJSONMayComeFromPowerShell(t *testing.T) {
	f := &fixture{t: t}
	utf16 := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	config, err := tarn.ReadConfig(transform.NewReader(f.sample("config.json"), utf16.NewEncoder()))
	if err != nil || config.Budget != 3*GiB/2 || len(config.Layout.Pools) != 3 {
		t.Errorf("got %+v and %v", config, err)
	}
	plan, err := tarn.ReadPlan(transform.NewReader(f.sample("plan-v1.json"), utf16.NewEncoder()))
	if err != nil || plan.Reserved() != 5*MiB {
		t.Errorf("got %+v and %v", plan, err)
	}
}

func FuzzReadConfig(f *testing.F) {
	sample, err := os.ReadFile("testdata/formats/config.json")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(string(sample))
	for text := range badConfigs {
		f.Add(text[:min(len(text), 100)])
	}
	f.Fuzz(func(t *testing.T, text string) {
		config, err := tarn.ReadConfig(strings.NewReader(text))
		var svc *tarn.Service
		config.Backend = null.New(null.Options{})
		if err == nil {
			svc, err = tarn.Open(config)
		}
		if err != nil {
			if !errors.Is(err, tarn.ErrInvalid) && !errors.Is(err, tarn.ErrLimit) {
				t.Fatalf("the refusal is not typed: %v", err)
			}
			return
		}
		f := &fixture{t: t, svc: svc}
		s := f.stream("")
		for _, size := range []int64{1, 100 * KiB, GiB} {
			if b, err := s.Alloc(size); !errors.Is(err, tarn.ErrTooBig) && !errors.Is(err, tarn.ErrOutOfMemory) {
				f.release(f.keep(b, err))
			}
		}
		f.ok(svc.Close())
	})
}
