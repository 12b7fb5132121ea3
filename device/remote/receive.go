package remote

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/wire"
)

// lane has the batches that have not finished, oldest first, and the failures that no poll has reported.
type lane struct {
	batches            []*batch
	finished, reported device.Fence
	failures           []device.Failure
}

// receive passes the next reply to use. Its reads are good only until that returns.
func receive(call grpc.ClientStream, use func(*wire.Reply) error) error {
	reply := new(wire.Reply)
	in := wire.Incoming{Message: reply}
	defer in.Free()
	err := call.RecvMsg(&in)
	if err != nil || in.Err != nil {
		return cmp.Or(err, in.Err)
	}
	return use(reply)
}

// receiveAll trusts nothing in a reply. One that makes no sense loses the device.
func (b *Backend) receiveAll() {
	for {
		switch err := receive(b.call, b.takeIn); {
		case errors.Is(err, io.EOF):
			_ = b.lose(errors.New("it was closed"))
			return
		case status.Code(err) == codes.Unavailable && strings.HasPrefix(status.Convert(err).Message(), "error reading from server"):
			_ = b.lose(errors.New("the connection broke: the server has died, or this process was silent for longer than its lease"))
			return
		case err != nil:
			_ = b.lose(errors.New(status.Convert(err).Message()))
			return
		}
	}
}

func (b *Backend) takeIn(reply *wire.Reply) error {
	switch reply.GetBody().(type) {
	case *wire.Reply_MemoryFreed:
		signal(b.freed)
		return nil
	case *wire.Reply_PagesWanted:
		select {
		case b.wanted <- b.pagesReturned:
		default: // the answer to the question that is still waiting answers this one too
		}
		return nil
	}
	b.mu.Lock()
	answered := b.awaited[reply.GetId()]
	delete(b.awaited, reply.GetId())
	b.mu.Unlock()
	if answered == nil {
		return fmt.Errorf("the server answered request %d, which was not waiting", reply.GetId())
	}
	return answered(reply)
}

func (b *Backend) pagesReturned() {
	b.queue(func(u *unsent) { u.pagesReturned = true })
}

func (b *Backend) pieceAnswered(p *piece, reply *wire.Reply) error {
	finished := reply.GetFinished()
	if err := cmp.Or(reply.GetError().Err(), p.check(finished)); err != nil {
		return err
	}
	// The bytes are copied now, so that a server cannot make them pile up.
	for i, data := range finished.GetReads() {
		copy(p.reads[i].into, data)
	}
	finished.Reads = nil
	b.mu.Lock()
	defer b.mu.Unlock()
	p.reply = finished
	for more := true; more; {
		more = false
		for i := range b.lanes {
			for b.finishOldest(&b.lanes[i]) {
				more = len(b.lanes) > 1
			}
		}
	}
	return nil
}

func (p *piece) check(reply *wire.Finished) error {
	if reply == nil || len(reply.GetReads()) != len(p.reads) {
		return fmt.Errorf("the server answered a batch of %d reads with %d", len(p.reads), len(reply.GetReads()))
	}
	sent := uint32(len(p.origins))
	failed := map[uint32]bool{}
	for _, f := range reply.GetFailures() {
		if f.GetCommand() >= sent || f.GetError() == nil || failed[f.GetCommand()] {
			return fmt.Errorf("the server reported a failure of command %d of %d wrongly", f.GetCommand(), sent)
		}
		failed[f.GetCommand()] = true
	}
	for i, r := range p.reads {
		if got := len(reply.GetReads()[i]); got != len(r.into) && !failed[r.command] {
			return fmt.Errorf("the server answered a read of %d bytes with %d", len(r.into), got)
		}
	}
	if slices.ContainsFunc(reply.GetTimes(), func(t *wire.LaunchTime) bool { return t.GetCommand() >= sent }) {
		return errors.New("the server timed a command that it was not sent")
	}
	return nil
}

// finishOldest reports a batch once it has been answered and those that it needs have been reported. The server orders commands
// by the bytes that they use, and so may answer before them. The caller holds b.mu.
func (b *Backend) finishOldest(l *lane) bool {
	if len(l.batches) == 0 {
		return false
	}
	oldest := l.batches[0]
	if !oldest.whole || slices.ContainsFunc(oldest.pieces, func(p *piece) bool { return p.reply == nil }) ||
		slices.ContainsFunc(oldest.Needs, func(need device.LaneFence) bool { return b.lanes[need.Lane].finished < need.Fence }) {
		return false
	}
	oldest.fillTimes()
	l.failures, l.finished = append(l.failures, oldest.failures()...), oldest.Fence
	l.batches = slices.Delete(l.batches, 0, 1)
	signal(b.progress)
	return true
}

// failures has one for each command that failed, however many were sent for it.
func (b *batch) failures() []device.Failure {
	all := b.unsent
	for _, p := range b.pieces {
		for _, f := range p.reply.GetFailures() {
			all = append(all, device.Failure{Index: int(p.origins[f.GetCommand()]), Err: f.GetError().Err()})
		}
	}
	for i := range all {
		all[i].Lane, all[i].Fence = b.Lane, b.Fence
	}
	slices.SortStableFunc(all, func(f, g device.Failure) int { return cmp.Compare(f.Index, g.Index) })
	return slices.CompactFunc(all, func(f, g device.Failure) bool { return f.Index == g.Index })
}

// fillTimes takes it that the server got each piece at the moment when it was sent, which puts a launch early by the time on the
// way.
func (b *batch) fillTimes() {
	if len(b.Times) == 0 {
		return
	}
	now, earliest := time.Now(), b.pieces[0].sent
	within := func(t time.Time) time.Time {
		earliest = earliest.Add(min(max(t.Sub(earliest), 0), now.Sub(earliest)))
		return earliest
	}
	for _, p := range b.pieces {
		for _, t := range p.reply.GetTimes() {
			start := within(p.sent.Add(time.Duration(t.GetStart() - p.reply.GetReceived())))
			b.Times[p.origins[t.GetCommand()]] = device.Interval{Start: start, End: within(start.Add(time.Duration(t.GetEnd() - t.GetStart())))}
		}
	}
}
