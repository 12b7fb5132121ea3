package timeline

import (
	"slices"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/staging"
)

// encoding is a batch as commands. Only the device actor touches it, so making it needs no lock.
type encoding struct {
	binding  staging.Binding
	commands []device.Command
	ranges   []device.Range
	// ends has, for each entry, the index at which its commands end.
	ends []int
	// These are where the next uniform, small write and read go. Uniforms come first in the inline slot.
	uniformAt, writeAt, readAt int64
	downloadErr                error
}

// Encode gives a batch its staging, and returns it as the backend takes it.
func (b *Batch) Encode(binding staging.Binding, limits *device.Limits) device.Batch {
	b.binding, b.writeAt = binding, b.staging.Uniform
	if size := b.staging.Uniform; size > 0 {
		b.copy(slotRange(binding.Uniform, 0, size), slotRange(binding.Inline, 0, size))
	}
	for _, e := range b.entries {
		if e.runs {
			b.encode(e, limits)
		}
		b.ends = append(b.ends, len(b.commands))
	}
	return device.Batch{
		Fence: b.fence, After: b.fence - 1, Commands: b.commands, Deferrable: !b.atOnce, Lane: b.lane.index, Needs: b.needs,
		Graph: b.graph, EndedGraphs: b.endedGraphs, Times: b.timesToFill(),
	}
}

func slotRange(s *staging.Slot, offset, size int64) device.Range {
	return device.Range{Buffer: s.Buffer, Offset: offset, Size: size}
}

func (u *use) exact() device.Range {
	if u.page == nil {
		return device.Range{}
	}
	return device.Range{Buffer: u.page.buffer, Offset: u.start, Size: u.size}
}

// padded is for a range that is written. Rounding it up spares the backend an odd copy.
func (u *use) padded() device.Range {
	return device.Range{Buffer: u.page.buffer, Offset: u.start, Size: u.paddedSize(staging.CopyUnit)}
}

// skew is a range's offset within a word. Its bytes keep that in staging, so that the backend can copy all but the
// ends as words.
func (u *use) skew() int64 { return u.start % staging.CopyUnit }

func (c *encoding) copy(dst, src device.Range) {
	c.commands = append(c.commands, device.Command{Op: device.Copy, Dst: dst, Src: src})
}

func (c *encoding) encode(e *entry, limits *device.Limits) {
	if e.kind == core.Launch {
		c.encodeLaunch(e, limits)
		return
	}
	switch u := &e.uses[0]; {
	case e.kind == core.Copy:
		c.copy(u.exact(), e.uses[1].exact())
	case e.kind == core.Read && e.upload != nil: // a spill
		c.copy(slotRange(e.upload, 0, u.size), u.exact())
	case e.kind == core.Read:
		words := e.staging.Download
		c.copy(slotRange(c.binding.Download, c.readAt, words), device.Range{Buffer: u.page.buffer, Offset: u.start - u.skew(), Size: words})
		c.readAt += words
	case e.upload != nil:
		c.copy(u.padded(), slotRange(e.upload, u.skew(), u.padded().Size))
	case e.kind == core.Write:
		space := c.binding.Inline.Bytes[c.writeAt+u.skew() : c.writeAt+e.staging.Inline]
		clear(space[copy(space, e.data):]) // the padding would otherwise get the bytes of an earlier write
		c.copy(u.padded(), slotRange(c.binding.Inline, c.writeAt+u.skew(), u.padded().Size))
		c.writeAt += e.staging.Inline
	case len(e.uses) == 2: // a move
		c.copy(u.padded(), e.uses[1].padded())
	default: // a fill, or the move of zeros from a lazy page
		c.commands = append(c.commands, device.Command{Op: device.Fill, Dst: u.padded(), Pattern: e.pattern})
	}
}

func (c *encoding) encodeLaunch(e *entry, limits *device.Limits) {
	args, first := e.uses, len(c.ranges)
	if e.indirect {
		args = args[:len(args)-1]
	}
	end := first + len(args)
	c.ranges = slices.Grow(c.ranges, len(args))[:end]
	bound := c.ranges[first:end:end]
	var scratch int64
	var fresh, readOnly uint64
	for i := range args {
		arg := &args[i]
		if arg.direction&core.Writes == 0 {
			readOnly |= 1 << i
		}
		switch arg.route {
		case core.InPlace:
			bound[i] = arg.exact()
			if arg.fresh {
				fresh |= 1 << i // nothing, past the 64th
			}
		case core.AsUniform:
			bound[i] = c.stageUniform(e, arg, limits)
		case core.ViaScratch:
			bound[i] = slotRange(c.binding.Scratch, scratch, arg.size)
			scratch += core.AlignUp(arg.size, limits.Alignment)
			// The backend rounds the binding up, into bytes that another launch left.
			if padded := core.AlignUp(arg.size, limits.BindGranule); e.private() && padded > arg.size {
				c.commands = append(c.commands, device.Command{Op: device.Fill, Dst: slotRange(c.binding.Scratch, bound[i].Offset+padded-limits.BindGranule, limits.BindGranule)})
			}
			c.copy(bound[i], arg.exact())
		}
	}
	var indirect device.Range
	if e.indirect {
		indirect = c.stageUniform(e, &e.uses[len(args)], limits)
	}
	c.commands = append(c.commands, device.Command{})
	launch := &c.commands[len(c.commands)-1]
	launch.Op, launch.Kernel, launch.Grid, launch.Indirect = device.Launch, e.kernel.ID, e.grid, indirect
	launch.Args, launch.Fresh, launch.ReadOnly = bound, fresh, readOnly
	if scratch == 0 {
		return
	}
	for i := range args {
		if args[i].route == core.ViaScratch && args[i].direction&core.Writes != 0 {
			c.copy(args[i].exact(), bound[i])
		}
	}
}

// stageUniform brings inline data, or a range of main memory, into the lane's uniform buffer.
func (c *encoding) stageUniform(e *entry, arg *use, limits *device.Limits) device.Range {
	bound := slotRange(c.binding.Uniform, c.uniformAt, arg.size)
	c.uniformAt += core.UniformSpace(arg.size, limits)
	space := c.binding.Inline.Bytes[bound.Offset : bound.Offset+core.AlignUp(arg.size, core.UniformUnit)]
	if arg.direction == core.Inline {
		space = space[copy(space, e.data[arg.offset:arg.offset+arg.size]):]
	} else {
		c.copy(bound, arg.exact())
	}
	clear(space)
	return bound
}
