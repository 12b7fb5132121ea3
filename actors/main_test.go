package actors_test

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/goleak"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/device/host"
)

// suite outwaits the goroutine that Proto.Actor keeps for a second after a dead letter, which goleak alone does not.
type suite struct{ *testing.M }

func (s suite) Run() int {
	code := s.M.Run()
	for deadline := time.Now().Add(5 * time.Second); goleak.Find() != nil && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	return code
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(suite{m}) }

// launcher is an actor that sends to one stream, and passes its replies to the test.
type launcher struct {
	t       *testing.T
	svc     *tarn.Service
	stream  *tarn.Stream
	faults  devicetest.Faulty
	root    *actor.RootContext
	self    *actor.PID
	replies chan *actors.Reply
	// add sets each byte of its second argument to that of its first, plus the grid's X.
	add   *tarn.Kernel
	owned []tarn.Buffer
}

func newLauncher(t *testing.T) *launcher {
	l := &launcher{t: t, replies: make(chan *actors.Reply, 2*actors.MaxRequests)}
	l.faults = devicetest.NewFaulty(host.New(host.Options{}), devicetest.Options{})
	var err error
	l.svc, err = tarn.Open(tarn.Config{Backend: l.faults, FlushDelay: -1, SpillBudget: 1 << 20})
	l.ok(err)
	l.root = l.svc.ActorSystem().Root
	l.self = l.root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		if reply, ok := ctx.Message().(*actors.Reply); ok {
			l.replies <- reply
		}
	}))
	t.Cleanup(l.close)
	l.stream, err = l.svc.NewStream("work")
	l.ok(err)
	l.add, err = l.svc.Compile(tarn.Source{Name: "add", Host: func(grid tarn.Grid, args [][]byte) error {
		for i := range args[1] {
			args[1][i] = args[0][i] + byte(grid.X)
		}
		return nil
	}})
	l.ok(err)
	return l
}

func (l *launcher) close() {
	l.faults.Release()
	for _, b := range l.owned {
		_ = b.Release() // the test may have done so
	}
	err := errors.Join(l.root.PoisonFuture(l.self).Wait(), l.svc.Close())
	if stats := l.faults.Stats(); err != nil || len(l.replies) > 0 || stats.LiveBuffers > 0 || l.faults.Violations() != nil {
		l.t.Errorf("closed with %v, %d replies too many, %+v and violations %q", err, len(l.replies), stats, l.faults.Violations())
	}
}

func (l *launcher) ok(err error) {
	l.t.Helper()
	l.is(err, nil)
}

func (l *launcher) is(err, want error) {
	l.t.Helper()
	if !errors.Is(err, want) {
		l.t.Fatalf("got %v, want %v", err, want)
	}
}

func (l *launcher) send(message any) { l.root.RequestWithCustomSender(l.stream.PID(), message, l.self) }

func (l *launcher) next() *actors.Reply {
	l.t.Helper()
	select {
	case reply := <-l.replies:
		return reply
	case <-time.After(30 * time.Second):
		l.t.Fatal("no reply came")
		return nil
	}
}

func (l *launcher) ask(message any) *actors.Reply {
	l.t.Helper()
	l.send(message)
	return l.next()
}

func (l *launcher) own(reply *actors.Reply) tarn.Buffer {
	l.t.Helper()
	l.ok(reply.Err)
	l.owned = append(l.owned, reply.Buffer)
	return reply.Buffer
}

func (l *launcher) upload(data ...byte) tarn.Buffer {
	l.t.Helper()
	return l.own(l.ask(actors.Upload{Data: data}))
}

func (l *launcher) gives(reply *actors.Reply, want ...byte) {
	l.t.Helper()
	l.ok(reply.Err)
	if !bytes.Equal(reply.Data, want) {
		l.t.Fatalf("read %v, want %v", reply.Data, want)
	}
}

func (l *launcher) plus(dst, src tarn.Buffer, n uint32) actors.Launch {
	return actors.Launch{Kernel: l.add, Grid: tarn.Grid{X: n}, Args: []tarn.Arg{tarn.In(src), tarn.Out(dst)}}
}

func (l *launcher) buffers(want int64) {
	l.t.Helper()
	if usage, err := l.svc.Usage(); err != nil || usage.Buffers != want {
		l.t.Fatalf("%d buffers are live (%v), want %d", usage.Buffers, err, want)
	}
}

// jam keeps the stream from handling messages until the device is released: a write fills the staging memory.
func (l *launcher) jam() {
	l.t.Helper()
	data := make([]byte, 40<<20)
	b := l.own(l.ask(actors.Alloc{Size: int64(len(data))}))
	l.faults.Hold()
	l.root.Send(l.stream.PID(), actors.Write{Buffer: b, Data: data})
}
