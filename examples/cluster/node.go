package main

import (
	"context"
	"errors"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/cluster"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/cuda"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/device/wgpu"
)

var errExpelled = errors.New("this node's lease in etcd ran out, and the cluster never takes a member back: start it again")

// node is a member of the cluster that hosts grains, with one tarn service for them all.
type node struct {
	*member
	svc    *tarn.Service
	attend *tarn.Kernel
	idle   time.Duration
	// failure holds the first reason why the node cannot go on.
	failure chan error
}

// devices opens a backend by the name that --device gives it.
var devices = map[string]func() (device.Storage, error){
	"host": func() (device.Storage, error) { return host.New(host.Options{}), nil }, //nolint:unparam // The map fixes the signature.
	"wgpu": func() (device.Storage, error) { return wgpu.Open(wgpu.Options{}) },
	"cuda": func() (device.Storage, error) { return cuda.Open(cuda.Options{}) },
}

// startNode joins the cluster. It takes over the backend, even if it fails.
func startNode(ctx context.Context, network networkOptions, options nodeOptions, backend device.Storage) (*node, error) {
	// tarn keeps an actor system of its own, since a peer can stop any actor of the cluster's.
	svc, err := tarn.Open(tarn.Config{Backend: backend, Budget: int64(options.budget)})
	if err != nil {
		return nil, err
	}
	n := &node{svc: svc, idle: options.idle, failure: make(chan error, 1)}
	n.attend, err = svc.Compile(attend)
	if err != nil {
		return nil, errors.Join(err, svc.Close())
	}
	n.member, err = join(ctx, network, cluster.NewKind(grainKind, actor.PropsFromProducer(func() actor.Actor { return &grain{node: n} })))
	if err != nil {
		return nil, errors.Join(err, svc.Close())
	}
	return n, nil
}

func (n *node) fail(cause error) {
	select {
	case n.failure <- cause:
	default:
	}
}

// serve leaves the cluster when ctx ends or the node fails. It returns an error too if a buffer has leaked.
func (n *node) serve(ctx context.Context) (err error) {
	select {
	case <-ctx.Done():
	case err = <-n.failure:
	case <-n.expelled:
		err = errExpelled
	}
	n.leave()
	return errors.Join(err, n.svc.Close())
}
