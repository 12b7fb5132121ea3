package units

import (
	"math"
	"strings"
	"testing"
)

func TestSizesAreReadExactly(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "4096": 4096, "010": 10, "7.0": 7, " 12 B ": 12, "512MiB": 512 << 20, "2GB": 2e9, "1.5 gib": 3 << 29, "1k": 1000,
		"0.0015kB": 1, "4.35GB": 4_350_000_000, "9007199254740993": 1<<53 + 1, "9223372036854775807": math.MaxInt64,
	} {
		if got, err := Parse(text); err != nil || got != want {
			t.Errorf("%q gave %d and %v, want %d", text, got, err, want)
		}
	}
}

func TestWhatIsNotASizeIsRefused(t *testing.T) {
	for cause, texts := range map[string][]string{
		"not a size": {"", "MiB", "-1", "1.5", "1.5B", "1,024", "1,5GB", "1e9", "0x10", "1/2", "5 cats", "5XB", "1 2", strings.Repeat("9", 1000)},
		"too large":  {"9223372036854775808", "8EiB"},
	} {
		for _, text := range texts {
			if got, err := Parse(text); err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("%.20q gave %d and %v", text, got, err)
			}
		}
	}
}

func TestSizesArePrintedInPowersOf1024(t *testing.T) {
	for bytes, want := range map[int64]string{
		-1: "-1 B", 0: "0 B", 1000: "1000 B", 1023: "1023 B", 1024: "1 KiB", 1152: "1.13 KiB", 102_390: "99.99 KiB", 102_399: "100.0 KiB",
		1_048_500: "1023.9 KiB", 1_048_570: "1.00 MiB", 1<<30 - 1: "1.00 GiB", 2 << 30: "2 GiB", 300 << 20: "300 MiB", 2e9: "1.86 GiB", math.MaxInt64: "8 EiB",
	} {
		if got := Format(bytes); got != want {
			t.Errorf("%d is printed as %q, want %q", bytes, got, want)
		}
	}
}
