package devicetest

import "github.com/tarn/tarn/device"

func remappingKeepsContentsUnderUnfinishedWork(r *rig) {
	abilities := device.AbilitiesOf(r.backend)
	if !abilities.Remaps {
		r.Skip("the backend does not remap")
	}
	remapper, ok := r.backend.(device.Remapper)
	if !ok {
		r.Fatal("the backend declares Remaps but is no Remapper")
	}
	granule := abilities.PageGranule
	whole := r.main(granule)
	remap := func(size int64) {
		if err := remapper.Remap(whole.Buffer, size); err != nil {
			r.Fatalf("Remap from %d bytes to %d: %v", whole.Size, size, err)
		}
	}
	for _, size := range []int64{granule + 64, 2*granule + 8, 5 * granule} {
		r.submit()
		remap(size + granule)
		remap(whole.Size)
		remap(size)
		old := whole.Size
		whole.Size = size
		r.buffers[whole.Buffer] = modelBuffer{device.Main, append(r.buffers[whole.Buffer].bytes, make([]byte, size-old)...)}
		r.fill(part(whole, old-3, size-old+3), uint32(size))
		r.copy(part(whole, old-16, 32), part(whole, 0, 32))
	}
}

func spillBuffersGoBothWays(r *rig) {
	if !device.AbilitiesOf(r.backend).SpillBuffers {
		r.Skip("the backend has no Spill buffers")
	}
	page, spill := r.main(1024), r.create(device.Spill, 1024)
	bytes := r.mapped(spill)
	r.copy(part(spill, 1, 501), part(page, 2, 501))
	r.copy(part(page, 515, 501), part(spill, 1, 501))
	r.finish()
	r.compare(bytes[1:502], part(spill, 1, 501))
}
