package serve

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/wire"
)

// These keep the reply to a batch of nothing but failures within the client's window, and within the limit on a message.
const (
	maxFailureText  = 400
	maxFailureTexts = 4096
)

// batches collects what becomes of the commands of a session's unfinished batches. It knows each command by a tag, which is
// made of its batch's number and its index.
type batches struct {
	// mu guards these, and the failures and times of the batches. The timeline's lock may be held when it is taken.
	mu       sync.Mutex
	byNumber map[uint64]*batch
	last     uint64
}

type batch struct {
	answer
	number uint64
	named  []*buffer
	// Its reads belong to the lane's goroutine.
	finished wire.Finished
}

func (b *batch) tag(index int) uint64 { return b.number*wire.MaxParts + uint64(index) }

func (all *batches) begin(a answer) *batch {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byNumber == nil {
		all.byNumber = map[uint64]*batch{}
	}
	all.last++
	b := &batch{answer: a, number: all.last}
	all.byNumber[b.number] = b
	return b
}

func (all *batches) note(tag uint64, add func(finished *wire.Finished, index uint32)) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if b := all.byNumber[tag/wire.MaxParts]; b != nil {
		add(&b.finished, uint32(tag%wire.MaxParts))
	}
}

func (all *batches) fail(tag uint64, cause error) {
	encoded := wire.EncodeError(cause)
	encoded.Message = strings.Clone(wire.Text(encoded.GetMessage(), maxFailureText))
	all.note(tag, func(finished *wire.Finished, index uint32) {
		if len(finished.GetFailures()) >= maxFailureTexts {
			encoded.Message = ""
		}
		finished.Failures = append(finished.Failures, &wire.Failure{Command: index, Error: encoded})
	})
}

// end leaves each failed command its first failure, in order.
func (all *batches) end(b *batch) {
	all.mu.Lock()
	delete(all.byNumber, b.number)
	all.mu.Unlock()
	failures := b.finished.GetFailures()
	slices.SortStableFunc(failures, func(f, g *wire.Failure) int { return cmp.Compare(f.GetCommand(), g.GetCommand()) })
	b.finished.Failures = slices.CompactFunc(failures, func(f, g *wire.Failure) bool { return f.GetCommand() == g.GetCommand() })
}

// outcomes is the [core.Outcomes] of a session.
type outcomes struct{ *session }

func (o outcomes) Failed(tag uint64, cause error) { o.batches.fail(tag, cause) }

func (o outcomes) Ran(tag uint64, at device.Interval) {
	if at == (device.Interval{}) {
		return
	}
	o.batches.note(tag, func(finished *wire.Finished, index uint32) {
		finished.Times = append(finished.Times, &wire.LaunchTime{Command: index, Start: int64(at.Start.Sub(o.began)), End: int64(at.End.Sub(o.began))})
	})
}

// Corrupted ends the session before the reply to any later read can be sent.
func (o outcomes) Corrupted(cause error) {
	o.end(status.Errorf(codes.DataLoss, "the device failed in a copy of the server's own, so the session's memory cannot be trusted: %v", cause))
}
