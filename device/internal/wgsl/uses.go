package wgsl

// scopes tracks the local names that hide module-scope ones.
type scopes struct {
	names  []string
	hidden map[string]int
}

func (s *scopes) declare(name string) {
	s.names = append(s.names, name)
	s.hidden[name]++
}

// leave forgets all but the first n names.
func (s *scopes) leave(n int) {
	for _, name := range s.names[n:] {
		s.hidden[name]--
	}
	s.names = s.names[:n]
}

// enumerants are address spaces and access modes, which name no declaration when they stand in a template list.
var enumerants = map[string]bool{
	"function": true, "private": true, "workgroup": true, "uniform": true, "storage": true,
	"read": true, "write": true, "read_write": true,
}

// findUses fills in d.uses.
func (r *reader) findUses(d *decl) {
	w := &walker{reader: r, decl: d, scopes: scopes{hidden: map[string]int{}}}
	if d.keyword != "fn" && d.keyword != "struct" {
		w.walk(d.rest)
		return
	}
	body := r.find(d.rest, "{")
	fields, after := body, span{}
	if d.keyword == "fn" {
		fields = r.find(span{d.rest.lo, body}, "(")
		after = span{r.next(fields), body}
	}
	// Parameters are in scope only in the body, so all the types come first.
	var names []string
	for _, field := range r.list(fields) {
		_, name := r.readAttributes(field.lo)
		w.walk(span{field.lo, name})
		w.walk(span{name + 1, field.hi})
		names = append(names, r.text(name))
	}
	if d.keyword == "fn" {
		w.walk(after)
		for _, name := range names {
			w.declare(name)
		}
		w.walk(span{body, d.rest.hi})
	}
}

type walker struct {
	*reader
	scopes
	decl *decl
}

// walk records the uses in s. Names declared directly in s stay in scope for the caller.
func (w *walker) walk(s span) {
	// A local comes into scope after its own initializer, so `let x = x;` reads the outer x.
	pending := ""
	// The names in a for loop's header last until the end of its body.
	outsideFor := -1
	for i := s.lo; i < s.hi; i = w.next(i) {
		t := w.at(i)
		switch {
		case t.text == "{":
			outside := len(w.names)
			if outsideFor >= 0 {
				outside, outsideFor = outsideFor, -1
			}
			w.walk(span{i + 1, t.match})
			w.leave(outside)
		case t.text == "<" && t.kind == opener:
			for _, item := range w.list(i) {
				if !enumerants[w.only(item)] || !w.isTypeList(i) {
					w.walk(item)
				}
			}
		case t.kind == opener:
			w.walk(span{i + 1, t.match})
		case t.text == "@":
			i++
			if name := w.text(i); (name == "builtin" || name == "interpolate" || name == "diagnostic") && w.text(i+1) == "(" {
				i++
			}
		case t.text == "for":
			outsideFor = len(w.names)
		case t.text == "let" || t.text == "const" || t.text == "var":
			i++
			if w.text(i) == "<" {
				i = w.next(i)
			}
			pending = w.text(i)
		case t.text == ";" && pending != "":
			w.declare(pending)
			pending = ""
		case t.kind == word && w.text(i-1) != "." && w.hidden[t.text] == 0:
			if used := w.named[t.text]; used != nil {
				w.decl.uses = append(w.decl.uses, used)
			}
		}
	}
}

// isTypeList reports whether the template list at i belongs to a built-in type, not to a name of the user's.
func (w *walker) isTypeList(i int) bool {
	name := w.text(i - 1)
	return w.named[name] == nil && w.hidden[name] == 0
}

// reach adds d and all that it uses, directly or not, to seen.
func reach(d *decl, seen map[*decl]bool) {
	if !seen[d] {
		seen[d] = true
		for _, used := range d.uses {
			reach(used, seen)
		}
	}
}
