package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestChartsShowTheTables(t *testing.T) {
	const dir = "../../docs"
	for _, c := range charts {
		want, err := c.render(dir)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := os.ReadFile(filepath.Join(dir, c.file)); strings.ReplaceAll(string(got), "\r", "") != want {
			t.Errorf("%s is out of date; go run ./bench/chart (%v)", c.file, err)
		}
	}
}
