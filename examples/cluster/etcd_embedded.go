package main

import (
	"errors"
	"net/url"
	"os"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
)

// embeddedEtcd is an etcd of one member, on free ports of loopback, whose data ends with it.
type embeddedEtcd struct {
	server *embed.Etcd
}

func startEtcd() (*embeddedEtcd, error) {
	dir, err := os.MkdirTemp("", "tarn-cluster")
	if err != nil {
		return nil, err
	}
	loopback := []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	config := embed.NewConfig()
	config.Dir, config.UnsafeNoFsync = dir, true
	config.ListenClientUrls, config.AdvertiseClientUrls = loopback, loopback
	config.ListenPeerUrls, config.AdvertisePeerUrls = loopback, loopback
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	config.EnableGRPCGateway = false
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	server, err := embed.StartEtcd(config)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	<-server.Server.ReadyNotify()
	return &embeddedEtcd{server}, nil
}

func (e *embeddedEtcd) url() string { return "http://" + e.server.Clients[0].Addr().String() }

func (e *embeddedEtcd) close() error {
	e.server.Close()
	return os.RemoveAll(e.server.Config().Dir)
}
