package wgsl

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// maxStores bounds the statements that zero workgroup memory. Struct members add to them, and array elements do not.
const maxStores = 4096

// workgroupVariables lists those that entry uses.
func (r *reader) workgroupVariables(entry *decl) []*decl {
	used := map[*decl]bool{}
	reach(entry, used)
	var variables []*decl
	for _, d := range r.decls {
		if used[d] && d.keyword == "var" && len(d.space) > 0 && r.only(d.space[0]) == "workgroup" {
			variables = append(variables, d)
		}
	}
	return variables
}

// WorkgroupBytes is the entry point's workgroup memory, as WebGPU counts it against the device's limit. It leaves out
// a variable whose size takes more than integer arithmetic to work out, unless a value from Overrides goes into that
// size. Such a value may come from anywhere, and a driver may crash on what passes unchecked.
func (m *Module) WorkgroupBytes() (int64, error) {
	r := m.reader
	var total int64
	var unsized []span
	for _, d := range r.workgroupVariables(m.entry) {
		size := r.layoutOf(r.typeOf(d)).size
		if size == 0 {
			unsized = append(unsized, r.typeOf(d))
		}
		total = min(total+roundUp(size, 16), maxLayout)
	}
	for _, d := range r.overridesIn(unsized...) {
		if r.isGiven(d) {
			return 0, cmp.Or(m.UnsetOverrides(), r.errorAt(d.at,
				"with %s set to %v, the length of a workgroup array must be short integer arithmetic, and come to at least 1", d.name, r.given[d]))
		}
	}
	return total, nil
}

// Zeroing returns the module with an entry point in Rewritten that first zeroes its workgroup variables, on the same
// lines. WGSL promises the zeros, but wgpu-native leaves them out. The result means something only if the source compiles.
func (m *Module) Zeroing() (*Module, error) {
	r := m.reader
	variables := r.workgroupVariables(m.entry)
	if len(variables) == 0 {
		return m, nil
	}
	z := &zeroer{reader: r, prefix: r.unusedPrefix(), byCounts: map[string]*sweep{}}
	for _, d := range variables {
		if !z.add(z.spell(d.name), r.typeOf(d), nil) {
			return nil, r.errorAt(d.at, "the workgroup variables up to %s have more than %d struct members in all: use arrays", d.name, maxStores)
		}
	}
	edits := slices.Clone(m.access)
	for _, t := range r.tokens {
		if name := z.spell(t.text); name != t.text {
			edits = append(edits, edit{t.offset, t.end(), name})
		}
	}
	parameters := r.find(m.entry.rest, "(")
	index := z.invocationIndex(parameters)
	if index == "" {
		index = z.prefix + "index"
		at := r.at(parameters).end()
		edits = append(edits, edit{at, at, "@builtin(local_invocation_index) " + index + ": u32, "})
	}
	// The work is in a function of its own, where the entry point's parameters hide no name.
	body := r.at(r.find(m.entry.rest, "{")).end()
	edits = append(edits, edit{body, body, fmt.Sprintf("%szero(%s);", z.prefix, index)})
	zeroing := *m
	zeroing.Rewritten, zeroing.Entry, zeroing.Constants = r.edited(edits)+z.function(m.entry), z.spell(m.Entry), map[string]float64{}
	for key, value := range m.Constants {
		zeroing.Constants[z.spell(key)] = value
	}
	return &zeroing, nil
}

// unusedPrefix returns text with which no name in the source begins.
func (r *reader) unusedPrefix() string {
	taken := map[string]bool{}
	for _, t := range r.tokens {
		if head, _, ok := strings.Cut(t.text, "_"); ok {
			taken[head] = true
		}
	}
	for n := 0; ; n++ {
		if head := fmt.Sprint("tarn", n); !taken[head] {
			return head + "_"
		}
	}
}

// zeroer writes the function that zeroes workgroup variables.
type zeroer struct {
	*reader
	prefix   string
	sweeps   []*sweep
	byCounts map[string]*sweep
	stores   int
}

// sweep is one loop, shared among the invocations, over all that lies in nested arrays of the same lengths.
type sweep struct {
	// counts has an expression for each array's length, from the outermost.
	counts []string
	stores []string
}

