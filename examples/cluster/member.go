package main

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/cluster"
	"github.com/asynkron/protoactor-go/cluster/clusterproviders/etcd"
	"github.com/asynkron/protoactor-go/cluster/identitylookup/disthash"
	"github.com/asynkron/protoactor-go/remote"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

const (
	clusterName = "members"
	// leaveTimeout bounds the wait for etcd on the way out. If it passes, the lease removes the member.
	leaveTimeout = 2 * time.Second
)

// member is a process's place in Proto.Actor's cluster, as a node or as a client.
type member struct {
	cluster *cluster.Cluster
	// expelled is closed when etcd has dropped this node.
	expelled chan struct{}
	stopEtcd context.CancelFunc
}

// join enters the cluster as a node that hosts a kind of grain or, if kind is nil, as a client.
func join(ctx context.Context, options networkOptions, kind *cluster.Kind) (_ *member, err error) {
	security, err := options.loadTLS()
	if err != nil {
		return nil, err
	}
	if err := probeEtcd(ctx, options, security); err != nil {
		return nil, err
	}
	etcdCtx, stopEtcd := context.WithCancel(context.WithoutCancel(ctx))
	defer func() {
		// Proto.Actor reports a port that is taken, or an error of etcd's, by a panic.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("joining the cluster: %v", cause)
		}
		if err != nil {
			stopEtcd()
		}
	}()
	provider, err := etcd.NewWithConfig(options.prefix, providerConfig(etcdCtx, options, security))
	if err != nil {
		return nil, err
	}
	transport := transportConfig(options.listen.Addr().String(), int(options.listen.Port()))
	if security != nil {
		transport.ServerOptions = []grpc.ServerOption{grpc.Creds(credentials.NewTLS(security))}
		transport.DialOptions = []grpc.DialOption{grpc.WithTransportCredentials(credentials.NewTLS(security))}
	}
	config := cluster.Configure(clusterName, provider, disthash.New(), transport)
	// etcd decides who is a member, so nothing here reads gossip, whose state grows with the square of the members.
	config.GossipInterval = math.MaxInt64
	m := &member{cluster: cluster.New(newActorSystem(options.verbose), config), expelled: make(chan struct{}), stopEtcd: stopEtcd}
	if kind == nil {
		m.cluster.StartClient()
		return m, nil
	}
	config.Kinds[kind.Kind] = kind
	m.cluster.ActorSystem.EventStream.Subscribe(m.noticeExpulsion)
	m.cluster.StartMember()
	return m, nil
}

func transportConfig(host string, port int) *remote.Config {
	config := remote.Configure(host, port)
	// A queue grows as it needs to. The default starts each peer's at 16 MB.
	config.EndpointWriterQueueSize = 64
	// A batch of the longest Turns must fit gRPC's 4 MiB, or all of it is lost.
	config.EndpointWriterBatchSize = 100
	// Each try to reach a dead peer holds its messages for 2 s, and clients retry anyway.
	config.MaxRetryCount = 1
	return config
}

func newActorSystem(verbose bool) *actor.ActorSystem {
	logger := slog.New(slog.DiscardHandler)
	if verbose {
		logger = slog.Default()
	}
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return logger }))
	// Whenever a grain stops, disthash tells every member's event stream, where nothing listens. Sending that would
	// connect each node to every other.
	system.ProcessRegistry.RegisterAddressResolver(func(pid *actor.PID) (actor.Process, bool) {
		return discard{}, pid.Id == "eventstream"
	})
	return system
}

type discard struct{}

func (discard) SendUserMessage(*actor.PID, any)   {}
func (discard) SendSystemMessage(*actor.PID, any) {}
func (discard) Stop(*actor.PID)                   {}

// noticeExpulsion closes its channel at most once, since a member that has left can never join again.
func (m *member) noticeExpulsion(event any) {
	isSelf := func(other *cluster.Member) bool { return other.Id == clusterName+"@"+m.cluster.ActorSystem.ID }
	if topology, ok := event.(*cluster.ClusterTopology); ok && slices.ContainsFunc(topology.Left, isSelf) {
		close(m.expelled)
	}
}

func (m *member) address() string { return m.cluster.ActorSystem.Address() }

// leave lets the grains finish the turns that they have. It stands in for Cluster.Shutdown, which panics in a client,
// and waits for ever if etcd has gone.
func (m *member) leave() {
	deregistered := make(chan error, 1)
	go func() { deregistered <- m.cluster.Config.ClusterProvider.Shutdown(true) }()
	select {
	case <-deregistered:
	case <-time.After(leaveTimeout):
	}
	m.stopEtcd()
	m.cluster.IdentityLookup.Shutdown()
	m.cluster.Remote.Shutdown(false)
	m.cluster.ActorSystem.Shutdown()
}
