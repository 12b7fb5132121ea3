package serve_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/serve"
	"github.com/tarn/tarn/internal/testing/servetest"
	"github.com/tarn/tarn/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	kib = 1 << 10
	mib = 1 << 20
)

func start(t *testing.T, config serve.Config) *servetest.Server {
	t.Helper()
	return servetest.Start(t, servetest.NewHost(4), config)
}

func connect(t *testing.T, server *servetest.Server) *grpc.ClientConn {
	t.Helper()
	connection, err := grpc.NewClient(server.Address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(wire.MaxMessage)), grpc.WithStaticStreamWindowSize(64*kib))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = connection.Close() })
	return connection
}

// client speaks the protocol as a program in another language would.
type client struct {
	*testing.T
	wire.Device_SessionClient
	hangUp context.CancelFunc
}

func call(t *testing.T, server *servetest.Server) *client {
	t.Helper()
	return callOn(t, connect(t, server))
}

func callOn(t *testing.T, connection *grpc.ClientConn) *client {
	t.Helper()
	ctx, hangUp := context.WithCancel(t.Context())
	session, err := wire.NewDeviceClient(connection).Session(ctx)
	if err != nil {
		t.Fatal(err)
	}
	return &client{t, session, hangUp}
}

func hello(name string, keepsPages bool) *wire.Request {
	return &wire.Request{Body: &wire.Request_Hello{Hello: &wire.Hello{Name: name, KeepsPages: keepsPages}}}
}

func greeted(t *testing.T, server *servetest.Server) *client {
	t.Helper()
	c := call(t, server)
	c.must(hello("", false))
	return c
}

func (c *client) send(request *wire.Request) {
	c.Helper()
	if err := c.Send(request); err != nil {
		c.Fatal(err)
	}
}

func (c *client) next() *wire.Reply {
	c.Helper()
	reply, err := c.Recv()
	if err != nil {
		c.Fatal(err)
	}
	return reply
}

func (c *client) ask(request *wire.Request) *wire.Reply {
	c.Helper()
	c.send(request)
	return c.next()
}

// firstError returns that of the request, or else of a command.
func firstError(reply *wire.Reply) *wire.Error {
	if failures := reply.GetFinished().GetFailures(); len(failures) > 0 {
		return failures[0].GetError()
	}
	return reply.GetError()
}

func (c *client) must(request *wire.Request) *wire.Reply {
	c.Helper()
	reply := c.ask(request)
	if err := firstError(reply); err != nil {
		c.Fatal(err)
	}
	return reply
}

func (c *client) wantRefusal(request *wire.Request, code wire.Error_Code, text string) {
	c.Helper()
	if got := firstError(c.ask(request)); got.GetCode() != code || !strings.Contains(got.GetMessage(), text) {
		c.Errorf("got {%v}; want %v and %q", got, code, text)
	}
}

func (c *client) wantEnd(code codes.Code, text string) {
	c.Helper()
	reply, err := c.Recv()
	if status.Code(err) != code || !strings.Contains(err.Error(), text) {
		c.Errorf("got {%v}, %v; want %v and %q", reply, err, code, text)
	}
}

func create(size int64) *wire.Request {
	return &wire.Request{Body: &wire.Request_Create{Create: &wire.Create{Size: size}}}
}

func destroy(buffer uint64) *wire.Request {
	return &wire.Request{Body: &wire.Request_Destroy{Destroy: &wire.Destroy{Buffer: buffer}}}
}

func compile(source *wire.Compile) *wire.Request {
	return &wire.Request{Body: &wire.Request_Compile{Compile: source}}
}

func onLane(lane uint32, commands ...*wire.Command) *wire.Request {
	return &wire.Request{Body: &wire.Request_Batch{Batch: &wire.Batch{Lane: lane, Commands: commands}}}
}

func batch(commands ...*wire.Command) *wire.Request { return onLane(0, commands...) }

func span(buffer uint64, offset, size int64) *wire.Range {
	return &wire.Range{Buffer: buffer, Offset: offset, Size: size}
}

func read(r *wire.Range) *wire.Command { return &wire.Command{Op: &wire.Command_Read{Read: r}} }

func write(buffer uint64, offset int64, data []byte) *wire.Command {
	return &wire.Command{Op: &wire.Command_Write{Write: &wire.Write{Buffer: buffer, Offset: offset, Data: data}}}
}

func fill(r *wire.Range, pattern uint32) *wire.Command {
	return &wire.Command{Op: &wire.Command_Fill{Fill: &wire.Fill{Dst: r, Pattern: pattern}}}
}

func copyOf(dst, src *wire.Range) *wire.Command {
	return &wire.Command{Op: &wire.Command_Copy{Copy: &wire.Copy{Dst: dst, Src: src}}}
}

func launch(kernel uint64, args ...*wire.Arg) *wire.Command {
	return &wire.Command{Op: &wire.Command_Launch{Launch: &wire.Launch{Kernel: kernel, X: 1, Args: args}}}
}

func (c *client) create(size int64) uint64 {
	c.Helper()
	return c.must(create(size)).GetCreated().GetBuffer()
}

func (c *client) read(r *wire.Range) []byte {
	c.Helper()
	return c.must(batch(read(r))).GetFinished().GetReads()[0]
}

func (c *client) kernel(function device.HostFunc) uint64 {
	c.Helper()
	return c.must(compile(&wire.Compile{Entry: servetest.Entry(function)})).GetCompiled().GetKernel()
}

// held returns a kernel that says when it has started, and fills its arguments with ones once it is let go.
func (c *client) held() (kernel uint64, started <-chan struct{}, letGo func()) {
	c.Helper()
	gate, letGo := context.WithCancel(c.T.Context())
	running, run := context.WithCancel(context.Background())
	return c.kernel(func(_ device.Grid, args [][]byte) error {
		run()
		<-gate.Done()
		for _, arg := range args {
			for i := range arg {
				arg[i] = 1
			}
		}
		return nil
	}), running.Done(), letGo
}

// eventually only turns a hang into a failure.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%s never happened", what)
		}
	}
}

func awaitReserved(t *testing.T, server *servetest.Server, most int64) {
	t.Helper()
	eventually(t, "the return of the memory", func() bool {
		usage, err := server.Service.Usage()
		return err == nil && usage.Reserved <= most
	})
}
