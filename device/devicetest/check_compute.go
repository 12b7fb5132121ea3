package devicetest

import (
	"errors"
	"slices"
	"strings"

	"github.com/tarn/tarn/device"
)

func (r *rig) compute() device.Compute {
	compute, ok := r.backend.(device.Compute)
	if !ok || !r.runsKernels() {
		r.Skip("the backend runs no kernels")
	}
	return compute
}

// runsKernels is false too for a backend that supports none of the suite's forms, as a served host does not.
func (r *rig) runsKernels() bool {
	if r.takesForms == nil {
		compute, ok := r.backend.(device.Compute)
		if ok {
			id, _, err := compute.Compile(mixKernel)
			if err == nil {
				compute.DestroyKernel(id)
			}
			ok = !errors.Is(err, device.ErrUnsupported)
		}
		r.takesForms = &ok
	}
	return *r.takesForms
}

func (r *rig) compile(source device.Source) (device.Kernel, []device.Param) {
	r.Helper()
	id, params, err := r.compute().Compile(source)
	if err != nil || id == 0 || r.kernels[id] != nil {
		r.Fatalf("Compile(%s) = %d, %v; want a new kernel", source.Name, id, err)
	}
	r.kernels[id] = source.Host
	return id, params
}

// slot returns size bytes at the i-th offset that suits a storage binding and is 64 bytes or more from the others.
func (r *rig) slot(whole device.Range, i, size int64) device.Range {
	return part(whole, i*max(r.limits.BindAlignment, 64), size)
}

// page makes a Main buffer with eight slots.
func (r *rig) page() device.Range { return r.main(8 * max(r.limits.BindAlignment, 64)) }

// uniforms makes a Uniform buffer with n zeroed places of 16 bytes.
func (r *rig) uniforms(n int64) []device.Range {
	stride := max(r.limits.UniformAlignment, 16)
	whole := r.create(device.Uniform, (n-1)*stride+16)
	r.write(whole, make([]byte, whole.Size))
	var places []device.Range
	for i := range n {
		places = append(places, part(whole, i*stride, 16))
	}
	return places
}

// checkParams allows what the contract lets a backend leave unknown.
func (r *rig) checkParams(got []device.Param, want ...device.Param) {
	r.Helper()
	if got != nil && !slices.EqualFunc(got, want, func(g, w device.Param) bool {
		return g.Name == w.Name && g.Binding == w.Binding && (g.MinSize == 0 || g.MinSize == w.MinSize)
	}) {
		r.Errorf("parameters:\n got %+v\nwant %+v", got, want)
	}
}

func compileListsParametersInOrder(r *rig) {
	_, params := r.compile(scatteredKernel)
	r.checkParams(params,
		device.Param{Name: "src", Binding: device.ReadOnlyStorage, MinSize: 8},
		device.Param{Name: "scale", Binding: device.UniformBlock, MinSize: 12},
		device.Param{Name: "bias", Binding: device.UniformBlock, MinSize: 4},
		device.Param{Name: "unused", Binding: device.ReadOnlyStorage},
		device.Param{Name: "dst", MinSize: 4})

	declared := []device.Param{{Name: "x", Binding: device.ReadOnlyStorage, MinSize: 2}}
	if _, params, err := r.compute().Compile(device.Source{Host: mixKernel.Host, Params: declared}); err == nil {
		r.checkParams(params, declared...)
	} else if !errors.Is(err, device.ErrUnsupported) {
		r.Errorf("a kernel without WGSL: %v; want success or ErrUnsupported", err)
	}
}

