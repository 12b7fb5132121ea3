package wgsl

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tarn/tarn/device"
)

// wholeRanges has the least and the greatest value of each type that takes only whole numbers.
var wholeRanges = map[string][2]float64{
	"bool": {0, 1}, "i32": {math.MinInt32, math.MaxInt32}, "u32": {0, math.MaxUint32},
}

// overflows has the least magnitude that rounds to infinity in each narrow float type.
var overflows = map[string]float64{"f16": 0x1p16 - 0x1p4, "f32": 0x1p128 - 0x1p103}

// setOverrides checks values against the declarations, and returns them as [Module.Constants]. It comes before anything
// else is evaluated, since results are remembered.
func (r *reader) setOverrides(values map[string]float64) (map[string]float64, error) {
	if len(values) == 0 {
		return nil, nil
	}
	byKey, ids := map[string]*decl{}, map[*decl]string{}
	var names []string
	for _, d := range r.decls {
		if d.keyword != "override" {
			continue
		}
		byKey[d.name], names = d, append(names, d.name)
		if d.attributes.has("id") {
			id := r.evaluate(d.attributes["id"])
			if id == unknown {
				return nil, r.errorAt(d.at, "the @id of %s must be a short u32 expression of numbers, consts and arithmetic", d.name)
			}
			ids[d] = strconv.FormatInt(id, 10)
			byKey[ids[d]] = d
		}
	}
	r.given = map[*decl]float64{}
	constants := map[string]float64{}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		d, value := byKey[key], values[key]
		if d == nil {
			return nil, fmt.Errorf("%w: Source.Overrides has %.100q, which is the name or @id of no override; the source has: %.1000s",
				device.ErrCompile, key, cmp.Or(strings.Join(names, ", "), "none"))
		}
		if _, twice := r.given[d]; twice {
			return nil, r.errorAt(d.at, "Source.Overrides sets %s both by its name and by its @id", d.name)
		}
		if err := r.checkValue(d, value); err != nil {
			return nil, err
		}
		r.given[d], constants[cmp.Or(ids[d], d.name)] = value, value
	}
	return constants, nil
}

// checkValue refuses a value that an override cannot hold. WebGPU would drop a fraction without a word.
func (r *reader) checkValue(d *decl, value float64) error {
	var need string
	typ := r.scalarType(d)
	switch bounds, whole := wholeRanges[typ]; {
	case math.IsNaN(value) || math.IsInf(value, 0):
		need = "a finite number"
	case whole && (value != math.Trunc(value) || value < bounds[0] || value > bounds[1]):
		need = fmt.Sprintf("a whole number from %.0f to %.0f, as its type is %s", bounds[0], bounds[1], typ)
	case overflows[typ] > 0 && math.Abs(value) >= overflows[typ]:
		need = "a number that fits in an " + typ
	default:
		return nil
	}
	return r.errorAt(d.at, "Source.Overrides sets %s to %v, and it needs %s", d.name, value, need)
}

// overridesIn lists the overrides on which any of the expressions or types depend, in the order of the source.
func (r *reader) overridesIn(spans ...span) []*decl {
	user, used := &decl{}, map[*decl]bool{}
	for _, s := range spans {
		user.rest = s
		r.findUses(user)
	}
	reach(user, used)
	return slices.DeleteFunc(slices.Clone(r.decls), func(d *decl) bool { return d.keyword != "override" || !used[d] })
}

func (r *reader) isGiven(d *decl) bool {
	_, given := r.given[d]
	return given
}

// UnsetOverrides returns an error if the entry point depends on overrides that have neither a default nor a value.
func (m *Module) UnsetOverrides() error {
	r := m.reader
	var names []string
	for _, d := range r.overridesIn(append(r.workgroupAxes(m.entry), span{m.entry.at, m.entry.at + 1})...) {
		if !r.isGiven(d) && r.valueOf(d).len() == 0 {
			names = append(names, d.name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return fmt.Errorf("%w: Source.Overrides must set each override without a default: %.1000s", device.ErrCompile, strings.Join(names, ", "))
}
