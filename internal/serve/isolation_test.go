package serve_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/internal/serve"
	"github.com/tarn/tarn/internal/testing/servetest"
	"github.com/tarn/tarn/internal/wire"
)

func TestAClientCannotNameOrExhaustAnothersMemory(t *testing.T) {
	server := start(t, serve.Config{Budget: 10 * mib, ClientLimit: 4 * mib})
	first := call(t, server)
	first.must(hello("private-name", false))
	second, third := greeted(t, server), greeted(t, server)
	b, k := first.create(4*mib), first.kernel(nothing)
	second.wantRefusal(batch(read(span(b, 0, 4))), wire.Error_INVALID, "no buffer")
	second.wantRefusal(destroy(b), wire.Error_INVALID, "no buffer")
	second.wantRefusal(batch(launch(k)), wire.Error_INVALID, "no kernel")
	first.wantRefusal(create(1), wire.Error_OUT_OF_MEMORY, "private-name#1")
	second.create(4 * mib)
	if got := third.ask(create(4 * mib)).GetError(); got.GetCode() != wire.Error_OUT_OF_MEMORY || strings.Contains(got.GetMessage(), "private") {
		t.Errorf("a full budget gave {%v}", got)
	}
}

func TestPaddingCountsAgainstTheLimit(t *testing.T) {
	c := call(t, start(t, serve.Config{ClientLimit: 4 * kib}))
	alignment := c.must(hello("", false)).GetWelcome().GetLimits().GetAlignment()
	for range 4 * kib / alignment {
		c.create(1)
	}
	c.wantRefusal(create(1), wire.Error_OUT_OF_MEMORY, "account")
}

// The budget is tight, so memory changes hands and moves all the time. Half the writes come from a launch that claims only to read.
func TestNoClientSeesAnothersBytes(t *testing.T) {
	server := start(t, serve.Config{Budget: 4 * mib})
	var clients sync.WaitGroup
	for mark := byte(1); mark <= 4; mark++ {
		c := greeted(t, server)
		paint := c.kernel(func(_ device.Grid, args [][]byte) error {
			copy(args[0], bytes.Repeat([]byte{mark}, len(args[0])))
			return nil
		})
		clients.Go(func() {
			random := rand.New(rand.NewPCG(uint64(mark), 0))
			var held []*wire.Range
			for range 150 {
				size := 1 + random.Int64N(300*kib)
				r := span(c.create(size), 0, size)
				held = append(held, r)
				old := held[random.IntN(len(held))]
				if slices.ContainsFunc(append(c.read(r), c.read(old)...), func(b byte) bool { return b != 0 && b != mark }) {
					t.Errorf("client %d read another's bytes", mark)
					return
				}
				c.must(onLane(random.Uint32N(4), launch(paint, &wire.Arg{Buffer: r.GetBuffer(), Size: size, ReadOnly: random.IntN(2) == 0})))
				if len(held) == 3 {
					i := random.IntN(3)
					c.must(destroy(held[i].GetBuffer()))
					held = slices.Delete(held, i, i+1)
				}
			}
		})
	}
	clients.Wait()
}

func TestAFailedCopyOfTheServersOwnEndsTheSession(t *testing.T) {
	faulty := devicetest.NewFaulty(servetest.NewHost(1), devicetest.Options{})
	server := servetest.Start(t, faulty, serve.Config{})
	c, other := greeted(t, server), greeted(t, server)
	b, k := c.create(4), c.kernel(nothing)
	c.read(span(b, 0, 4))
	faulty.FailNext(devicetest.FailedCopy, 1)
	c.send(batch(launch(k, &wire.Arg{Value: []byte{1, 2, 3, 4}}, &wire.Arg{Buffer: b, Size: 4}), read(span(b, 0, 4))))
	c.wantEnd(codes.DataLoss, "cannot be trusted")
	other.read(span(other.create(4), 0, 4))
}

func TestAClientThatStopsReadingHoldsUpOnlyItself(t *testing.T) {
	server := start(t, serve.Config{})
	c, other := greeted(t, server), greeted(t, server)
	b := c.create(mib)
	var ran atomic.Int64
	counted := c.kernel(func(device.Grid, [][]byte) error {
		ran.Add(1)
		return nil
	})
	const requests = 100
	for range requests {
		c.send(batch(launch(counted), read(span(b, 0, mib))))
	}
	eventually(t, "the filling of the window", func() bool { return ran.Load() >= 31 })
	theirs := other.create(8 * mib)
	for range 5 {
		other.read(span(theirs, 0, 8*mib))
	}
	// The window has 31 of them, and gRPC has two more.
	if got := ran.Load(); got > 34 {
		t.Errorf("the server holds the replies to %d reads of 1 MiB", got)
	}
	for range requests {
		if got := c.next().GetFinished().GetReads(); len(got[0]) != mib {
			t.Fatalf("a read has %d bytes", len(got[0]))
		}
	}
}

func TestAClientThatGoesAwayLosesItsMemoryAndItsQueuedWork(t *testing.T) {
	server := start(t, serve.Config{Budget: 32 * mib})
	c := greeted(t, server)
	b := c.create(30 * mib)
	for range 100 {
		c.send(batch(read(span(b, 0, mib))))
	}
	c.hangUp()
	awaitReserved(t, server, 0)
	greeted(t, server).create(30 * mib)
}

