package serve

import (
	"cmp"
	"fmt"
	"time"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/wire"
)

// maxUnaligned bounds what a launch has copied aside, into memory of its lane's that no client is charged for.
const maxUnaligned = 1 << 20

// readSize adds up the reads among commands. It returns some number above wire.MaxRead for any that are.
func readSize(commands []*wire.Command) (size int64) {
	for _, command := range commands {
		size += min(max(command.GetRead().GetSize(), 0), wire.MaxRead+1)
	}
	return size
}

// logBatch gives each command its place in the service's order. The lane's goroutine sends the reply.
func (c *session) logBatch(request *wire.Batch, a answer) {
	received := time.Since(c.began)
	l, err := c.lane(request.GetLane())
	switch {
	case err != nil:
	case readSize(request.GetCommands()) > wire.MaxRead:
		err = core.Errorf(core.ErrLimit, "a batch reads more than %s", core.Bytes(wire.MaxRead))
	case request.GetTimed() && !c.server.welcome.GetTiming():
		err = core.Errorf(tarn.ErrUnsupported, "the device cannot time a batch")
	}
	if err != nil {
		c.reply(a, err)
		return
	}
	b := c.batches.begin(a)
	if request.GetTimed() {
		b.finished.Received = int64(received)
	}
	c.relay.Timed.Store(request.GetTimed())
	for i, command := range request.GetCommands() {
		if c.ctx.Err() != nil {
			return
		}
		tag := b.tag(i)
		c.relay.Tag.Store(tag)
		if read, isRead := command.GetOp().(*wire.Command_Read); isRead {
			l.waits <- c.beginRead(l, b, tag, read.Read)
		} else if err := c.logCommand(l.stream, command); err != nil {
			c.batches.fail(tag, err)
		}
	}
	b.named = c.buffers.takeNamed()
	l.waits <- wait{batch: b, last: true, mark: l.actor.BeginSync()}
}

func (c *session) beginRead(l *lane, b *batch, tag uint64, from *wire.Range) wait {
	w := wait{batch: b, tag: tag, size: from.GetSize()}
	src, err := c.buffers.exactly(from)
	if err == nil {
		w.read, err = l.actor.BeginRead(&c.op, core.Buffer(src))
	}
	w.err = err
	return w
}

func (c *session) logCommand(s *tarn.Stream, command *wire.Command) error {
	switch op := command.GetOp().(type) {
	case *wire.Command_Launch:
		return c.launch(s, op.Launch)
	case *wire.Command_Write:
		data := op.Write.GetData()
		dst, err := c.buffers.view(op.Write.GetBuffer(), op.Write.GetOffset(), int64(len(data)), 1)
		if err != nil {
			return err
		}
		return s.Write(dst, data)
	case *wire.Command_Copy:
		dst, errDst := c.buffers.exactly(op.Copy.GetDst())
		src, errSrc := c.buffers.exactly(op.Copy.GetSrc())
		if err := cmp.Or(errDst, errSrc); err != nil {
			return err
		}
		if dst.Size() != src.Size() {
			return core.Errorf(core.ErrInvalid, "a copy has %d bytes to read and %d to write", src.Size(), dst.Size())
		}
		return s.Copy(dst, src)
	case *wire.Command_Fill:
		dst, err := c.buffers.exactly(op.Fill.GetDst())
		if err != nil {
			return err
		}
		return s.Fill32(dst, op.Fill.GetPattern())
	}
	return core.Errorf(core.ErrInvalid, "the command is of no kind that this server knows")
}

func (c *session) launch(s *tarn.Stream, launch *wire.Launch) error {
	k, err := c.kernels.find(launch.GetKernel())
	if err != nil {
		return err
	}
	if n := len(launch.GetArgs()); n > core.MaxArgs {
		return core.Errorf(core.ErrLimit, "a launch has %d arguments, and takes at most %d", n, core.MaxArgs)
	}
	c.args = c.args[:0]
	var unaligned int64
	for i, given := range launch.GetArgs() {
		writable := i >= len(k.params) || k.params[i].Binding == device.ReadWriteStorage || k.params[i].Binding == device.PointerOrValue
		arg, err := c.arg(given, writable && !given.GetReadOnly())
		if err != nil {
			return fmt.Errorf("%w (argument %d)", err, i+1)
		}
		c.args = append(c.args, arg)
		if len(given.GetValue()) == 0 && given.GetOffset()&(c.server.welcome.GetLimits().GetBindAlignment()-1) != 0 {
			unaligned += given.GetSize()
		}
	}
	if unaligned > maxUnaligned {
		return core.Errorf(core.ErrLimit, "a launch has %s of arguments whose offsets are no multiple of %d, and a server takes %s",
			core.Bytes(unaligned), c.server.welcome.GetLimits().GetBindAlignment(), core.Bytes(maxUnaligned))
	}
	if launch.GetIndirect() == nil {
		return s.Launch(k.handle, tarn.Grid{X: launch.GetX(), Y: launch.GetY(), Z: launch.GetZ()}, c.args...)
	}
	grid, err := c.buffers.exactly(launch.GetIndirect())
	if err != nil {
		return err
	}
	return s.LaunchIndirect(k.handle, grid, c.args...)
}

// arg never gives an Out. The device may hand one bytes that another client left, and only the client says that its kernel
// overwrites them.
func (c *session) arg(given *wire.Arg, written bool) (_ tarn.Arg, err error) {
	if value := given.GetValue(); len(value) > 0 {
		return tarn.UniformBytes(value), nil
	}
	view := c.buffers.empty
	if given.GetBuffer() != 0 || given.GetSize() != 0 {
		view, err = c.buffers.view(given.GetBuffer(), given.GetOffset(), given.GetSize(), max(c.server.welcome.GetLimits().GetBindGranule(), 1))
	}
	if written {
		return tarn.InOut(view), err
	}
	return tarn.In(view), err
}
