// Chart draws the two charts of docs/performance.md from its tables, so that they cannot disagree. Run it from the
// module's root after changing a table: go run ./bench/chart
package main

import (
	"fmt"
	"html"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// chart draws some columns of the first table after the line that shows its file.
type chart struct {
	file, title string
	columns     []string
}

var charts = []chart{
	{"speed.svg", "Nanoseconds for a warm allocation and its release", []string{"tarn", "VMA", "PyTorch", "cudaMallocAsync"}},
	{"memory.svg", "Peak reserved bytes over peak live bytes", []string{"tarn", "PyTorch, expandable", "PyTorch", "cudaMallocAsync"}},
}

var colours = []string{"#0b7a75", "#8a93a0", "#e07a3f", "#7a68b8"}

func main() {
	for _, c := range charts {
		svg, err := c.render("docs")
		if err == nil {
			err = os.WriteFile(filepath.Join("docs", c.file), []byte(svg), 0o644)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
}

func (c chart) table(dir string) (rows [][]string, err error) {
	page, err := os.ReadFile(filepath.Join(dir, "performance.md"))
	_, rest, _ := strings.Cut(string(page), "("+c.file+")")
	for line := range strings.Lines(rest) {
		if strings.HasPrefix(line, "| ") {
			rows = append(rows, strings.Split(strings.Trim(line, "| \r\n"), " | "))
		} else if len(rows) > 0 && !strings.HasPrefix(line, "|") {
			break
		}
	}
	if err == nil && len(rows) < 2 {
		err = fmt.Errorf("no table follows %s", c.file)
	}
	return rows, err
}

func (c chart) render(dir string) (string, error) {
	rows, err := c.table(dir)
	if err != nil {
		return "", err
	}
	var texts []string
	var values []float64
	for _, row := range rows[1:] {
		for _, name := range c.columns {
			at := slices.Index(rows[0], name)
			if at < 0 || at >= len(row) {
				return "", fmt.Errorf("%s: no column %q", c.file, name)
			}
			text, _, _ := strings.Cut(row[at], " ")
			value, err := strconv.ParseFloat(strings.ReplaceAll(text, ",", ""), 64)
			if err != nil {
				return "", fmt.Errorf("%s: %w", c.file, err)
			}
			texts, values = append(texts, text), append(values, value)
		}
	}
	const width, left, top, bar, gap = 760, 170, 66, 14, 14
	group := bar*len(c.columns) + gap
	var b strings.Builder
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="%d" y="22" font-size="15" font-weight="bold">%s (less is better)</text>
`, width, top+group*(len(rows)-1), left, c.title)
	x := left
	for i, name := range c.columns {
		fmt.Fprintf(&b, `<rect x="%d" y="37" width="11" height="11" fill="%s"/><text x="%d" y="47">%s</text>`+"\n", x, colours[i], x+16, name)
		x += 36 + 7*len(name)
	}
	scale := (width - left - 60) / slices.Max(values)
	for i, value := range values {
		row, column := i/len(c.columns), i%len(c.columns)
		y := top + row*group + column*bar
		if column == 0 {
			fmt.Fprintf(&b, `<text x="%d" y="%d" text-anchor="end">%s</text>`+"\n", left-10, y+(group-gap)/2+4, html.EscapeString(rows[row+1][0]))
		}
		fmt.Fprintf(&b, `<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/><text x="%.1f" y="%d" font-size="11">%s</text>`+"\n",
			left, y, value*scale, bar-2, colours[column], left+5+value*scale, y+bar-4, texts[i])
	}
	return b.String() + "</svg>\n", nil
}
