// Package wgsl reads a kernel's parameters from its WGSL source, and rewrites the source for wgpu-native. It is no
// compiler: it checks only what it needs, and what would crash a real one.
package wgsl

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tarn/tarn/device"
)

// Module is a shader as one entry point sees it.
type Module struct {
	Entry string
	// Bindings are the kernel's parameters, in the order that [device.Source] gives.
	Bindings []Binding
	// Original is the source with spaces for any `enable subgroups`, which WGSL demands and wgpu-native refuses.
	Original string
	// Rewritten is Original with all storage declared read_write, on the same lines. WebGPU refuses to bind one
	// buffer both ways in a dispatch, and two arguments often share a buffer. Only the original source shows a
	// compiler that a kernel writes to what it declared read-only.
	Rewritten string
	// Enables lists the extensions that the source asks for.
	Enables []string
	// Constants holds the source's Overrides under the keys that WebGPU wants: an @id if there is one, or else the name.
	Constants map[string]float64

	reader *reader
	entry  *decl
	// access holds the edits that make Rewritten.
	access []edit
}

// AsDeclared returns the module with its storage left as the source declares it.
func (m *Module) AsDeclared() *Module {
	declared := *m
	declared.Rewritten, declared.access = m.Original, nil
	return &declared
}

// Binding is a parameter and its place, with the access that the original source declares.
type Binding struct {
	Group, Index uint32
	device.Param
}

// Params lists the parameters without their places. It is never nil.
func (m *Module) Params() []device.Param {
	params := make([]device.Param, len(m.Bindings))
	for i, b := range m.Bindings {
		params[i] = b.Param
	}
	return params
}

// ParamsOf lists a kernel's parameters from its WGSL, or else copies those that it declares.
func ParamsOf(source device.Source) ([]device.Param, error) {
	if source.WGSL == "" {
		if len(source.Overrides) > 0 {
			return nil, fmt.Errorf("%w: Source.Overrides is for WGSL, and the source has none", device.ErrCompile)
		}
		return slices.Clone(source.Params), nil
	}
	m, err := Parse(source)
	if err != nil {
		return nil, err
	}
	return m.Params(), nil
}

// byteOrderMark is what some editors put at the start of a UTF-8 file.
const byteOrderMark = "\ufeff"

// Parse reads a source's WGSL for its entry point and its overrides. Its errors wrap [device.ErrCompile].
func Parse(source device.Source) (*Module, error) {
	if len(source.WGSL) > maxSource {
		return nil, fmt.Errorf("%w: the source has %d bytes, and the limit is %d", device.ErrCompile, len(source.WGSL), maxSource)
	}
	r := &reader{source: strings.TrimPrefix(source.WGSL, byteOrderMark), values: map[*decl]int64{}, layouts: map[*decl]layout{}}
	for _, step := range []func() error{r.tokenize, r.checkDepth, r.readDecls, r.checkChains} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	var entries []*decl
	for _, d := range r.decls {
		if d.keyword == "fn" && d.attributes.has("compute") {
			entries = append(entries, d)
		}
	}
	chosen, err := chooseEntry(entries, source.Entry)
	if err != nil {
		return nil, err
	}
	constants, err := r.setOverrides(source.Overrides)
	if err != nil {
		return nil, err
	}
	bindings, err := r.bindings(chosen, len(entries) == 1)
	if errors.Is(err, errSharedPlace) {
		// WGSL lets variables share a place if no entry point uses both, as a vertex shader's and a kernel's may.
		bindings, err = r.bindings(chosen, false)
	}
	if err != nil {
		return nil, err
	}
	access := r.accessEdits()
	return &Module{
		Entry: chosen.name, Bindings: bindings, Enables: r.enables, Constants: constants,
		Original: r.edited(nil), Rewritten: r.edited(access),
		reader: r, entry: chosen, access: access,
	}, nil
}