func eachEntryPointTakesWhatItUses(r *rig) {
	first, params := r.compile(firstKernel)
	r.checkParams(params, device.Param{Name: "a", MinSize: 4}, device.Param{Name: "b", Binding: device.ReadOnlyStorage, MinSize: 4})
	second, params := r.compile(secondKernel)
	r.checkParams(params, device.Param{Name: "c", MinSize: 4})
	none, params := r.compile(device.Source{
		Name: "none", WGSL: "@compute @workgroup_size(1) fn main() {}", Host: func(device.Grid, [][]byte) error { return nil },
		PTX: ptxOf("none"), Block: oneThread,
	})
	r.checkParams(params)
	page := r.page()
	r.launch(second, one, r.slot(page, 1, 4))
	r.launch(none, one)
	r.launch(first, one, r.slot(page, 0, 4), r.slot(page, 1, 4))
	r.launch(second, one, r.slot(page, 0, 4))
}

func brokenSourceIsRefused(r *rig) {
	kernel, params := r.compile(mixKernel)
	refuse := func(what string, want error, source device.Source) {
		if _, _, err := r.compute().Compile(source); !errors.Is(err, want) {
			r.Errorf("%s: %v; want %q", what, err, want)
		}
	}
	_, _, err := r.compute().Compile(device.Source{WGSL: mixKernel.WGSL})
	if err != nil && !errors.Is(err, device.ErrUnsupported) {
		r.Errorf("a kernel with only WGSL: %v; want success or ErrUnsupported", err)
	}
	if readsWGSL := err == nil || params != nil; readsWGSL {
		refuse("a syntax error", device.ErrCompile, device.Source{WGSL: "@compute fn main( {", Host: mixKernel.Host})
		refuse("no entry point", device.ErrCompile, device.Source{WGSL: "fn main() {}", Host: mixKernel.Host})
		refuse("an unknown entry point", device.ErrCompile, device.Source{WGSL: twoEntryPoints, Entry: "fetch", Host: mixKernel.Host})
		refuse("an ambiguous entry point", device.ErrCompile, device.Source{WGSL: twoEntryPoints, Host: mixKernel.Host})
	}
	if runsWGSL := err == nil && r.hasBytes; runsWGSL {
		refuse("a type error", device.ErrCompile, device.Source{WGSL: strings.Replace(mixKernel.WGSL, "3u", "true", 1)})
		refuse("a write to a read-only binding", device.ErrCompile, device.Source{WGSL: strings.Replace(mixKernel.WGSL, "read_write", "read", 1)})
	}
	if r.hasBytes {
		refuse("a kernel in no form", device.ErrUnsupported, device.Source{Name: "empty"})
	}
	r.launch(kernel, one, r.main(16), r.main(16))
}

func oneBufferIsReadAndWrittenInALaunch(r *rig) {
	kernel, _ := r.compile(mixKernel)
	page := r.page()
	for i := range int64(16) {
		r.launch(kernel, one, r.slot(page, i%8, 24), r.slot(page, (i+1)%8, 24))
	}
	r.launch(kernel, one, r.slot(page, 3, 32), r.slot(page, 3, 32))
	// The least offset that the limits allow.
	r.launch(kernel, one, part(page, 0, 4), part(page, max(r.limits.BindAlignment, 4), 4))
}

func bindingsHaveTheirOwnLength(r *rig) {
	kernel, _ := r.compile(lengthKernel)
	src, dst := r.page(), r.page()
	for i, size := range []int64{4, 40, 1, 6, 7, 61} {
		r.launch(kernel, one, r.slot(src, 7, size), r.slot(dst, int64(i), 4))
	}
}

func bindingsMayBeEmpty(r *rig) {
	kernel, _ := r.compile(countedKernel)
	page := r.page()
	src, dst, state := r.slot(page, 0, 32), r.slot(page, 1, 32), r.slot(page, 2, 8)
	r.write(state, words(0))
	r.launch(kernel, one, device.Range{}, dst, state)
	r.launch(kernel, one, src, device.Range{}, state)
	r.launch(kernel, one, device.Range{}, device.Range{}, state)
	r.write(state, words(2))
	r.launch(kernel, one, src, dst, state)
}