func TestAHeldKernelHoldsUpOnlyItsLane(t *testing.T) {
	server := start(t, serve.Config{})
	c, other := greeted(t, server), greeted(t, server)
	a, b, theirs := c.create(4), c.create(4), other.create(4)
	c.read(span(b, 0, 4))
	k, started, letGo := c.held()
	c.send(onLane(1, launch(k, &wire.Arg{Buffer: a, Size: 4})))
	<-started
	c.send(onLane(2, read(span(a, 0, 4))))
	c.read(span(b, 0, 4))
	other.read(span(theirs, 0, 4))
	letGo()
	if reads := append(c.next().GetFinished().GetReads(), c.next().GetFinished().GetReads()...); len(reads) != 1 || reads[0][3] != 1 {
		t.Errorf("a read on another lane got %v", reads)
	}
}

func TestADestroyedBufferIsChargedUntilItsWorkEnds(t *testing.T) {
	server := start(t, serve.Config{Budget: 64 * mib, ClientLimit: 16 * mib})
	c := greeted(t, server)
	k, started, letGo := c.held()
	b := c.create(16 * mib)
	c.send(onLane(1, launch(k, &wire.Arg{Buffer: b, Size: 16 * mib})))
	<-started
	c.must(destroy(b))
	c.send(create(16 * mib))
	if got := c.ask(batch()); got.GetFinished() == nil {
		t.Errorf("before the kernel ended, the client got {%v}", got)
	}
	if usage, err := server.Service.Usage(); err != nil || usage.Live != 16*mib || usage.Reserved != 16*mib {
		t.Errorf("the server has %+v, %v", usage, err)
	}
	letGo()
	if first, second := c.next(), c.next(); first.GetCreated() == nil && second.GetCreated() == nil {
		t.Errorf("afterwards it got {%v} and {%v}", first, second)
	}
}

func TestOthersAreNoLongerAskedOnceARefusedClientStopsTrying(t *testing.T) {
	t.Parallel()
	server := start(t, serve.Config{Budget: 4 * mib})
	greeted(t, server).create(3 * mib)
	short := call(t, server)
	short.must(hello("", true))
	short.wantRefusal(create(2*mib), wire.Error_OUT_OF_MEMORY, "beside the 3")
	if got := short.next(); got.GetMemoryFreed() == nil {
		t.Errorf("the client got {%v}", got)
	}
}

func TestAClientThatNeverAnswersIsAskedOnce(t *testing.T) {
	server := start(t, serve.Config{Budget: 4 * mib})
	silent, short := call(t, server), greeted(t, server)
	silent.must(hello("", true))
	b := silent.create(3 * mib)
	for range 3 {
		short.wantRefusal(create(2*mib), wire.Error_OUT_OF_MEMORY, "no room")
	}
	if got := silent.next(); got.GetPagesWanted() == nil {
		t.Fatalf("the client got {%v}", got)
	}
	silent.send(destroy(b))
	if got := silent.next(); got.GetBody() != nil {
		t.Errorf("the client got {%v}", got)
	}
	short.create(2 * mib)
}

func TestStoppingFinishesWhatWasAccepted(t *testing.T) {
	server := start(t, serve.Config{})
	c, idle := greeted(t, server), greeted(t, server)
	b := c.create(4)
	k, started, letGo := c.held()
	c.send(batch(launch(k, &wire.Arg{Buffer: b, Size: 4}), read(span(b, 0, 4))))
	<-started
	stopped := make(chan error)
	go func() { stopped <- server.Stop() }()
	idle.wantEnd(codes.Unavailable, "stopping")
	letGo()
	if got := c.next().GetFinished().GetReads(); len(got) != 1 || got[0][0] != 1 {
		t.Errorf("the accepted read gave %v", got)
	}
	c.wantEnd(codes.Unavailable, "stopping")
	if err := <-stopped; err != nil {
		t.Error(err)
	}
}

func TestStoppingGivesUpOnWorkThatNeverEnds(t *testing.T) {
	server := start(t, serve.Config{Drain: 20 * time.Millisecond})
	c := greeted(t, server)
	k, started, letGo := c.held()
	defer letGo()
	c.send(batch(launch(k)))
	<-started
	if err := server.Stop(); !errors.Is(err, serve.ErrDrain) {
		t.Errorf("stopping gave %v", err)
	}
	c.wantEnd(codes.Unavailable, "")
}

func TestALostDeviceEndsEverySessionAndTheServer(t *testing.T) {
	faulty := devicetest.NewFaulty(servetest.NewHost(2), devicetest.Options{})
	server := servetest.Start(t, faulty, serve.Config{})
	c, idle := greeted(t, server), greeted(t, server)
	b := c.create(4)
	faulty.FailNext(devicetest.DeviceLoss, 1)
	c.send(batch(read(span(b, 0, 4))))
	c.wantEnd(codes.Unavailable, "device lost")
	idle.wantEnd(codes.Unavailable, "device lost")
	if err := server.Stop(); !errors.Is(err, device.ErrLost) {
		t.Errorf("serving gave %v", err)
	}
}
