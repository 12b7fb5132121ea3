package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

const probeTimeout = 10 * time.Second

var errNoEtcd = errors.New("cannot read from etcd")

func etcdConfig(ctx context.Context, options networkOptions, security *tls.Config) clientv3.Config {
	config := clientv3.Config{Context: ctx, Endpoints: options.etcd, TLS: security}
	if !options.verbose {
		config.Logger = zap.NewNop()
	}
	return config
}

// probeEtcd fails where Proto.Actor's provider would wait for ever.
func probeEtcd(ctx context.Context, options networkOptions, security *tls.Config) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	client, err := clientv3.New(etcdConfig(ctx, options, security))
	if err == nil {
		_, err = client.Get(ctx, options.prefix+"/"+clusterName)
		_ = client.Close() // It has nothing left to send.
	}
	if err != nil {
		return fmt.Errorf("%w at %s (--verbose says more): %w", errNoEtcd, strings.Join(options.etcd, ","), err)
	}
	return nil
}

// providerConfig is for the client that Proto.Actor's provider makes. Its connection closes when ctx ends.
func providerConfig(ctx context.Context, options networkOptions, security *tls.Config) clientv3.Config {
	calls := &providerCalls{lease: options.lease, ctx: ctx}
	config := etcdConfig(ctx, options, security)
	// An etcd that returns gives each node one more lease, so a node must redial within that. gRPC would wait up to 2 minutes.
	redial := backoff.DefaultConfig
	redial.BaseDelay, redial.MaxDelay = 100*time.Millisecond, options.lease/5
	config.DialOptions = []grpc.DialOption{
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: probeTimeout}),
		grpc.WithChainUnaryInterceptor(calls.unary), grpc.WithChainStreamInterceptor(calls.stream),
	}
	return config
}

// providerCalls sets two fields for which the provider has no option. One is the length of its lease, which it fixes at
// 3 s. The other is where its watch begins: it lists the members and then watches from the present, so it would never
// learn of a node that came or went in between.
type providerCalls struct {
	// The provider never closes its client, so the first call arranges for that at the end of ctx.
	ctx       context.Context
	firstCall sync.Once
	lease     time.Duration
	// watchFrom is the revision after the listing's, until a watch has taken it.
	watchFrom atomic.Int64
}

func (p *providerCalls) unary(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn,
	invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	p.firstCall.Do(func() { context.AfterFunc(p.ctx, func() { _ = conn.Close() }) })
	if grant, ok := request.(*etcdserverpb.LeaseGrantRequest); ok {
		grant.TTL = int64(p.lease / time.Second)
	}
	err := invoke(ctx, method, request, reply, conn, options...)
	if listing, ok := reply.(*etcdserverpb.RangeResponse); ok && err == nil {
		p.watchFrom.Store(listing.Header.Revision + 1)
	}
	return err
}

func (p *providerCalls) stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string,
	open grpc.Streamer, options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	stream, err := open(ctx, desc, conn, method, options...)
	if err != nil {
		return nil, err
	}
	return providerStream{stream, p}, nil
}

type providerStream struct {
	grpc.ClientStream
	calls *providerCalls
}

func (s providerStream) SendMsg(message any) error {
	if watch, ok := message.(*etcdserverpb.WatchRequest); ok {
		if create := watch.GetCreateRequest(); create != nil && create.StartRevision == 0 {
			create.StartRevision = s.calls.watchFrom.Swap(0)
		}
	}
	return s.ClientStream.SendMsg(message)
}
