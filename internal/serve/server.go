// Package serve shares one service with other processes, by the protocol of proto/tarn/v1/device.proto.
//
// A session is one client, and one account. Its buffers are the service's, so they can move, and for a client that runs tarn
// they are that client's pages. The path of a request:
//
//  1. The session's reader takes room for it in the session's window (session.go).
//  2. A batch is logged there and then, on the stream of its lane (batch.go), and the lane's goroutine waits for it (lane.go).
//     A Create (buffers.go) or a Compile (kernels.go) gets a goroutine, since it may take long.
//  3. The reply goes to the session's outbox. The goroutine of the call sends it, and gives the room back.
//
// Only that last goroutine ever waits for the client, and it has nothing of the service's in hand. So a client that stops
// reading fills its own window, and holds up nobody else.
package serve

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/net/netutil"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/wire"
)

// The limits of a server. docs/serve.md states them.
const (
	MaxClients = 256
	// maxLanes keeps the streams of all clients within those of a service.
	maxLanes           = 128
	maxConnections     = 2 * MaxClients
	callsPerConnection = 8
	maxHeaders         = 16 << 10
	// greetingTime is how long a peer may take over its handshake, over its first call, and then over its Hello.
	greetingTime = 10 * time.Second

	// MinLease is twice the shortest time between gRPC's pings.
	MinLease = 2 * time.Second
)

// Config sets up a server.
type Config struct {
	// Service must have no other user. The server does not close it.
	Service *tarn.Service
	// Budget is the service's.
	Budget int64
	// ClientLimit is the limit of each client's account, or 0.
	ClientLimit int64
	// Lease is how long a client that gives no sign of life keeps its memory. It is at least MinLease.
	Lease time.Duration
	// Drain is how long a server that is told to stop waits for what it has accepted.
	Drain time.Duration
	// AllowCUDA lets clients run kernels that can touch any memory.
	AllowCUDA bool
	// TLS is nil for none. Token, unless empty, must come with every call.
	TLS   *tls.Config
	Token string
	Log   zerolog.Logger
}

// server is what sessions share.
type server struct {
	wire.UnimplementedDeviceServer
	Config
	welcome *wire.Welcome
	// draining ends when the server takes no more requests, and lost when the service has failed.
	draining, lost context.Context
	// places has an element for each session.
	places chan struct{}
	opened atomic.Uint64
	peers  peers
	// refusals is the log for peers that are not let in, which cannot flood it.
	refusals zerolog.Logger
}

func newServer(draining, lost context.Context, config Config) *server {
	info, abilities := config.Service.Device(), device.AbilitiesOf(config.Service.Backend())
	lanes := min(abilities.Lanes, maxLanes)
	share := func(of int) uint32 { return uint32(of * lanes / abilities.Lanes) }
	return &server{
		Config: config, draining: draining, lost: lost, places: make(chan struct{}, MaxClients),
		refusals: config.Log.Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Second}),
		welcome: &wire.Welcome{
			Device: wire.Text(info.Name, len(info.Name)), Limits: wire.EncodeLimits(info.Limits), Timing: abilities.Timing,
			Lanes: uint32(lanes), HighLanes: share(abilities.HighLanes), LowLanes: share(abilities.LowLanes),
		},
	}
}

// ErrDrain means that a server stopped before it had answered all that it accepted.
var ErrDrain = errors.New("some clients' work was not finished and collected in the time allowed")

// Run serves until ctx ends, and then finishes what it has accepted. It also returns if the device is lost. It closes the
// listener.
func Run(ctx context.Context, listener net.Listener, config Config) error {
	draining, drain := context.WithCancel(ctx)
	defer drain()
	lost, stopWatching := watchService(config.Service)
	defer stopWatching()
	s := newServer(draining, lost, config)
	transport, checks := grpc.NewServer(s.options()...), health.NewServer()
	wire.RegisterDeviceServer(transport, s)
	healthpb.RegisterHealthServer(transport, checks)
	reflection.Register(transport)
	checks.SetServingStatus(wire.Device_ServiceDesc.ServiceName, healthpb.HealthCheckResponse_SERVING)

	var serving sync.WaitGroup
	defer serving.Wait()
	failed := make(chan error, 1)
	serving.Go(func() { failed <- transport.Serve(netutil.LimitListener(listener, maxConnections)) })
	var err error
	select {
	case <-ctx.Done():
	case <-lost.Done():
		err = context.Cause(lost)
	case err = <-failed:
	}
	checks.Shutdown()
	drain()
	return errors.Join(err, s.stop(transport))
}

// watchService returns a context that ends with the failure of a service.
func watchService(service *tarn.Service) (lost context.Context, stop func()) {
	lost, lose := context.WithCancelCause(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		for range service.WatchWaiters(lost) { //nolint:revive // only the channel's end matters
		}
		_, err := service.Usage()
		lose(err)
	})
	return lost, func() {
		lose(nil)
		watching.Wait()
	}
}

// flushTime is how long the last replies have to leave. A watcher of the server's health would stay for ever.
const flushTime = 5 * time.Second

func (s *server) stop(transport *grpc.Server) error {
	var stopping sync.WaitGroup
	defer stopping.Wait()
	stopping.Go(transport.GracefulStop)
	overdue, deadline := time.AfterFunc(s.Drain, transport.Stop), time.Now().Add(s.Drain)
	for range MaxClients {
		s.places <- struct{}{}
	}
	if !overdue.Stop() {
		return ErrDrain
	}
	overdue.Reset(min(flushTime, time.Until(deadline)))
	stopping.Wait()
	overdue.Stop()
	return nil
}

func (s *server) options() []grpc.ServerOption {
	options := []grpc.ServerOption{
		grpc.ForceServerCodecV2(wire.NewCodec()),
		grpc.MaxRecvMsgSize(wire.MaxMessage), grpc.MaxHeaderListSize(maxHeaders), grpc.MaxConcurrentStreams(callsPerConnection),
		grpc.StaticStreamWindowSize(wire.StreamWindow), grpc.StaticConnWindowSize(wire.StreamWindow),
		grpc.ReadBufferSize(wire.SocketBuffer), grpc.WriteBufferSize(wire.SocketBuffer),
		grpc.ConnectionTimeout(greetingTime),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: s.Lease / 2, Timeout: s.Lease / 2, MaxConnectionIdle: greetingTime}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
	}
	if s.TLS != nil {
		options = append(options, grpc.Creds(loggedHandshakes{credentials.NewTLS(s.TLS), s}))
	}
	if s.Token != "" {
		options = append(options, grpc.InTapHandle(s.checkToken))
	}
	return options
}
