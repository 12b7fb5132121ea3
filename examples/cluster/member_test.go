package main

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/cluster"
	"github.com/asynkron/protoactor-go/remote"
	clientv3 "go.etcd.io/etcd/client/v3"
)

func TestConversationsOutliveAJoinAndALeave(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	first := f.node(256)
	client := f.client()
	c := beginOn(t, client, first, "moved")
	c.mustSay(10, first)
	second := f.node(256)
	must(t, first.stop())
	c.mustSay(10, second)
}

func TestANodeEndsWhenItsLeaseDoes(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	n := f.node(256)
	// The provider takes a second lease soon after its first.
	eventually(t, "the node's key has its last lease", func() bool {
		keys, err := f.etcd.Get(patient(t), f.network.prefix, clientv3.WithPrefix())
		must(t, err)
		if keys.Kvs[0].Version < 2 {
			return false
		}
		lease, err := f.etcd.TimeToLive(patient(t), clientv3.LeaseID(keys.Kvs[0].Lease))
		must(t, err)
		if granted := time.Duration(lease.GrantedTTL) * time.Second; granted != f.network.lease {
			t.Errorf("the lease is %v, want %v", granted, f.network.lease)
		}
		_, err = f.etcd.Revoke(patient(t), lease.ID)
		must(t, err)
		return true
	})
	if err := n.wait(); !errors.Is(err, errExpelled) {
		t.Errorf("the node ended with %v", err)
	}
}

func TestTheProviderSeesAChangeBetweenItsListingAndItsWatch(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	ctx := patient(t)
	provider, err := clientv3.New(providerConfig(ctx, f.network, nil))
	must(t, err)
	defer func() { _ = provider.Close() }()
	_, err = provider.Get(ctx, "key")
	must(t, err)
	_, err = f.etcd.Put(ctx, "key", "between")
	must(t, err)
	watch := provider.Watch(ctx, "key")
	_, err = f.etcd.Put(ctx, "key", "after")
	must(t, err)
	if events := (<-watch).Events; len(events) == 0 || string(events[0].Kv.Value) != "between" {
		t.Errorf("the watch began with %v", events)
	}
}

func TestTheProviderKeepsRediallingAnAbsentEtcd(t *testing.T) {
	t.Parallel()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer func() { _ = listener.Close() }()
	network := networkOptions{etcd: []string{"http://" + listener.Addr().String()}, lease: 2 * time.Second}
	provider, err := clientv3.New(providerConfig(t.Context(), network, nil))
	must(t, err)
	defer func() { _ = provider.Close() }()
	// With gRPC's own pauses, so many tries would take three minutes.
	must(t, listener.SetDeadline(time.Now().Add(patience)))
	for range 11 {
		conn, err := listener.Accept()
		must(t, err)
		must(t, conn.Close())
	}
}

func TestAGrainsEndConnectsNoNodeToAnother(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	other, n := f.node(256), f.node(256)
	client := f.client()
	var stopped, strayed atomic.Bool
	n.cluster.ActorSystem.EventStream.Subscribe(func(event any) {
		switch event := event.(type) {
		case *cluster.ActivationTerminated:
			stopped.Store(true)
		case *remote.EndpointConnectedEvent:
			if event.Address == other.address() {
				strayed.Store(true)
			}
		}
	})
	c := beginOn(t, client, n, "ended")
	c.mustSay(1, n)
	c.end()
	eventually(t, "the grain has stopped", stopped.Load)
	// This leaves time for a connection. On a slow machine the test may miss one, but never invents one.
	time.Sleep(200 * time.Millisecond)
	if strayed.Load() {
		t.Error("the node connected to the other")
	}
}

func TestJoiningNamesWhatIsInTheWay(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = silent.Close() }()

	taken := f.network
	taken.listen = netip.MustParseAddrPort(silent.Addr().String())
	if _, err := join(patient(t), taken, nil); err == nil || !strings.Contains(err.Error(), "listen tcp "+silent.Addr().String()) {
		t.Errorf("with a port that is taken: %v", err)
	}

	noEtcd := f.network
	noEtcd.etcd = []string{"http://" + silent.Addr().String()}
	brief, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := join(brief, noEtcd, nil); !errors.Is(err, errNoEtcd) {
		t.Errorf("with a silent etcd: %v", err)
	}
}

func TestWithTLSANodeServesOnlyItsAuthoritysCertificates(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.network.cert, f.network.key = selfSigned(t)
	f.network.ca = f.network.cert
	n := f.node(256)
	beginOn(t, f.client(), n, "secure").mustSay(10, n)

	own, err := f.network.loadTLS()
	must(t, err)
	foreign, err := tls.LoadX509KeyPair(selfSigned(t))
	must(t, err)
	for name, certificates := range map[string][]tls.Certificate{"own": own.Certificates, "foreign": {foreign}, "no": nil} {
		conn, err := tls.Dial("tcp", n.address(), &tls.Config{RootCAs: own.RootCAs, Certificates: certificates, NextProtos: []string{"h2"}})
		must(t, err)
		// A server that accepts the client speaks first.
		if _, err = conn.Read(make([]byte, 1)); (err == nil) != (name == "own") {
			t.Errorf("with %s certificate: %v", name, err)
		}
		_ = conn.Close()
	}
}

// selfSigned writes a certificate for loopback that is its own authority.
func selfSigned(t *testing.T) (certFile, keyFile string) {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{
		NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	write := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	return write("CERTIFICATE", cert), write("PRIVATE KEY", key)
}
