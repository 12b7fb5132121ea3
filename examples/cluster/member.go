package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/cluster"
	"github.com/asynkron/protoactor-go/cluster/clusterproviders/etcd"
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
	config := clusterConfig(provider, transportConfig(options.listen, security))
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