type reader struct {
	source  string
	tokens  []token
	decls   []*decl
	named   map[string]*decl
	enables []string
	// blanked holds the edits that make Module.Original.
	blanked []edit
	// given has the overrides that the source's Overrides set.
	given map[*decl]float64
	// values and layouts remember results, since declarations that each name the last twice take exponential time.
	values  map[*decl]int64
	layouts map[*decl]layout
}

func (r *reader) errorAt(token int, format string, args ...any) error {
	return r.errorAtByte(r.at(token).offset, fmt.Sprintf(format, args...))
}

func (r *reader) errorAtByte(offset int, message string) error {
	return fmt.Errorf("%w: line %d: %s", device.ErrCompile, 1+strings.Count(r.source[:offset], "\n"), message)
}

func chooseEntry(entries []*decl, name string) (*decl, error) {
	var names []string
	for _, d := range entries {
		if d.name == name || name == "" && len(entries) == 1 {
			return d, nil
		}
		names = append(names, d.name)
	}
	all := strings.Join(names, ", ")
	switch {
	case len(entries) == 0:
		return nil, fmt.Errorf("%w: the source has no @compute entry point", device.ErrCompile)
	case name == "":
		return nil, fmt.Errorf("%w: name one of the entry points: %s", device.ErrCompile, all)
	}
	return nil, fmt.Errorf("%w: no compute entry point is named %q; the source has: %s", device.ErrCompile, name, all)
}

var errSharedPlace = errors.New("a kernel cannot take both")

// bindings lists the buffers that entry uses or, if all is set, every one that is declared.
func (r *reader) bindings(entry *decl, all bool) ([]Binding, error) {
	used := map[*decl]bool{}
	reach(entry, used)
	var bindings []Binding
	taken := map[[2]uint32]string{}
	for _, d := range r.decls {
		if d.keyword != "var" {
			continue
		}
		space := ""
		if len(d.space) > 0 {
			space = r.only(d.space[0])
		}
		buffer := (space == "storage" || space == "uniform") && r.text(r.typeOf(d).lo) != "binding_array"
		switch {
		case buffer && (all || used[d]):
			b, err := r.binding(d, space)
			if err != nil {
				return nil, err
			}
			place := [2]uint32{b.Group, b.Index}
			if other, ok := taken[place]; ok {
				err := r.errorAt(d.at, "%s and %s are both at @group(%d) @binding(%d)", other, d.name, b.Group, b.Index)
				return nil, fmt.Errorf("%w: %w", err, errSharedPlace)
			}
			taken[place] = d.name
			bindings = append(bindings, b)
		case used[d] && space != "private" && space != "workgroup":
			return nil, r.errorAt(d.at, "%s is not a storage or uniform buffer: kernels cannot take textures, samplers, binding arrays or push constants", d.name)
		}
	}
	slices.SortFunc(bindings, func(a, b Binding) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Index, b.Index))
	})
	return bindings, nil
}

func (r *reader) binding(d *decl, space string) (Binding, error) {
	var place [2]uint32
	for i, name := range []string{"group", "binding"} {
		if !d.attributes.has(name) {
			return Binding{}, r.errorAt(d.at, "%s has no @%s", d.name, name)
		}
		v := r.evaluate(d.attributes[name])
		if v == unknown {
			return Binding{}, r.errorAt(d.at, "the @%s of %s must be a short u32 expression of numbers, consts and arithmetic", name, d.name)
		}
		place[i] = uint32(v)
	}
	p := device.Param{Name: d.name, Binding: device.ReadWriteStorage, MinSize: r.layoutOf(r.typeOf(d)).used}
	switch {
	case space == "uniform":
		p.Binding = device.UniformBlock
	case len(d.space) == 1 || r.only(d.space[1]) == "read":
		p.Binding = device.ReadOnlyStorage
	}
	return Binding{Group: place[0], Index: place[1], Param: p}, nil
}
