// Package remote is the backend for a device that `tarn serve` shares between processes.
//
//	far, err := remote.Dial(ctx, "", remote.Options{})
//	svc, err := tarn.Open(tarn.Config{Backend: far})
//
// The service runs in this process, over pages that it has from the server, so a warm allocation costs what it always does.
// Kernels travel as source, which a Go function cannot. docs/serve.md has the rest.
package remote

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/wire"
)

// Options say who the client is. The zero Options are good for a Unix socket.
type Options struct {
	// Name, of up to 256 bytes, stands for the client in the server's log and metrics. It is the program's if empty.
	Name string
	// TLS is needed for TCP. It has the client's certificate, if the server asks for one.
	TLS *tls.Config
	// Token is the server's, if it has one.
	Token string
	// Insecure allows TCP without TLS, where anyone on the way can read and change everything, the token included.
	Insecure bool
}

// The errors of Dial match one of these, or that of its context, or tarn.ErrInvalid for an address of no known form.
var (
	// ErrUnavailable means that no session could be had: nothing listens there, the TLS handshake failed, or the server is
	// full or stopping. The server's log says why it refused a handshake.
	ErrUnavailable = errors.New("server unavailable")
	// ErrDenied means that the token is missing or wrong, or that TCP was asked for without TLS.
	ErrDenied = errors.New("access denied")
)

// silence is how long the server may say nothing before it is pinged, and then how long it has to answer. gRPC allows no less.
const silence = 10 * time.Second

// Dial connects to a server at "unix:///path" or "host:port". The empty address is where `tarn serve` listens by default.
// The context covers only the connecting. Pass the backend to tarn.Open, whose service closes it.
func Dial(ctx context.Context, address string, options Options) (_ *Backend, err error) {
	if address == "" {
		address, err = wire.DefaultAddress()
		if err != nil {
			return nil, fmt.Errorf("remote: %w: %w", ErrUnavailable, err)
		}
	}
	if err := wire.CheckAddress(address); err != nil {
		return nil, err
	}
	b, err := dial(ctx, address, options)
	switch {
	case err == nil:
		return b, nil
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case status.Code(err) == codes.Unauthenticated:
		err = fmt.Errorf("%w: %s", ErrDenied, status.Convert(err).Message())
	default:
		err = fmt.Errorf("%w: %s", ErrUnavailable, status.Convert(err).Message())
	}
	return nil, fmt.Errorf("remote: cannot connect to %s: %w", address, err)
}

func dial(ctx context.Context, address string, options Options) (*Backend, error) {
	security := insecure.NewCredentials()
	if _, isSocket := wire.SocketPath(address); options.TLS != nil {
		security = credentials.NewTLS(options.TLS)
	} else if !isSocket && !options.Insecure {
		return nil, status.Error(codes.Unauthenticated, "TCP needs Options.TLS or Options.Insecure, which come from "+envCA+" and "+envInsecure+"=1")
	}
	connection, err := grpc.NewClient(address,
		grpc.WithTransportCredentials(security), grpc.WithDisableRetry(), grpc.WithDisableServiceConfig(),
		grpc.WithStaticStreamWindowSize(wire.StreamWindow), grpc.WithStaticConnWindowSize(wire.StreamWindow),
		grpc.WithReadBufferSize(wire.SocketBuffer), grpc.WithWriteBufferSize(wire.SocketBuffer),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: silence, Timeout: silence}),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(wire.NewCodec()), grpc.MaxCallRecvMsgSize(wire.MaxMessage)),
	)
	if err != nil {
		return nil, err
	}
	session, hangUp := context.WithCancel(context.Background())
	disconnect := func() {
		hangUp()
		_ = connection.Close() // it fails only if it has been closed
	}
	if options.Token != "" {
		session = metadata.AppendToOutgoingContext(session, wire.Authorization, wire.Bearer+options.Token)
	}
	keep := context.AfterFunc(ctx, hangUp)
	call, welcome, err := greet(session, connection, cmp.Or(options.Name, filepath.Base(os.Args[0])))
	if !keep() || err != nil {
		disconnect()
		return nil, cmp.Or(err, ctx.Err())
	}
	return start(address, call, welcome, disconnect), nil
}

func greet(session context.Context, connection *grpc.ClientConn, name string) (grpc.ClientStream, *wire.Welcome, error) {
	call, err := wire.NewDeviceClient(connection).Session(session)
	if err != nil {
		return nil, nil, err
	}
	// If this fails, receiving says why.
	_ = call.Send(&wire.Request{Body: &wire.Request_Hello{Hello: &wire.Hello{Name: wire.Text(name, len(name)), KeepsPages: true}}})
	var w *wire.Welcome
	err = receive(call, func(reply *wire.Reply) error {
		w = reply.GetWelcome()
		if w.GetLanes() > device.MaxLanes || uint64(w.GetHighLanes())+uint64(w.GetLowLanes()) >= uint64(w.GetLanes()) {
			return errors.New("the first reply is no welcome to a device")
		}
		return nil
	})
	return call, w, err
}
