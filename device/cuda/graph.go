package cuda

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"sync"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/cudadriver"
)

// graph is what the batches with one [device.Graph] number have in common.
//
// A CUDA graph fixes every address and value, and tarn promises neither. So each job's calls are compared with those
// of the last. Building a graph costs several times as much as issuing its steps, so it waits until they have repeated.
type graph struct {
	// refs counts the backend's table and the unfinished jobs. Only Submit and the polls touch it.
	refs int

	// mu guards the rest, and is held across driver calls. Nobody waits for it: a lane that finds it taken issues its
	// steps one by one.
	mu sync.Mutex
	// signature describes the calls of the last job, and built is the CUDA graph that makes them, or 0.
	signature []byte
	built     cudadriver.Graph
	// refused is set if the driver would not build it.
	refused bool
}

// attachGraph takes in what a batch says of graphs. Its job has been resolved.
func (b *Backend) attachGraph(j *job, batch *device.Batch) error {
	for _, id := range batch.EndedGraphs {
		if g := b.graphs[id]; g != nil {
			delete(b.graphs, id)
			if err := b.unrefGraph(g); err != nil {
				return err
			}
		}
	}
	if batch.Graph == 0 || j.timed() || slices.ContainsFunc(j.steps[j.prologue():], func(s step) bool { return !s.suitsGraph() }) {
		return nil
	}
	if b.graphs[batch.Graph] == nil {
		b.graphs[batch.Graph] = &graph{refs: 1}
	}
	j.graph = b.graphs[batch.Graph]
	j.graph.refs++
	return nil
}

// unrefGraph accepts nil.
func (b *Backend) unrefGraph(g *graph) error {
	if g == nil {
		return nil
	}
	g.refs--
	if g.refs > 0 {
		return nil
	}
	return b.inContext(func() error { return b.unbuild(g) })
}

// unbuild needs the context, and the graph's lock unless no job has it.
func (b *Backend) unbuild(g *graph) (err error) {
	if g.built != 0 {
		err = b.driver.DestroyGraph(g.built)
	}
	g.built, g.refused = 0, false
	return err
}

// prologue counts the steps at the start that only bring uniforms from one place on the host to another.
func (j *job) prologue() (n int) {
	for n < len(j.steps) && j.steps[n].dst.kind == device.Uniform && !j.steps[n].readsBack() {
		n++
	}
	return n
}

// suitsGraph reports whether a step needs neither the host nor memory of its lane's.
func (s *step) suitsGraph() bool {
	return s.dst.kind != device.Uniform && s.src.kind != device.Uniform && !s.bounces()
}

// launchGraph issues a job's steps as a CUDA graph, if they are those that it last had. Its error is fatal.
func (b *Backend) launchGraph(j *job, steps []step) (launched bool, _ error) {
	g, l := j.graph, j.lane
	if !g.mu.TryLock() {
		return false, nil
	}
	defer g.mu.Unlock()
	l.signature = j.appendSignature(l.signature[:0], steps)
	if !bytes.Equal(l.signature, g.signature) {
		g.signature = append(g.signature[:0], l.signature...)
		return false, b.unbuild(g)
	}
	var err error
	if g.built == 0 && !g.refused {
		g.built, err = b.driver.BuildGraph(b.context, func(q cudadriver.Queue) (err error) {
			for i := range steps {
				err = cmp.Or(err, b.issueStep(q, j, &steps[i]))
			}
			return err
		})
		g.refused = err != nil
	}
	if !g.refused {
		err = b.driver.LaunchGraph(l.stream, g.built)
	}
	if cudadriver.Fatal(err) {
		return false, err
	}
	// After any other error nothing has run, and issuing the steps shows which of them the driver refuses.
	return !g.refused && err == nil, nil
}

// appendSignature describes all that the driver is told of some steps. The node of a copy or a fill belongs to its
// buffer's memory, so it does not suit a later buffer that has the same address.
func (j *job) appendSignature(to []byte, steps []step) []byte {
	add := func(words ...uint64) {
		for _, word := range words {
			to = binary.LittleEndian.AppendUint64(to, word)
		}
	}
	for i := range steps {
		s := &steps[i]
		if s.op != device.Launch {
			add(uint64(s.op), uint64(s.dst.id), uint64(s.dst.address), uint64(s.dst.size), uint64(s.src.id), uint64(s.src.address), uint64(s.pattern))
			continue
		}
		add(uint64(s.op), uint64(s.kernel.id), uint64(s.grid.X), uint64(s.grid.Y)<<32|uint64(s.grid.Z))
		for n, size := range s.kernel.sizes {
			to = append(to, j.args[s.firstArg+n].value(size)...)
		}
	}
	return to
}
