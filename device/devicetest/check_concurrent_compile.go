package devicetest

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/tarn/tarn/device"
)

// A mark is part of every name in a source, so that a result shows which source it is about.
var markPattern = regexp.MustCompile(`mark\d+x`)

func markOf(n uint32) string { return fmt.Sprintf("mark%dx", n) }

// markedKernel adds n to three times its argument.
func markedKernel(n uint32) device.Source {
	return device.Source{
		Name: markOf(n),
		PTX:  strings.Replace(ptxOf("marked"), "123456789", fmt.Sprint(n), 1), Block: oneThread,
		WGSL: fmt.Sprintf(`
@group(0) @binding(0) var<storage, read_write> %[1]s: u32;
@compute @workgroup_size(1) fn main() { %[1]s = %[1]s * 3u + %[2]du; }`, markOf(n), n),
		Host: func(_ device.Grid, args [][]byte) error {
			setWord(args[0], 0, word(args[0], 0)*3+n)
			return nil
		},
	}
}

// compileCase is a way to spoil a marked kernel, and the error that the backend then gives. Both may be nil.
type compileCase struct {
	spoil func(*device.Source)
	want  error
}

// compileCases asks the backend, one call at a time, which spoiled sources it refuses. That depends on how much of
// the WGSL it reads. Half of the cases that it returns are sound.
func (r *rig) compileCases() []compileCase {
	var cases []compileCase
	for _, c := range []compileCase{
		{func(s *device.Source) { s.Entry = s.Name }, device.ErrCompile},
		{func(s *device.Source) { s.WGSL = strings.Replace(s.WGSL, "3u", "true", 1) }, device.ErrCompile},
		{func(s *device.Source) { s.WGSL, s.PTX, s.Host = "", "", nil }, device.ErrUnsupported},
	} {
		source := markedKernel(0)
		c.spoil(&source)
		id, _, err := r.compute().Compile(source)
		if err == nil {
			r.compute().DestroyKernel(id)
			c = compileCase{}
		}
		cases = append(cases, compileCase{}, c)
	}
	return cases
}

// compilation is one call of Compile on a goroutine of its own.
type compilation struct {
	source device.Source
	want   error

	kernel device.Kernel
	params []device.Param
	err    error
}

func compileRunsBesideOtherCalls(r *rig) {
	if !device.AbilitiesOf(r.backend).ConcurrentCompile {
		r.Skip("the backend does not declare ConcurrentCompile")
	}
	compute, cases := r.compute(), r.compileCases()
	greedy, _ := r.compile(greedyKernel)
	cell, small := r.main(4), r.main(16)
	var compilers sync.WaitGroup
	// Close must not run beside a Compile, even if the check fails.
	defer compilers.Wait()
	var previous []device.Kernel
	var n uint32
	for range 12 {
		compilations := make([]compilation, len(cases))
		for i, c := range cases {
			n++
			job := &compilations[i]
			job.source, job.want = markedKernel(n), c.want
			if c.spoil != nil {
				c.spoil(&job.source)
			}
			compilers.Go(func() { job.kernel, job.params, job.err = compute.Compile(job.source) })
		}

		// Meanwhile every other method is called, and a launch fails, whose error no Compile may take for its own.
		r.backend.Info()
		r.launch(greedy, one, small)
		r.fill(small, 0)
		r.verify()
		for _, id := range previous {
			compute.DestroyKernel(id)
			delete(r.kernels, id)
		}

		compilers.Wait()
		previous = nil
		for _, job := range compilations {
			r.checkCompilation(job)
			if job.err == nil {
				r.kernels[job.kernel], previous = job.source.Host, append(previous, job.kernel)
				r.launch(job.kernel, one, cell)
			}
		}
	}
}

func (r *rig) checkCompilation(c compilation) {
	r.Helper()
	own := c.source.Name
	switch {
	case !errors.Is(c.err, c.want):
		r.Fatalf("Compile(%s): %v; want %v", own, c.err, c.want)
	case c.err != nil:
		if slices.ContainsFunc(markPattern.FindAllString(c.err.Error(), -1), func(mark string) bool { return mark != own }) {
			r.Fatalf("Compile(%s) gave the error of another source: %v", own, c.err)
		}
	case c.kernel == 0 || r.kernels[c.kernel] != nil:
		r.Fatalf("Compile(%s) = %d; want a new kernel", own, c.kernel)
	default:
		r.checkParams(c.params, device.Param{Name: own, MinSize: 4})
	}
}
