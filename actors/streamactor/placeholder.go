package streamactor

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/tarn/tarn/internal/core"
)

// A job that names a placeholder cannot be checked until the buffer exists, but must hold its other buffers and its
// kernel from when it is sent. So it is set up three times: the first finds the placeholder, the second borrows the
// rest, and the third, in the job's turn, is given those and what the placeholders stand for.

// product is what a job makes that a later one may use.
type product uint8

const (
	aBuffer product = iota + 1
	aGraph
)

func (p product) String() string { return [...]string{"nothing", "buffer", "graph"}[p] }

// deferred is what a job needs to be set up again.
type deferred struct {
	// setUp is nil unless the job is deferred.
	setUp func(*Job)
	// buffers has what Use was given, in order, of which it has given back so many, and held the allocations among those that are borrowed.
	buffers []core.Buffer
	given   int
	held    []*core.Allocation
	// resolving is set once the job's turn has come, and err is then why a placeholder stands for nothing.
	resolving bool
	err       error
}

func (d *deferred) drop() {
	for _, a := range d.held {
		a.Drop()
	}
	d.held = d.held[:0]
}

// Use returns the handle with which to set the job up, for one that its request names.
func (j *Job) Use(b core.Buffer) core.Buffer {
	if j.extra == nil || j.extra.deferred.setUp == nil {
		j.unresolved = j.unresolved || core.IsPlaceholder(b)
		return b
	}
	d := &j.extra.deferred
	if !d.resolving {
		b, a := core.Borrow(b)
		d.buffers = append(d.buffers, b)
		if a != nil {
			d.held = append(d.held, a)
		}
		return b
	}
	if d.given < len(d.buffers) { // only a request that was changed after it was sent runs out
		b = d.buffers[d.given]
		d.given++
	}
	if !core.IsPlaceholder(b) {
		return b
	}
	b, err := j.standsFor(b)
	d.err = cmp.Or(d.err, err)
	return b
}

// Unresolved reports whether the job was set up with a placeholder. Defer must then follow.
func (j *Job) Unresolved() bool { return j.unresolved }

// Defer has the job set up again when its turn comes.
func (j *Job) Defer(setUp func(*Job)) {
	j.needExtra().deferred.setUp = setUp
	j.op.Done()
	setUp(j)
	// A launch with any other error is bound to fail, and may have no kernel that can be held.
	if errors.Is(j.op.Err, core.ErrPlaceholder) {
		j.op.ProgramHeld = j.holdProgram() == nil
	}
	j.op.Done()
}

// resolve sets the job up for the last time. If a placeholder stands for nothing, its operation is rejected.
func (j *Job) resolve() {
	d := &j.extra.deferred
	d.resolving = true
	d.setUp(j)
	j.unresolved = false
	j.op.Err = cmp.Or(d.err, j.op.Err)
}

func (j *Job) standsFor(placeholder core.Buffer) (core.Buffer, error) {
	maker, err := j.maker(core.MakerOf(placeholder), aBuffer)
	if err != nil {
		return core.Buffer{}, err
	}
	return core.Resolve(placeholder, maker.Buffer)
}

// maker returns the earlier job at an index, if it has made what is wanted.
func (j *Job) maker(index int, want product) (*Job, error) {
	if index < 0 || index >= int(j.index) || j.message.jobs[index].makes != want {
		return nil, core.Errorf(core.ErrInvalid, "a placeholder names index %d, where the batch has no earlier request that makes a %v", index, want)
	}
	maker := &j.message.jobs[index]
	if maker.Err != nil {
		return nil, fmt.Errorf("%w (the request at index %d made no %v)", maker.Err, index, want)
	}
	return maker, nil
}

// forgetMade keeps out of the answer what a later job has ended. Until then, its handle tells further users so.
func (j *Job) forgetMade() {
	j.Buffer = core.Buffer{}
	if j.extra != nil {
		j.extra.Graph = nil
	}
}

// Release ends a buffer: at once, unless the batch is still to make it.
func (j *Job) Release(b core.Buffer) {
	if !core.IsPlaceholder(b) {
		j.Err = b.Release()
		return
	}
	j.releaseMade(core.MakerOf(b), aBuffer, func(maker *Job) error {
		made, err := core.Resolve(b, maker.Buffer)
		if err != nil {
			return err
		}
		return core.Discard(made)
	})
}

// ReleaseGraph is Release for a graph.
func (j *Job) ReleaseGraph(g *core.GraphHandle) {
	index, placeholder := core.MakerOfGraph(g)
	if !placeholder {
		j.Err = g.Release()
		return
	}
	j.releaseMade(index, aGraph, func(maker *Job) error { return maker.extra.Graph.Release() })
}

func (j *Job) releaseMade(index int, want product, release func(maker *Job) error) {
	j.kind, j.needExtra().handler = jobRelease, func() error {
		maker, err := j.maker(index, want)
		if err == nil {
			err = release(maker)
		}
		if err == nil {
			j.message.ended = append(j.message.ended, maker)
		}
		return err
	}
}
