package queue

import (
	"errors"
	"math/bits"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
)

// admit says whether an operation may enter the log now.
func (q *Queue) admit(op *core.Op) error {
	if err := q.service.Err(); err != nil {
		return err
	}
	// An operation waits for the batch that stood in its way when it came, and not for room, which a busier stream
	// could take first every time. So each waiting stream can add one batch to the limit.
	if op.After == NoFence && len(q.inFlight) >= maxInFlight {
		op.After = q.open.fence - maxInFlight
		q.Poll()
	}
	if !q.Finished(op.After) {
		return ErrBlocked
	}
	if len(q.transfers) > 0 {
		for _, access := range op.Accesses {
			if t := q.transfers[access.Allocation]; t != nil && (t.access.Direction|access.Direction)&core.Writes != 0 {
				return ErrBlocked
			}
		}
	}
	return nil
}

// Enqueue logs a launch, copy or fill, or the rejection of any operation. Addresses are resolved here, under the
// turn that moves also take. An error other than [ErrBlocked] has tainted the operation's outputs.
func (q *Queue) Enqueue(op *core.Op) error {
	if err := q.admit(op); err != nil {
		return err
	}
	if op.Err != nil {
		return q.reject(op, op.Err)
	}
	if idle(op) {
		return nil
	}
	if err := q.prepare(op); err != nil {
		return q.reject(op, err)
	}
	run := q.follow(op)
	if run {
		q.encode(op)
	}
	q.record(op).void = !run
	q.flushIfFull()
	return q.service.Err()
}

// idle reports whether an operation has nothing to do, and so leaves taints as they are.
func idle(op *core.Op) bool {
	if op.Kind == core.Launch {
		return op.Grid.X == 0 && !op.Indirect
	}
	return op.Accesses[0].Size == 0
}

func (q *Queue) flushIfFull() {
	if len(q.open.entries) >= batchCommands {
		q.Flush()
		q.Poll()
	}
}

// Reject logs an operation that failed outside the queue, and taints its outputs with op.Err.
func (q *Queue) Reject(op *core.Op) error {
	if err := q.admit(op); err != nil {
		return err
	}
	_ = q.reject(op, op.Err) // it returns the cause
	return nil
}

// reject taints what op should have written, unless it merely has to wait.
func (q *Queue) reject(op *core.Op, err error) error {
	if errors.Is(err, ErrBlocked) || q.service.Err() != nil {
		return err
	}
	q.fail(op, err)
	q.record(op).void = true
	q.flushIfFull()
	return err
}

// prepare gets all that encoding needs, so that encoding cannot fail.
func (q *Queue) prepare(op *core.Op) error {
	for i := range op.Accesses {
		if a := op.Accesses[i].Allocation; a != nil && a.Page != nil && a.Page.Buffer == 0 {
			if err := q.materialize(a.Page); err != nil {
				return err
			}
		}
	}
	if op.Kind != core.Launch {
		return nil
	}
	if op.Program.Users == 0 {
		return op.Program.Released()
	}
	if op.Scratch > 0 {
		size := min(max(int64(1)<<bits.Len64(uint64(op.Scratch-1)), inlineSize), q.limits.MaxBuffer&^(copyUnit-1))
		if err := q.ensure(&q.scratch, device.Main, size); err != nil {
			return err
		}
	}
	if op.Uniforms == 0 {
		return nil
	}
	if err := q.ensure(&q.uniform, device.Uniform, inlineSize); err != nil {
		return err
	}
	return q.reserveInline(op.Uniforms)
}

func (q *Queue) push(c device.Command) { q.open.commands = append(q.open.commands, c) }

func (q *Queue) resolve(access *core.Access) device.Range {
	if access.Size == 0 {
		return device.Range{}
	}
	a := access.Allocation
	return q.place(a.Page, a.Offset+access.Offset, access.Size)
}

// padded rounds a write that ends with its allocation up into the padding, which spares the backend an odd copy.
func padded(access *core.Access) int64 {
	if access.Offset+access.Size != access.Allocation.Size {
		return access.Size
	}
	return core.AlignUp(access.Allocation.Size, copyUnit) - access.Offset
}

func (q *Queue) encode(op *core.Op) {
	switch op.Kind {
	case core.Launch:
		q.encodeLaunch(op)
	case core.Fill:
		dst := q.resolve(&op.Accesses[0])
		dst.Size = padded(&op.Accesses[0])
		q.push(device.Command{Op: device.Fill, Dst: dst, Pattern: op.Pattern})
	case core.Copy:
		q.push(device.Command{Op: device.Copy, Dst: q.resolve(&op.Accesses[0]), Src: q.resolve(&op.Accesses[1])})
	}
}

