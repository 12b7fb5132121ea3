package wgsl

import (
	"math"
	"strconv"
	"strings"
)

// unknown is the value of an expression that is not plain arithmetic within the range of a u32.
const unknown = -1

// precedence lists the binary operators from the loosest. ">" stands for the two tokens of a right shift.
var precedence = map[string]int{"|": 1, "^": 1, "&": 1, "<<": 2, ">": 2, "+": 3, "-": 3, "*": 4, "/": 4, "%": 4}

// evaluate computes an expression of integers and bools, in which true is 1, or returns unknown.
func (r *reader) evaluate(s span) int64 {
	// Each operator rescans its operands, so the time is quadratic.
	const maxTokens = 128
	if s.len() > maxTokens {
		return unknown
	}
	split := -1
	for i := s.lo; i < s.hi; i = r.next(i) {
		t := r.at(i)
		if p := precedence[t.text]; p > 0 && t.kind == operator && (split < 0 || p <= precedence[r.text(split)]) {
			split = i
		}
	}
	if split >= 0 {
		left := span{s.lo, split}
		if r.text(split) == ">" {
			left.hi--
			if r.text(left.hi) != ">" {
				return unknown
			}
		}
		return apply(r.text(split), r.evaluate(left), r.evaluate(span{split + 1, s.hi}))
	}
	if s.len() == 1 {
		return r.evaluateToken(r.at(s.lo))
	}
	name := ""
	if t := r.at(s.lo); t.kind == word && r.named[t.text] == nil {
		name = t.text
		s.lo++
	}
	if s.len() < 2 || r.text(s.lo) != "(" || r.next(s.lo) != s.hi {
		return unknown
	}
	switch args := r.list(s.lo); {
	case len(args) == 1 && (name == "" || name == "u32" || name == "i32"):
		return r.evaluate(args[0])
	case len(args) == 2:
		return apply(name, r.evaluate(args[0]), r.evaluate(args[1]))
	case len(args) == 3 && name == "select":
		// Both must be integers, since a float beside an integer makes the result a float.
		choices, condition := [...]int64{r.evaluate(args[0]), r.evaluate(args[1])}, r.evaluate(args[2])
		if min(choices[0], choices[1], condition) != unknown {
			return choices[min(condition, 1)]
		}
	}
	return unknown
}

func (r *reader) evaluateToken(t token) int64 {
	if t.kind == number {
		v, err := strconv.ParseUint(strings.TrimRight(t.text, "iu"), 0, 32)
		if err != nil {
			return unknown
		}
		return int64(v)
	}
	d := r.named[t.text]
	switch {
	case t.text == "false":
		return 0
	case t.text == "true":
		return 1
	case d == nil || d.keyword != "const" && d.keyword != "override":
		return unknown
	}
	v, ok := r.values[d]
	if !ok {
		r.values[d] = unknown
		v = r.evaluateDecl(d)
		r.values[d] = v
	}
	return v
}

func (r *reader) evaluateDecl(d *decl) int64 {
	_, whole := wholeRanges[r.scalarType(d)]
	given, isGiven := r.given[d]
	switch {
	case isGiven && whole && given >= 0:
		return int64(given)
	case !isGiven && (whole || r.typeOf(d).len() == 0):
		return r.evaluate(r.valueOf(d))
	}
	return unknown
}

func apply(op string, a, b int64) int64 {
	if a == unknown || b == unknown {
		return unknown
	}
	v := int64(unknown)
	switch {
	case op == "+":
		v = a + b
	case op == "-":
		v = a - b
	case op == "*":
		v = a * b
	case op == "/" && b != 0:
		v = a / b
	case op == "%" && b != 0:
		v = a % b
	case op == "&":
		v = a & b
	case op == "|":
		v = a | b
	case op == "^":
		v = a ^ b
	case op == "<<" && b < 32:
		v = a << b
	case op == ">":
		v = a >> b
	case op == "min":
		v = min(a, b)
	case op == "max":
		v = max(a, b)
	}
	if v < 0 || v > math.MaxUint32 {
		return unknown
	}
	return v
}
