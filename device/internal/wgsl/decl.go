package wgsl

import "strings"

// decl is a declaration at module scope.
type decl struct {
	keyword, name string
	// at is the index of the name's token.
	at         int
	attributes attributes
	// space is a var's template list.
	space []span
	// rest is all that follows the name, without a final semicolon.
	rest span
	// uses has the declarations that this one names, with repeats.
	uses []*decl
	// height is the length of the longest chain of uses from here, once known.
	height int
	// scalar is the result of scalarType, once typed is set.
	scalar string
	typed  bool
}

// attributes maps the name of each attribute to its first argument, which may be empty.
type attributes map[string]span

func (a attributes) has(name string) bool {
	_, ok := a[name]
	return ok
}

// readAttributes reads any attributes at i and returns the index after them.
func (r *reader) readAttributes(i int) (attributes, int) {
	var found attributes
	for r.text(i) == "@" && r.at(i+1).kind == word {
		name, argument := r.text(i+1), span{}
		i += 2
		if r.text(i) == "(" {
			if items := r.list(i); len(items) > 0 {
				argument = items[0]
			}
			i = r.next(i)
		}
		if found == nil {
			found = attributes{}
		}
		found[name] = argument
	}
	return found, i
}

func (r *reader) readDecls() error {
	r.named = map[string]*decl{}
	n := len(r.tokens)
	for i := 0; i < n; {
		d := &decl{}
		d.attributes, i = r.readAttributes(i)
		d.keyword, d.at = r.text(i), i+1
		last := ";"
		switch d.keyword {
		case ";":
			i++
			continue
		case "enable", "requires", "diagnostic", "const_assert":
			end := r.find(span{i, n}, ";")
			if d.keyword == "enable" {
				r.readEnable(span{i, end})
			}
			i = end + 1
			continue
		case "var":
			if r.text(d.at) == "<" {
				d.space, d.at = r.list(d.at), r.next(d.at)
			}
		case "fn", "struct":
			last = "{"
		case "const", "override", "alias":
		default:
			return r.errorAt(i, "expected a declaration, found %.40q", d.keyword)
		}
		if r.at(d.at).kind != word {
			return r.errorAt(d.at, "expected a name after %s", d.keyword)
		}
		d.name = r.text(d.at)
		end := r.find(span{d.at, n}, last)
		if end == n {
			return r.errorAt(d.at, "the declaration of %s lacks its %q", d.name, last)
		}
		i = r.next(end)
		if last == "{" {
			end = i
		}
		d.rest = span{d.at + 1, end}
		if r.named[d.name] != nil {
			return r.errorAt(d.at, "%s is declared twice", d.name)
		}
		r.named[d.name] = d
		r.decls = append(r.decls, d)
	}
	for _, d := range r.decls {
		r.findUses(d)
	}
	return nil
}

// readEnable notes the extensions of a directive, given without its semicolon, and drops "subgroups" from it.
func (r *reader) readEnable(directive span) {
	var dropped []span
	kept := false
	for i := directive.lo + 1; i < directive.hi; i += 2 {
		r.enables = append(r.enables, r.text(i))
		if r.text(i) == "subgroups" {
			dropped = append(dropped, span{i, min(i+2, directive.hi)})
		} else {
			kept = true
		}
	}
	if !kept && len(dropped) > 0 {
		dropped = []span{{directive.lo, min(directive.hi+1, len(r.tokens))}}
	}
	for _, s := range dropped {
		for _, t := range r.tokens[s.lo:s.hi] {
			r.blanked = append(r.blanked, edit{t.offset, t.end(), strings.Repeat(" ", len(t.text))})
		}
	}
}

// typeOf returns the type in `: type` or `: type = value`.
func (r *reader) typeOf(d *decl) span {
	if r.text(d.rest.lo) != ":" {
		return span{}
	}
	return span{d.rest.lo + 1, r.find(d.rest, "=")}
}

// valueOf returns what follows the '=' of a const or alias.
func (r *reader) valueOf(d *decl) span {
	return span{min(r.find(d.rest, "=")+1, d.rest.hi), d.rest.hi}
}
