package devicetest

import "github.com/tarn/tarn/device"

// graphsRunTheCommandsThatTheyAreGiven repeats a batch until a backend may rely on that, and then changes one thing.
func graphsRunTheCommandsThatTheyAreGiven(r *rig) {
	mix, _ := r.compile(mixKernel)
	fork, _ := r.compile(forkKernel)
	scattered, _ := r.compile(scatteredKernel)
	count, _ := r.compile(gridKernel)
	page, other, uniforms := r.page(), r.main(16), r.uniforms(2)
	a, b, c, sums := r.slot(page, 0, 16), r.slot(page, 1, 16), r.slot(page, 2, 16), r.slot(page, 3, 16)
	scale, bias := part(uniforms[0], 0, 12), part(uniforms[1], 0, 4)
	values, pattern, grid, graph, skips := r.noise(12), uint32(0x01020304), one, device.Graph(1), false
	last := r.submit()
	for _, change := range []func(){
		func() {},
		func() { values = r.noise(12) },
		func() { pattern++ },
		func() { grid.X = min(r.limits.MaxGrid, 2) },
		func() { c = r.slot(page, 4, 16) },
		func() { c.Size = 12 },
		func() { skips = true },
		func() { r.finish(); r.destroy(other); other = r.main(16); last = r.submit() },
		func() { r.endedGraphs, graph = []device.Graph{graph}, graph+1 },
	} {
		change()
		for lane := range 4 {
			r.begin(lane/3, last)
			r.graph = graph
			r.write(scale, values)
			r.fill(part(c, 1, 9), pattern)
			r.launch(scattered, one, part(a, 0, 8), scale, bias, part(a, 0, 8), part(b, 0, 4))
			r.launch(mix, one, b, c)
			if !skips {
				r.launch(fork, one, b, a, other)
			}
			r.launch(mix, one, c, part(a, 0, 12))
			r.copy(part(other, 3, 5), part(c, 0, 5))
			r.launch(mix, one, other, a)
			r.launch(count, grid, sums)
			last = r.submit()
		}
	}
	r.finish()
}