// spell renames a declaration of the user's that hides a built-in which the zeroing needs. Since nothing in such a
// source can mean the built-in, every token of that text can change. The compiler lets nothing hide u32.
func (z *zeroer) spell(text string) string {
	if (text == "atomicStore" || text == "workgroupBarrier") && z.named[text] != nil {
		return z.prefix + text
	}
	return text
}

// quote returns s on one line. Tokens that touch stay so, as the two of a right shift must.
func (z *zeroer) quote(s span) string {
	var out strings.Builder
	for i := s.lo; i < s.hi; i++ {
		if i > s.lo && z.at(i-1).end() < z.at(i).offset {
			out.WriteByte(' ')
		}
		out.WriteString(z.spell(z.text(i)))
	}
	return out.String()
}

// resolve follows aliases. It returns the struct's declaration too, if the type is one.
func (r *reader) resolve(typ span) (span, *decl) {
	for {
		d := r.named[r.only(typ)]
		switch {
		case d != nil && d.keyword == "alias":
			typ = r.valueOf(d)
		case d != nil && d.keyword == "struct":
			return typ, d
		default:
			return typ, nil
		}
	}
}

// add zeroes place, which lies within arrays of the given lengths. It reports false past maxStores.
func (z *zeroer) add(place string, typ span, counts []string) bool {
	typ, structure := z.resolve(typ)
	name, args := z.text(typ.lo), z.list(typ.lo+1)
	switch {
	case structure != nil:
		members := z.list(structure.rest.lo)
		for _, member := range members {
			_, at := z.readAttributes(member.lo)
			if !z.add(place+"."+z.spell(z.text(at)), span{at + 2, member.hi}, counts) {
				return false
			}
		}
		return len(members) > 0
	case name == "array" && len(args) == 2:
		element := fmt.Sprintf("%s[%si%d]", place, z.prefix, len(counts))
		return z.add(element, args[0], append(counts[:len(counts):len(counts)], "u32("+z.quote(args[1])+")"))
	case name == "atomic" && len(args) == 1:
		return z.store(counts, fmt.Sprintf("atomicStore(&%s, %s());", place, z.quote(args[0])))
	}
	return z.store(counts, fmt.Sprintf("%s = %s();", place, z.quote(typ)))
}

func (z *zeroer) store(counts []string, statement string) bool {
	key := strings.Join(counts, ";")
	s := z.byCounts[key]
	if s == nil {
		s = &sweep{counts: counts}
		z.byCounts[key], z.sweeps = s, append(z.sweeps, s)
	}
	s.stores = append(s.stores, statement)
	z.stores++
	return z.stores <= maxStores
}

// invocationIndex returns an expression for local_invocation_index, or "" if no parameter in the list at open has it.
func (z *zeroer) invocationIndex(open int) string {
	for _, field := range z.list(open) {
		attrs, at := z.readAttributes(field.lo)
		name := z.spell(z.text(at))
		if z.only(attrs["builtin"]) == "local_invocation_index" {
			return name
		}
		if _, structure := z.resolve(span{at + 2, field.hi}); structure != nil {
			if member := z.invocationIndex(structure.rest.lo); member != "" {
				return name + "." + member
			}
		}
	}
	return ""
}

// function leaves lengths as the source spells them, so that the compiler works out consts and overrides.
// Neighbouring invocations take neighbouring elements.
func (z *zeroer) function(entry *decl) string {
	var out strings.Builder
	line := func(format string, args ...any) {
		fmt.Fprintf(&out, strings.ReplaceAll(format, "$", z.prefix)+"\n", args...)
	}
	invocations := "1u"
	for _, axis := range z.workgroupAxes(entry) {
		invocations += " * u32(" + z.quote(axis) + ")"
	}
	line("\nfn $zero($index: u32) {")
	for _, s := range z.sweeps {
		if len(s.counts) == 0 {
			line("if $index == 0u {")
		} else {
			line("for (var $n = $index; $n < %s; $n += %s) {", strings.Join(s.counts, " * "), invocations)
			line("var $rest = $n;")
			for i := len(s.counts) - 1; i > 0; i-- {
				line("let $i%d = $rest %% %[2]s; $rest /= %[2]s;", i, s.counts[i])
			}
			line("let $i0 = $rest;")
		}
		line("%s\n}", strings.Join(s.stores, "\n"))
	}
	line("workgroupBarrier();\n}")
	return out.String()
}
