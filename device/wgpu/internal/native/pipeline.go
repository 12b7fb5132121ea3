package native

// Whatever these functions make must be released even if making it failed.

// NewModule compiles WGSL, which must be valid UTF-8.
func (d *Device) NewModule(source string) Module {
	c := &d.caller
	wgsl := shaderSourceWGSL{chain: chainedStruct{sType: sTypeWGSL}, code: putString(c, source)}
	return Module(d.call(d.fn.DeviceCreateShaderModule, d.Handle, put(c, labelled{nextInChain: put(c, wgsl)})))
}

// ReleaseModule drops the reference to m.
func (d *Device) ReleaseModule(m Module) { d.call(d.fn.ShaderModuleRelease, uintptr(m)) }

// Slot describes one buffer binding of a compute shader: storage, unless it is a uniform.
type Slot struct {
	Binding           uint32
	Uniform, ReadOnly bool
	// Dynamic means that SetGroup adds to the offset.
	Dynamic bool
	// MinSize is the smallest size that may be bound. With 0, sizes are checked at each dispatch.
	MinSize int64
}

// NewGroupLayout makes a bind group layout.
func (d *Device) NewGroupLayout(slots []Slot) GroupLayout {
	entries := reserve[bindGroupLayoutEntry](&d.caller, len(slots))
	for i, s := range slots {
		layout := bufferBindingLayout{kind: bindingStorage, hasDynamicOffset: cBool(s.Dynamic), minBindingSize: uint64(s.MinSize)}
		if s.Uniform {
			layout.kind = bindingUniform
		} else if s.ReadOnly {
			layout.kind = bindingReadOnly
		}
		entries[i] = bindGroupLayoutEntry{binding: s.Binding, visibility: stageCompute, buffer: layout}
	}
	descriptor := bindGroupLayoutDescriptor{entryCount: uintptr(len(slots)), entries: address(entries)}
	return GroupLayout(d.call(d.fn.DeviceCreateBindGroupLayout, d.Handle, put(&d.caller, descriptor)))
}

// ReleaseGroupLayout drops the reference to l.
func (d *Device) ReleaseGroupLayout(l GroupLayout) { d.call(d.fn.BindGroupLayoutRelease, uintptr(l)) }

// NewPipeline makes a compute pipeline. The keys of its constants must be valid UTF-8.
func (d *Device) NewPipeline(m Module, entry string, constants map[string]float64, groups []GroupLayout) Pipeline {
	c := &d.caller
	layout := d.call(d.fn.DeviceCreatePipelineLayout, d.Handle, put(c, pipelineLayoutDescriptor{
		bindGroupLayoutCount: uintptr(len(groups)),
		bindGroupLayouts:     putSlice(c, groups),
	}))
	defer d.call(d.fn.PipelineLayoutRelease, layout)
	entries := make([]constantEntry, 0, len(constants))
	for key, value := range constants {
		entries = append(entries, constantEntry{key: putString(c, key), value: value})
	}
	d.Pipelines.Add(1)
	return Pipeline(d.call(d.fn.DeviceCreateComputePipeline, d.Handle, put(c, computePipelineDescriptor{
		layout: layout,
		compute: programmableStageDescriptor{
			module: m, entryPoint: putString(c, entry), constantCount: uintptr(len(entries)), constants: putSlice(c, entries),
		},
	})))
}

// ReleasePipeline drops the reference to p.
func (d *Device) ReleasePipeline(p Pipeline) {
	d.Pipelines.Add(-1)
	d.call(d.fn.ComputePipelineRelease, uintptr(p))
}

// NewGroup makes a bind group.
func (d *Device) NewGroup(layout GroupLayout, entries []GroupEntry) Group {
	d.Groups.Add(1)
	descriptor := bindGroupDescriptor{layout: layout, entryCount: uintptr(len(entries)), entries: putSlice(&d.caller, entries)}
	return Group(d.call(d.fn.DeviceCreateBindGroup, d.Handle, put(&d.caller, descriptor)))
}

// ReleaseGroup drops the reference to g. Recorded commands hold their own.
func (d *Device) ReleaseGroup(g Group) {
	d.Groups.Add(-1)
	d.call(d.fn.BindGroupRelease, uintptr(g))
}
