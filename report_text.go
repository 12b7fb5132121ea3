package tarn

import (
	"fmt"
	"strings"

	"github.com/tarn/tarn/internal/core"
)

func percent(part, whole int64) float64 {
	if whole == 0 {
		return 0
	}
	return 100 * float64(part) / float64(whole)
}

// String adds the efficiency, live over reserved, and the padding as a share of live.
func (u Usage) String() string {
	text := fmt.Sprintf("%s, %s live, %s reserved (%.2f%% efficient), %s padding (%.2f%%)",
		core.Count(u.Buffers, "buffer"), core.Bytes(u.Live), core.Bytes(u.Reserved), percent(u.Live-u.Spilled, u.Reserved),
		core.Bytes(u.Padding), percent(u.Padding, u.Live))
	if u.Spilled > 0 {
		text += ", " + core.Bytes(u.Spilled) + " spilled"
	}
	return text
}

// String prints the device, then each stream.
func (r Report) String() string {
	var b strings.Builder
	t := r.Totals
	fmt.Fprintf(&b, "device %s\nmain: %v\n", r.Device, r.Usage)
	if r.Budget > 0 {
		fmt.Fprintf(&b, "budget: %s\n", core.Bytes(r.Budget))
	}
	if r.SpillBudget > 0 || t.BytesSpilled > 0 {
		fmt.Fprintf(&b, "spill budget: %s; %s spilled so far\n", core.Bytes(r.SpillBudget), core.Bytes(t.BytesSpilled))
	}
	fmt.Fprintf(&b, "peak reserved: %s; %s created (%s); %s moved (%s); %s pinned\n", core.Bytes(t.PeakReserved),
		core.Count(t.PagesCreated, "page"), core.Bytes(t.BytesCreated), core.Count(t.Moves, "buffer"), core.Bytes(t.BytesMoved),
		core.Bytes(r.Usage.Pinned))
	fmt.Fprintf(&b, "staging: %s of %s; uniform: %s of %s\n",
		core.Bytes(r.Staging.Reserved), core.Bytes(r.Staging.Limit), core.Bytes(r.Uniform.Reserved), core.Bytes(r.Uniform.Limit))
	fmt.Fprintf(&b, "failures: %d live; %d operations failed, %d skipped\n", r.Failures, t.Failed, t.Skipped)
	if p := r.Plan; p != (PlanReport{}) {
		fmt.Fprintf(&b, "plan: %s reserved; %d hits, %d mismatched, %d occupied\n",
			core.Bytes(p.Reserved), p.Hits, p.Mismatched, p.Occupied)
	}
	for _, s := range r.Streams {
		b.WriteString(s.String())
	}
	return b.String()
}

// String prints the stream's usage, then each pool that has pages.
func (s StreamReport) String() string {
	var b strings.Builder
	state := ""
	if s.Account != "" {
		state = fmt.Sprintf(" of account %q", s.Account)
	}
	if s.Closed {
		state += " (closed)"
	}
	fmt.Fprintf(&b, "stream %q%s: %v\n", s.Name, state, s.Usage)
	for _, pool := range s.Pools {
		for line := range strings.Lines(pool.String()) {
			b.WriteString("  " + line)
		}
	}
	return b.String()
}

// String prints the pool's limits, a line for each page, and its usage. It is empty if there are no pages.
func (p PoolReport) String() string {
	if len(p.Pages) == 0 {
		return ""
	}
	var b strings.Builder
	b.WriteString(p.Kind + " pool")
	for _, limit := range []struct {
		name string
		size int64
	}{{"pages of", p.PageSize}, {"slices up to", p.MaxAlloc}, {"capped at", p.Cap}} {
		if limit.size > 0 {
			fmt.Fprintf(&b, ", %s %s", limit.name, core.Bytes(limit.size))
		}
	}
	b.WriteString("\n")
	for _, page := range p.Pages {
		free, _ := page.free()
		fmt.Fprintf(&b, "  page %d: %s, %s free, %s full, %s total", page.ID,
			core.Count(int64(len(page.Blocks)), "slice"), core.Bytes(free), core.Bytes(page.Size-free), core.Bytes(page.Size))
		if page.Lazy {
			b.WriteString(", lazy")
		}
		if page.Pinned {
			b.WriteString(", pinned")
		}
		b.WriteString("\n")
	}
	fmt.Fprintf(&b, "  %v\n", p.Usage)
	return b.String()
}

func (p PageReport) free() (bytes int64, slices int) {
	for _, block := range p.Blocks {
		if block.Free {
			bytes += block.Size
			slices++
		}
	}
	return bytes, slices
}

// String prints the page's summary and a diagram of its blocks.
func (p PageReport) String() string {
	var b strings.Builder
	free, holes := p.free()
	b.WriteString("\n==== Memory Page Summary ====\n[Info]\n")
	fmt.Fprintf(&b, " - Free : %d slices (%s)\n", holes, core.Bytes(free))
	fmt.Fprintf(&b, " - Full : %d slices (%s)\n", len(p.Blocks)-holes, core.Bytes(p.Size-free))
	fmt.Fprintf(&b, " - Total: %d slices (%s)\n", len(p.Blocks), core.Bytes(p.Size))
	var row strings.Builder
	row.WriteString("|")
	for _, block := range p.Blocks {
		state := "Reserved"
		if block.Free {
			state = "Free"
		}
		fmt.Fprintf(&row, " %s (%s) |", state, core.Bytes(block.Size))
	}
	rule := strings.Repeat("-", row.Len())
	fmt.Fprintf(&b, "\n[Blocks]\n%s\n%s\n%s\n=============================\n", rule, &row, rule)
	return b.String()
}
