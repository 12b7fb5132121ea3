package main

import (
	"crypto/tls"
	"log/slog"
	"math"
	"net/netip"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/cluster"
	"github.com/asynkron/protoactor-go/cluster/identitylookup/disthash"
	"github.com/asynkron/protoactor-go/remote"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// This file holds the settings of Proto.Actor. Most turn off work that grows with the cluster, and that nothing here needs.

func clusterConfig(provider cluster.ClusterProvider, transport *remote.Config) *cluster.Config {
	config := cluster.Configure(clusterName, provider, disthash.New(), transport)
	// etcd decides who is a member, so nothing here reads gossip, whose state grows with the square of the members.
	config.GossipInterval = math.MaxInt64
	// disthash never asks the member strategy, and building the default one takes time in the cube of the members.
	config.MemberStrategyBuilder = func(*cluster.Cluster, string) cluster.MemberStrategy { return noStrategy{} }
	return config
}

type noStrategy struct{}

func (noStrategy) AddMember(*cluster.Member)      {}
func (noStrategy) RemoveMember(*cluster.Member)   {}
func (noStrategy) GetAllMembers() cluster.Members { return nil }
func (noStrategy) GetPartition(string) string     { return "" }
func (noStrategy) GetActivator(string) string     { return "" }

func transportConfig(listen netip.AddrPort, security *tls.Config) *remote.Config {
	config := remote.Configure(listen.Addr().String(), int(listen.Port()))
	if security != nil {
		config.ServerOptions = []grpc.ServerOption{grpc.Creds(credentials.NewTLS(security))}
		config.DialOptions = []grpc.DialOption{grpc.WithTransportCredentials(credentials.NewTLS(security))}
	}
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
