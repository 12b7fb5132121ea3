package wgsl

import (
	"regexp"
	"slices"
)

// These are the types of numbers without a suffix, which take the type of what they meet.
const abstractInt, abstractFloat = "abstract integer", "abstract float"

// scalarType names the type of a const or an override, or returns "" if it is no scalar or we cannot tell.
func (r *reader) scalarType(d *decl) string {
	if d.typed {
		return d.scalar
	}
	d.typed = true
	if typ := r.typeOf(d); typ.len() > 0 {
		d.scalar = r.scalarNamed(typ)
		return d.scalar
	}
	d.scalar = r.infer(r.valueOf(d))
	switch {
	case d.keyword == "override" && d.scalar == abstractInt:
		d.scalar = "i32"
	case d.keyword == "override" && d.scalar == abstractFloat:
		d.scalar = "f32"
	}
	return d.scalar
}

func (r *reader) scalarNamed(typ span) string {
	typ, _ = r.resolve(typ)
	if name := r.only(typ); scalarSizes[name] > 0 && r.named[name] == nil {
		return name
	}
	return ""
}

// infer returns the type of arithmetic on scalars, or "".
func (r *reader) infer(s span) string {
	typ, shifted := "", false
	for i := s.lo; i < s.hi; i = r.next(i) {
		t, operand := r.at(i), ""
		switch d := r.named[t.text]; {
		case t.text == "<<" || t.text == ">" && r.text(i+1) == ">":
			// The count of a shift has a type of its own.
			shifted = true
			if t.text == ">" {
				i++
			}
			continue
		case t.kind == operator && slices.Contains([]string{"+", "-", "*", "/", "%", "&", "|", "^", "~"}, t.text):
			continue
		case t.kind == operator && slices.Contains([]string{"!", "<", ">", "<=", "==", "!=", "&&", "||"}, t.text):
			return "bool"
		case t.kind == number:
			operand = literalType(t.text)
		case t.text == "true" || t.text == "false":
			operand = "bool"
		case t.text == "(":
			operand = r.infer(span{i + 1, t.match})
		case r.text(i+1) == "(":
			operand = r.inferCall(i)
			i++
		case d != nil && (d.keyword == "const" || d.keyword == "override"):
			operand = r.scalarType(d)
		}
		if operand == "" {
			return ""
		}
		if !shifted {
			typ = meet(typ, operand)
		}
	}
	return typ
}

// inferCall returns the type of the conversion, or the choice among its arguments, whose name is at i.
func (r *reader) inferCall(i int) (typ string) {
	name, args := r.text(i), r.list(i+1)
	if r.named[name] != nil || len(args) < 2 || name != "min" && name != "max" && name != "select" {
		return r.scalarNamed(span{i, i + 1})
	}
	a, b := r.infer(args[0]), r.infer(args[1])
	if a == "" || b == "" {
		return ""
	}
	return meet(a, b)
}

// meet returns the type of an operation on two values. The first may be "", for none.
func meet(a, b string) string {
	if a == "" || a == abstractInt || a == abstractFloat && b != abstractInt {
		return b
	}
	return a
}

var (
	integerLiteral = regexp.MustCompile(`^(?:0[xX][[:xdigit:]]+|\d+)([iu]?)$`)
	integerTypes   = map[string]string{"": abstractInt, "i": "i32", "u": "u32"}
	floatLiteral   = regexp.MustCompile(`^[\d.]+(?:[eE][+-]?\d+)?(f|h|lf|)$`)
	floatTypes     = map[string]string{"": abstractFloat, "f": "f32", "h": "f16", "lf": "f64"}
)

func literalType(text string) string {
	if match := integerLiteral.FindStringSubmatch(text); match != nil {
		return integerTypes[match[1]]
	}
	if match := floatLiteral.FindStringSubmatch(text); match != nil {
		return floatTypes[match[1]]
	}
	return ""
}
