package planner

import (
	"compress/gzip"
	"encoding/csv"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

const sharedDir = "../../../../shared"

var deviceLimits = Options{Alignment: 256, MaxBuffer: 2047 << 20}

// sharedFiles skips the test where the files are absent.
func sharedFiles(tb testing.TB, pattern string) []string {
	tb.Helper()
	paths, err := filepath.Glob(filepath.Join(sharedDir, pattern))
	if err != nil {
		tb.Fatal(err)
	}
	if len(paths) == 0 {
		tb.Skipf("nothing matches %s in %s", pattern, sharedDir)
	}
	return paths
}

func stem(path string) string {
	name, _, _ := strings.Cut(filepath.Base(path), ".")
	return name
}

// readRows returns a CSV file's rows without the header.
func readRows(tb testing.TB, path string) [][]string {
	tb.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	var r io.Reader = strings.NewReader(string(data))
	if strings.HasSuffix(path, ".gz") {
		r, err = gzip.NewReader(r)
		if err != nil {
			tb.Fatal(err)
		}
	}
	rows, err := csv.NewReader(r).ReadAll()
	if err != nil {
		tb.Fatal(err)
	}
	return rows[1:]
}

func number(tb testing.TB, field string) int64 {
	n, err := strconv.ParseInt(field, 10, 64)
	if err != nil {
		tb.Fatal(err)
	}
	return n
}

func readProblem(tb testing.TB, path string) []Item {
	var items []Item
	for _, row := range readRows(tb, path) {
		items = append(items, Item{number(tb, row[1]), number(tb, row[2]), number(tb, row[3])})
	}
	return items
}

// readTrace takes an event's index as its time.
func readTrace(tb testing.TB, path string) []Item {
	var items []Item
	index := map[string]int{}
	rows := readRows(tb, path)
	for now, row := range rows {
		switch row[0] {
		case "alloc":
			index[row[1]] = len(items)
			items = append(items, Item{int64(now), int64(len(rows)), number(tb, row[2])})
		case "free":
			items[index[row[1]]].Upper = int64(now)
		}
	}
	return items
}