func uniformsAreReadWhenTheLaunchRuns(r *rig) {
	kernel, _ := r.compile(scatteredKernel)
	src, dst, uniforms := r.main(8), r.page(), r.uniforms(2)
	scale, bias := part(uniforms[0], 0, 12), part(uniforms[1], 0, 4)
	for i := range int64(8) {
		r.write(scale, r.noise(12))
		r.copy(part(scale, i, 3), part(src, i%5, 3))
		r.write(part(bias, i%3, 2), r.noise(2))
		r.launch(kernel, one, src, scale, bias, src, r.slot(dst, i, 4))
	}
}

func gridsReachEveryAxis(r *rig) {
	kernel, _ := r.compile(gridKernel)
	page, most := r.page(), min(r.limits.MaxGrid, 65535)
	few := min(most, 3)
	for i, grid := range []device.Grid{{X: few, Y: min(most, 2), Z: min(most, 5)}, {X: most, Y: 1, Z: 1}, {X: 1, Y: most, Z: 1}, {X: 1, Y: 1, Z: most}} {
		r.launch(kernel, grid, r.slot(page, int64(i), 16))
	}
}

func indirectGridsAreReadWhenTheLaunchRuns(r *rig) {
	kernel, _ := r.compile(gridKernel)
	mix, _ := r.compile(mixKernel)
	scattered, _ := r.compile(scatteredKernel)
	page, uniforms := r.page(), r.uniforms(2)
	indirect := part(uniforms[1], 0, 12)
	for i, grid := range [][]byte{words(2, 3, 4), words(0, 1, 1), words(1, 0, 1), words(1, 1, 0), words(1, 2, 1)} {
		r.write(indirect, grid)
		r.launchIndirect(kernel, indirect, r.slot(page, int64(i), 16))
	}

	// A kernel computes the grid for the next.
	term, sum := r.main(12), r.main(12)
	r.write(term, words(1, 0, 2))
	r.write(sum, words(1, 1, 0))
	r.launch(mix, one, term, sum)
	r.copy(indirect, sum)
	r.launchIndirect(kernel, indirect, r.slot(page, 5, 16))

	// The grid's buffer, and its very bytes, are bound as uniforms too.
	r.write(indirect, words(1, 1, 1))
	r.launchIndirect(scattered, indirect, term, indirect, part(uniforms[0], 0, 4), term, r.slot(page, 6, 4))
}

func aFailingLaunchSparesItsBatch(r *rig) {
	mix, _ := r.compile(mixKernel)
	greedy, _ := r.compile(greedyKernel)
	small, large, a, b := r.main(16), r.main(1024), r.main(16), r.main(16)
	r.submit()
	// The bits of i say which of three launches fail.
	for i := range 8 {
		for bit := range 3 {
			if bit > 0 {
				r.write(a, r.noise(7))
				r.launch(mix, one, a, b)
				r.copy(a, b)
			}
			if i>>bit&1 == 1 {
				r.launch(greedy, one, small)
			} else {
				r.launch(greedy, one, large)
			}
		}
		r.submit()
	}
	r.launch(greedy, one, small)
	r.submit()
	// A failed launch may have written to its own ranges.
	r.fill(small, 0)
	r.finish()
	r.poll()
}

// A backend that caches bindings must forget them with their buffers and kernels, even if their numbers recur.
func buffersAndKernelsCanBeReplaced(r *rig) {
	mix, _ := r.compile(mixKernel)
	kept := r.main(16)
	for i := range 12 {
		other, _ := r.compile([]device.Source{firstKernel, lengthKernel}[i%2])
		fresh := r.main(16)
		for range 2 {
			r.launch(mix, one, fresh, kept)
			r.launch(mix, one, kept, fresh)
			r.launch(other, one, kept, fresh)
		}
		r.verify()
		r.destroy(fresh)
		r.compute().DestroyKernel(other)
		delete(r.kernels, other)
	}
}
