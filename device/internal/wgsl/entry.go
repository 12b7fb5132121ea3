package wgsl

// workgroupAxes returns the arguments of entry's @workgroup_size.
func (r *reader) workgroupAxes(entry *decl) []span {
	return r.list(entry.attributes["workgroup_size"].lo - 1)
}

// OverriddenSize returns the axes of @workgroup_size if any of them depends on an override, and otherwise nil.
// wgpu-native checks no such size against the device's limits, and drivers crash on one far past them.
func (m *Module) OverriddenSize() ([]int64, error) {
	r := m.reader
	axes := r.workgroupAxes(m.entry)
	attribute, used := &decl{}, map[*decl]bool{}
	for _, axis := range axes {
		attribute.rest = axis
		r.findUses(attribute)
	}
	reach(attribute, used)
	overridden := false
	for d := range used {
		overridden = overridden || d.keyword == "override"
	}
	if !overridden {
		return nil, nil
	}
	var size []int64
	for _, axis := range axes {
		n := r.evaluate(axis)
		if n == unknown {
			return nil, r.errorAt(axis.lo, "a @workgroup_size with overrides must be short integer arithmetic, and each override needs a default")
		}
		size = append(size, n)
	}
	return size, nil
}
