package wgpu

import (
	"fmt"
	"slices"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/wgpu/internal/native"
)

// boundGroup is what was last set at one group number of a pass.
type boundGroup struct {
	handle  native.Group
	offsets []uint32
	// released is the cache's count at the time.
	released uint64
}

func (b *Backend) launch(c *device.Command, index int) error {
	k := b.kernels[c.Kernel]
	if k == nil {
		return invalid(fmt.Sprintf("kernel %d does not exist", c.Kernel))
	}
	if len(c.Args) != len(k.params) {
		return invalid(fmt.Sprintf("kernel %q takes %d arguments, not %d", k.source.Name, len(k.params), len(c.Args)))
	}
	if c.Indirect.Buffer != 0 {
		return b.launchIndirect(k, c, index)
	}
	return b.dispatch(k, c.Grid, c.Args)
}

func (b *Backend) dispatch(k *kernel, grid device.Grid, args []device.Range) error {
	if err := b.checkGrid(grid); err != nil {
		return err
	}
	if err := b.bind(k, args); err != nil {
		return err
	}
	b.dev.Dispatch(b.rec.pass, grid.X, grid.Y, grid.Z)
	return nil
}

func (b *Backend) checkGrid(g device.Grid) error {
	if limit := b.info.Limits.MaxGrid; max(g.X, g.Y, g.Z) > limit {
		return invalid(fmt.Sprintf("a grid of %d by %d by %d workgroups, where each axis may have %d", g.X, g.Y, g.Z, limit))
	}
	return nil
}

// bind sets k's pipeline and bind groups in a compute pass.
func (b *Backend) bind(k *kernel, args []device.Range) error {
	r := &b.rec
	// Every empty argument is bound to the same placeholder, and must not show what an earlier launch wrote there.
	if p := b.placeholders[device.ReadWriteStorage]; p != nil && k.writesEmpty(args) {
		b.dev.Clear(b.outsidePass(), p.handle, 0, p.size)
	}
	pass := b.use(k)
	for i := range k.groups {
		g := &k.groups[i]
		own := args[g.first:][:len(g.slots)]
		r.key, r.offsets = append(r.key[:0], own...), r.offsets[:0]
		for j, slot := range g.slots {
			if slot.Dynamic {
				// The offset is no part of the key, so a hit does not vouch for it.
				if _, err := b.checkArg(slot, own[j]); err != nil {
					return k.argError(g.first+j, err)
				}
				r.offsets = append(r.offsets, uint32(own[j].Offset))
				r.key[j].Offset = 0
			}
		}
		hash := hashGroup(g, r.key)
		handle := b.groups.get(hash, g, r.key)
		if handle == 0 {
			var err error
			handle, err = b.newGroup(k, g, r.key)
			if err != nil {
				return err
			}
			b.groups.put(hash, g, r.key, handle)
		}
		if was := &r.bound[i]; was.handle != handle || was.released != b.groups.released || !slices.Equal(was.offsets, r.offsets) {
			*was = boundGroup{handle, append(was.offsets[:0], r.offsets...), b.groups.released}
			b.dev.SetGroup(pass, i, handle, r.offsets)
		}
	}
	return nil
}

func (k *kernel) writesEmpty(args []device.Range) bool {
	for i, arg := range args {
		if arg.Size == 0 && k.params[i].Binding == device.ReadWriteStorage {
			return true
		}
	}
	return false
}

func (k *kernel) argError(i int, err error) error {
	return fmt.Errorf("argument %d (%s) of kernel %q: %w", i, k.params[i].Name, k.source.Name, err)
}

func (b *Backend) newGroup(k *kernel, g *group, ranges []device.Range) (native.Group, error) {
	b.rec.entries = b.rec.entries[:0]
	for i, slot := range g.slots {
		r := ranges[i]
		var buf *buffer
		var err error
		if r.Size == 0 && !slot.Uniform {
			r = device.Range{Size: slot.MinSize}
			buf, err = b.placeholder(k.params[g.first+i].Binding, g)
		} else {
			buf, err = b.checkArg(slot, r)
		}
		if err != nil {
			return 0, k.argError(g.first+i, err)
		}
		buf.bound = true
		entry := native.GroupEntry{Binding: slot.Binding, Buffer: buf.handle, Offset: r.Offset, Size: roundUp(r.Size, granule(slot))}
		b.rec.entries = append(b.rec.entries, entry)
	}
	return b.dev.NewGroup(g.layout, b.rec.entries), nil
}

// checkArg returns the buffer that holds r, if r can be bound to slot.
func (b *Backend) checkArg(slot native.Slot, r device.Range) (*buffer, error) {
	limits := &b.info.Limits
	kind, alignment, limit := device.Main, limits.BindAlignment, limits.MaxBinding
	if slot.Uniform {
		kind, alignment, limit = device.Uniform, limits.UniformAlignment, limits.MaxUniform
	}
	buf, err := b.find(r, kind, kind)
	switch size := roundUp(r.Size, granule(slot)); {
	case err != nil:
		return nil, err
	case roundDown(r.Offset, alignment) != r.Offset:
		return nil, invalid(fmt.Sprintf("offset %d is no multiple of %d", r.Offset, alignment))
	case size > limit:
		return nil, invalid(fmt.Sprintf("%d bytes, where a binding may have %d", r.Size, limit))
	case size < slot.MinSize:
		return nil, invalid(fmt.Sprintf("%d bytes, where the kernel needs %d", r.Size, slot.MinSize))
	case size > buf.size-r.Offset:
		return nil, invalid(fmt.Sprintf("no room to pad %d bytes to %d at the end of the buffer", r.Size, size))
	}
	return buf, nil
}

// placeholder returns a buffer to bind in place of an empty argument. Read-only parameters have one of their own, which
// stays zero. It fits any slot of g that can be bound, so that it is not replaced while g's entries are gathered.
func (b *Backend) placeholder(access device.Binding, g *group) (*buffer, error) {
	size := int64(256)
	for _, slot := range g.slots {
		size = max(size, roundUp(min(slot.MinSize, b.info.Limits.MaxBinding), word))
	}
	old := b.placeholders[access]
	if old != nil && old.size >= size {
		return old, nil
	}
	buf, err := b.newBuffer(native.Storage|native.CopyDst, size)
	if err != nil {
		return nil, err
	}
	if old != nil {
		b.groups.dropBuffer(0)
		b.dev.ReleaseBuffer(old.handle) // not destroyed: this batch may already use it
	}
	b.placeholders[access] = buf
	return buf, nil
}
