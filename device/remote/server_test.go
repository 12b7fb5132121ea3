package remote_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/remote"
	"github.com/tarn/tarn/internal/serve"
	"github.com/tarn/tarn/internal/testing/must"
	"github.com/tarn/tarn/internal/testing/servetest"
	"github.com/tarn/tarn/internal/wire"
)

// scripted is a server that welcomes a client, and then gives every request one reply.
type scripted struct {
	wire.UnimplementedDeviceServer
	reply *wire.Reply
}

func (s scripted) Session(call wire.Device_SessionServer) error {
	reply := &wire.Reply{Body: &wire.Reply_Welcome{Welcome: &wire.Welcome{Lanes: 1, Limits: &wire.Limits{MaxBuffer: mib}}}}
	for ; ; reply = s.reply {
		if _, err := call.Recv(); err != nil {
			return err
		}
		if err := call.Send(reply); err != nil {
			return err
		}
	}
}

func serveBare(tb testing.TB, service wire.DeviceServer, options ...grpc.ServerOption) (address string) {
	tb.Helper()
	listener, server := must.Get(serve.Listen(servetest.Socket(tb))), grpc.NewServer(options...)
	wire.RegisterDeviceServer(server, service)
	go func() { _ = server.Serve(listener) }()
	tb.Cleanup(server.Stop)
	return serve.Address(listener)
}

func TestAReplyThatMakesNoSenseLosesTheDevice(t *testing.T) {
	finished := func(f *wire.Finished) *wire.Reply { return &wire.Reply{Id: 1, Body: &wire.Reply_Finished{Finished: f}} }
	whole := [][]byte{make([]byte, 8)}
	for text, reply := range map[string]*wire.Reply{
		"which was not waiting": {Id: 7},
		"1 reads with 0":        {Id: 1},
		"1 reads with 2":        finished(&wire.Finished{Reads: [][]byte{nil, nil}}),
		"8 bytes with 4":        finished(&wire.Finished{Reads: [][]byte{make([]byte, 4)}}),
		"command 1 of 1":        finished(&wire.Finished{Reads: whole, Failures: []*wire.Failure{{Command: 1, Error: &wire.Error{}}}}),
		"command 0 of 1":        finished(&wire.Finished{Reads: whole, Failures: []*wire.Failure{{}}}),
		"timed a command":       finished(&wire.Finished{Reads: whole, Times: []*wire.LaunchTime{{Command: 1}}}),
		"refused":               {Id: 1, Error: &wire.Error{Message: "refused"}},
		"larger than max":       finished(&wire.Finished{Reads: [][]byte{make([]byte, wire.MaxMessage)}}),
		"more than 65536":       finished(&wire.Finished{Reads: make([][]byte, 2*wire.MaxParts)}),
	} {
		far := must.Get(remote.Dial(t.Context(), serveBare(t, scripted{reply: reply}), remote.Options{}))
		into := device.Range{Buffer: must.Get(far.Create(device.Download, 8)), Size: 8}
		must.Get(far.Submit(device.Batch{Fence: 1, Commands: []device.Command{{Op: device.Copy, Dst: into, Src: device.Range{Buffer: 1, Size: 8}}}}))
		<-far.Progress()
		if fence, _, err := far.Poll(); fence != 0 || !errors.Is(err, device.ErrLost) || !strings.Contains(err.Error(), text) {
			t.Errorf("the poll gave %d, %v; want %q", fence, err, text)
		}
		if _, err := far.Create(device.Main, 4); !errors.Is(err, device.ErrLost) {
			t.Errorf("a later call gave %v", err)
		}
		check(t, far.Close())
	}
}

func TestDialSaysWhyItFailed(t *testing.T) {
	nobody := servetest.Socket(t)
	if _, err := remote.Dial(t.Context(), nobody, remote.Options{}); !errors.Is(err, remote.ErrUnavailable) || !strings.Contains(err.Error(), nobody) {
		t.Errorf("with no server: %v", err)
	}
	if _, err := remote.Dial(t.Context(), serveBare(t, wire.UnimplementedDeviceServer{}), remote.Options{}); !errors.Is(err, remote.ErrUnavailable) {
		t.Errorf("with another kind of server: %v", err)
	}

	for _, address := range []string{"/run/tarn.sock", "https://127.0.0.1:1"} {
		if _, err := remote.Dial(t.Context(), address, remote.Options{}); !errors.Is(err, tarn.ErrInvalid) || !strings.Contains(err.Error(), "unix:///path") {
			t.Errorf("with %s: %v", address, err)
		}
	}

	mute := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { _ = mute.Close() }()
	if _, err := remote.Dial(t.Context(), mute.Addr().String(), remote.Options{Token: "secret"}); !errors.Is(err, remote.ErrDenied) {
		t.Errorf("TCP without TLS: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		connection := must.Get(mute.Accept())
		t.Cleanup(func() { _ = connection.Close() })
	}()
	if _, err := remote.Dial(ctx, mute.Addr().String(), remote.Options{Insecure: true}); !errors.Is(err, context.Canceled) {
		t.Errorf("with a server that says nothing: %v", err)
	}
}

func TestTheDialsContextCoversOnlyTheConnecting(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	far := must.Get(remote.Dial(ctx, servetest.Start(t, servetest.NewHost(1), serve.Config{}).Address, remote.Options{}))
	cancel()
	must.Get(far.Create(device.Main, 4))
	check(t, far.Close())
}

// stingy is a server that answers a Create only after a Destroy, as one does whose other client is waiting for that memory.
type stingy struct {
	wire.UnimplementedDeviceServer
	asked chan struct{}
}

func (s stingy) Session(call wire.Device_SessionServer) error {
	var waiting uint64
	for {
		request, err := call.Recv()
		reply := &wire.Reply{Id: request.GetId()}
		switch request.GetBody().(type) {
		case *wire.Request_Hello:
			reply.Body = &wire.Reply_Welcome{Welcome: &wire.Welcome{Lanes: 1, Limits: &wire.Limits{MaxBuffer: mib}}}
		case *wire.Request_Create:
			waiting = request.GetId()
			close(s.asked)
			continue
		case *wire.Request_Destroy:
			err = call.Send(&wire.Reply{Id: waiting, Body: &wire.Reply_Created{Created: &wire.Created{Buffer: 3}}})
		case *wire.Request_Batch:
			reply.Body = &wire.Reply_Finished{Finished: &wire.Finished{}}
		}
		if err != nil || call.Send(reply) != nil {
			return err
		}
	}
}

func TestPagesAreDestroyedWhileABatchWaitsForRoomOnTheServer(t *testing.T) {
	server := stingy{asked: make(chan struct{})}
	far := must.Get(remote.Dial(t.Context(), serveBare(t, server), remote.Options{}))
	uniform := device.Range{Buffer: must.Get(far.Create(device.Uniform, 4)), Size: 4}
	must.Get(far.Submit(device.Batch{Fence: 1, Commands: []device.Command{{Op: device.Copy, Dst: uniform, Src: device.Range{Buffer: 1, Size: 4}}}}))
	<-server.asked
	far.Destroy(2)
	<-far.Progress()
	if fence, failures, err := far.Poll(); fence != 1 || len(failures) > 0 || err != nil {
		t.Errorf("the poll gave %d, %v, %v", fence, failures, err)
	}
	check(t, far.Close())
}
