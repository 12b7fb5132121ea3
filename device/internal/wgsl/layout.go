package wgsl

import "regexp"

// layout is how a type lies in memory. The zero value means that we cannot tell.
type layout struct {
	align, size int64
	// used is size without trailing padding.
	used int64
}

// maxLayout is far past any device's limit, and keeps the arithmetic from overflowing.
const maxLayout = 1 << 48

var (
	scalarSizes = map[string]int64{"f16": 2, "bool": 4, "f32": 4, "i32": 4, "u32": 4, "f64": 8, "i64": 8, "u64": 8}
	suffixSizes = map[string]int64{"h": 2, "f": 4, "i": 4, "u": 4}
	shapedName  = regexp.MustCompile(`^(?:vec|mat([234])x)([234])([hfiu]?)$`)
)

func roundUp(n, multiple int64) int64 { return (n + multiple - 1) / multiple * multiple }

func (r *reader) layoutOf(typ span) layout {
	if typ.len() < 1 {
		return layout{}
	}
	name, args := r.text(typ.lo), r.list(typ.lo+1)
	if d := r.named[name]; d != nil {
		return r.layoutOfDecl(d)
	}
	if n := scalarSizes[name]; n > 0 {
		return layout{n, n, n}
	}
	var element layout
	if typ.len() > 1 && len(args) > 0 {
		element = r.layoutOf(args[0])
	}
	switch {
	case name == "atomic":
		return element
	case name == "array" && len(args) == 1:
		return layout{align: element.align}
	case name == "array" && len(args) == 2:
		return arrayOf(element, r.evaluate(args[1]))
	}
	parts := shapedName.FindStringSubmatch(name)
	if parts == nil {
		return layout{}
	}
	scalar, rows := max(element.size, suffixSizes[parts[3]]), int64(parts[2][0]-'0')
	if scalar > 8 {
		return layout{}
	}
	vector := layout{align: roundUp(rows, 2) * scalar, size: rows * scalar, used: rows * scalar}
	if parts[1] == "" {
		return vector
	}
	return arrayOf(vector, int64(parts[1][0]-'0'))
}

func arrayOf(element layout, count int64) layout {
	if element.size == 0 || count < 1 {
		return layout{}
	}
	stride := roundUp(element.size, element.align)
	if stride > maxLayout/count {
		return layout{}
	}
	return layout{element.align, stride * count, stride*(count-1) + element.used}
}

func (r *reader) layoutOfDecl(d *decl) layout {
	l, ok := r.layouts[d]
	if !ok {
		r.layouts[d] = layout{}
		switch d.keyword {
		case "alias":
			l = r.layoutOf(r.valueOf(d))
		case "struct":
			l = r.layoutOfStruct(r.list(d.rest.lo))
		}
		r.layouts[d] = l
	}
	return l
}

func (r *reader) layoutOfStruct(members []span) layout {
	var l layout
	for _, member := range members {
		attrs, name := r.readAttributes(member.lo)
		m := r.layoutOf(span{name + 2, member.hi})
		if m.align == 0 {
			return layout{}
		}
		if attrs.has("align") {
			m.align = r.evaluate(attrs["align"])
		}
		if attrs.has("size") {
			m.size = r.evaluate(attrs["size"])
		}
		if m.align < 1 || m.size < m.used || l.size+m.size > maxLayout {
			return layout{}
		}
		offset := roundUp(l.size, m.align)
		l.align, l.size = max(l.align, m.align), offset+m.size
		if m.used > 0 {
			l.used = offset + m.used
		}
	}
	if l.align > 0 {
		l.size = roundUp(l.size, l.align)
	}
	return l
}
