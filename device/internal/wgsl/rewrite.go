package wgsl

import (
	"cmp"
	"slices"
	"strings"
)

// rewrite makes every read-only storage variable and pointer type read_write.
func (r *reader) rewrite() string {
	type edit struct {
		from, to int
		text     string
	}
	var edits []edit
	for i, t := range r.tokens {
		if t.text != "var" && t.text != "ptr" || r.text(i+1) != "<" || r.text(i+2) != "storage" {
			continue
		}
		access := 1
		if t.text == "ptr" {
			access = 2
		}
		switch args := r.list(i + 1); {
		case len(args) == access:
			end := r.at(args[access-1].hi - 1).end()
			edits = append(edits, edit{end, end, ", read_write"})
		case len(args) > access && r.only(args[access]) == "read":
			mode := r.at(args[access].lo)
			edits = append(edits, edit{mode.offset, mode.end(), "read_write"})
		}
	}
	// An outer type is found before an inner one, but ends after it.
	slices.SortFunc(edits, func(a, b edit) int { return cmp.Compare(a.from, b.from) })
	var out strings.Builder
	done := 0
	for _, e := range edits {
		out.WriteString(r.source[done:e.from])
		out.WriteString(e.text)
		done = e.to
	}
	out.WriteString(r.source[done:])
	return out.String()
}