func (q *Queue) encodeLaunch(op *core.Op) {
	b, args := q.open, op.Args()
	first := len(b.ranges)
	var scratch int64
	var fresh uint64
	for i := range args {
		arg := &args[i]
		var bound device.Range
		switch arg.Route {
		case core.InPlace:
			if bound = q.resolve(arg); !arg.Allocation.Used {
				fresh |= 1 << i // nothing, past the 64th
			}
		case core.AsUniform:
			bound = q.stageUniform(op, arg)
		case core.ViaScratch:
			bound = device.Range{Buffer: q.scratch.buffer, Offset: scratch, Size: arg.Size}
			scratch += core.AlignUp(arg.Size, q.limits.Alignment)
			q.scratch.lastUse = b.fence
			q.push(device.Command{Op: device.Copy, Dst: bound, Src: q.resolve(arg)})
		}
		b.ranges = append(b.ranges, bound)
	}
	var indirect device.Range
	if op.Indirect {
		indirect = q.stageUniform(op, &op.Accesses[len(args)])
	}
	bound := b.ranges[first:len(b.ranges):len(b.ranges)]
	b.commands = append(b.commands, device.Command{})
	c := &b.commands[len(b.commands)-1]
	c.Op, c.Kernel, c.Grid, c.Indirect, c.Args = device.Launch, op.Program.ID, op.Grid, indirect, bound
	c.Fresh, op.Program.LastUse = fresh, b.fence
	q.totals.Launches++
	if scratch == 0 {
		return
	}
	for i := range args {
		if args[i].Route == core.ViaScratch && args[i].Direction&core.Writes != 0 {
			q.push(device.Command{Op: device.Copy, Dst: q.resolve(&args[i]), Src: bound[i]})
		}
	}
}

// stageUniform brings inline data, or a range of main memory, into the uniform buffer.
func (q *Queue) stageUniform(op *core.Op, arg *core.Access) device.Range {
	b := q.open
	bound := device.Range{Buffer: q.uniform.buffer, Offset: b.uniforms, Size: arg.Size}
	b.uniforms += core.UniformSpace(arg.Size, q.limits)
	q.uniform.lastUse = b.fence
	space := b.inline.bytes[bound.Offset : bound.Offset+core.AlignUp(arg.Size, core.UniformUnit)]
	if arg.Direction == core.Inline {
		clear(space[copy(space, op.Data[arg.Offset:arg.Offset+arg.Size]):])
	} else {
		clear(space)
		q.push(device.Command{Op: device.Copy, Dst: bound, Src: q.resolve(arg)})
	}
	return bound
}

// WriteSmall logs a write of at most [SmallWrite] bytes, which travel inside the batch.
func (q *Queue) WriteSmall(op *core.Op, data []byte) error {
	if op.Err != nil || len(data) == 0 {
		return q.Enqueue(op)
	}
	if err := q.admit(op); err != nil {
		return err
	}
	access := &op.Accesses[0]
	// The bytes keep their offset within a word, so that the backend can copy all but the ends as words.
	skew, size := access.Offset%copyUnit, padded(access)
	space := core.AlignUp(skew+size, copyUnit)
	err := q.prepare(op)
	if err == nil {
		err = q.reserveInline(space)
	}
	if err != nil {
		return q.reject(op, err)
	}
	b := q.open
	b.written += space
	at := inlineSize - b.written + skew
	copy(b.inline.bytes[at:], data)
	q.logWrite(op, device.Range{Buffer: b.inline.buffer, Offset: at, Size: size})
	q.flushIfFull()
	return q.service.Err()
}

func (q *Queue) logWrite(op *core.Op, src device.Range) {
	dst := q.resolve(&op.Accesses[0])
	dst.Size = src.Size
	q.follow(op)
	q.push(device.Command{Op: device.Copy, Dst: dst, Src: src})
	q.record(op)
}

// Zero logs the fill of a new allocation. On a lazy page, which nothing has written, it only makes a note.
func (q *Queue) Zero(op *core.Op) error {
	if a := op.Accesses[0].Allocation; a.Page != nil && a.Page.Buffer == 0 {
		a.Page.Zeroed, a.Used = true, true
		return nil
	}
	return q.Enqueue(op)
}
