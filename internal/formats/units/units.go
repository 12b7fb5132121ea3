// Package units reads sizes as people write them, and prints them in the one way that tarn does.
package units

import (
	"fmt"
	"math"
	"math/big"
	"regexp"

	"github.com/dustin/go-humanize"
)

// A comma is left out because it means thousands to some and a fraction to others.
var shape = regexp.MustCompile(`^\s*(\d{1,20}(?:\.\d{1,20})?)\s*([a-zA-Z]{0,3})\s*$`)

// Parse reads a size such as "512MiB", "1.5 GB" or "4096". A fraction needs a unit, and is rounded down to a byte.
func Parse(text string) (int64, error) {
	bad := fmt.Errorf("%.40q is not a size: write plain bytes, or a number and a unit such as 512MiB or 2GB", text)
	parts := shape.FindStringSubmatch(text)
	if parts == nil {
		return 0, bad
	}
	unit, err := humanize.ParseBytes("1" + parts[2])
	number, ok := new(big.Rat).SetString(parts[1])
	if err != nil || !ok || unit == 1 && !number.IsInt() {
		return 0, bad
	}
	number.Mul(number, new(big.Rat).SetUint64(unit))
	size := new(big.Int).Quo(number.Num(), number.Denom())
	if !size.IsInt64() {
		return 0, fmt.Errorf("%q is too large a size", text)
	}
	return size.Int64(), nil
}

// Format prints a size in powers of 1024, as "1023 B", "1.50 MiB" or "417.6 GiB". Only a size that is exactly whole has
// no decimals, as "2 GiB". The unit is chosen after rounding, so that no size reads "1024.0 KiB". A test holds
// formatSize, in the viewer's page, to the same results.
func Format(bytes int64) string {
	if bytes < 1024 {
		return fmt.Sprintf("%d B", bytes)
	}
	for value, prefixes := float64(bytes)/1024, "KMGTPE"; ; value, prefixes = value/1024, prefixes[1:] {
		if value < 1024 && value == math.Trunc(value) {
			return fmt.Sprintf("%.0f %ciB", value, prefixes[0])
		}
		if rounded := math.Round(value*100) / 100; rounded < 100 {
			return fmt.Sprintf("%.2f %ciB", rounded, prefixes[0])
		}
		if rounded := math.Round(value*10) / 10; rounded < 1024 {
			return fmt.Sprintf("%.1f %ciB", rounded, prefixes[0])
		}
	}
}
