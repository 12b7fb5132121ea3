package wgsl

import (
	"cmp"
	"slices"
	"strings"
)

// edit replaces a range of the source's bytes.
type edit struct {
	from, to int
	text     string
}

// accessEdits make every read-only storage variable and pointer type read_write.
func (r *reader) accessEdits() []edit {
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
	return edits
}

// edited applies edits, given in any order, to the original. Only in a source that does not compile can two overlap,
// and then the first wins.
func (r *reader) edited(edits []edit) string {
	edits = slices.Concat(r.blanked, edits)
	slices.SortFunc(edits, func(a, b edit) int { return cmp.Or(cmp.Compare(a.from, b.from), cmp.Compare(a.to, b.to)) })
	var out strings.Builder
	done := 0
	for _, e := range edits {
		if e.from < done {
			continue
		}
		out.WriteString(r.source[done:e.from])
		out.WriteString(e.text)
		done = e.to
	}
	out.WriteString(r.source[done:])
	return out.String()
}
