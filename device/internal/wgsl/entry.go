package wgsl

import "cmp"

// workgroupAxes returns the arguments of entry's @workgroup_size.
func (r *reader) workgroupAxes(entry *decl) []span {
	return r.list(entry.attributes["workgroup_size"].lo - 1)
}

// OverriddenSize returns the axes of @workgroup_size if any of them depends on an override, and otherwise nil.
// wgpu-native checks no such size against the device's limits, and drivers crash on one far past them.
func (m *Module) OverriddenSize() ([]int64, error) {
	r := m.reader
	axes := r.workgroupAxes(m.entry)
	if len(r.overridesIn(axes...)) == 0 {
		return nil, nil
	}
	var size []int64
	for _, axis := range axes {
		n := r.evaluate(axis)
		if n < 1 {
			return nil, cmp.Or(m.UnsetOverrides(),
				r.errorAt(axis.lo, "a @workgroup_size with overrides must be short integer arithmetic, and come to at least 1"))
		}
		size = append(size, n)
	}
	return size, nil
}
