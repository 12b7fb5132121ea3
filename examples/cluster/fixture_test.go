package main

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/examples/cluster/messages"
)

// patience bounds every wait, and is reached only by a test that fails.
const patience = time.Minute

// TestMain lets the demo start the test binary as its nodes.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "node" {
		main()
		return
	}
	m.Run()
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func patient(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), patience)
	tb.Cleanup(cancel)
	return ctx
}

func eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}

// fixture is a cluster within the test's process, over real sockets. Its lease is so long that no node is lost by chance.
type fixture struct {
	tb      testing.TB
	network networkOptions
	etcd    *clientv3.Client
}

func newFixture(tb testing.TB) *fixture {
	server, err := startEtcd()
	must(tb, err)
	tb.Cleanup(func() { must(tb, server.close()) })
	f := &fixture{tb: tb, network: networkOptions{
		etcd: []string{server.url()}, prefix: "/test", listen: netip.MustParseAddrPort("127.0.0.1:0"), lease: 10 * time.Minute,
	}}
	f.etcd, err = clientv3.New(etcdConfig(tb.Context(), f.network, nil))
	must(tb, err)
	tb.Cleanup(func() { _ = f.etcd.Close() })
	return f
}

type testNode struct {
	*node
	// wait returns what serve did, and stop asks the node to leave first.
	wait, stop func() error
}

// node starts a node with room for so many rows.
func (f *fixture) node(rows int) *testNode {
	return f.nodeOn(host.New(host.Options{}), nodeOptions{budget: byteSize(rows * rowSize), idle: time.Hour})
}

func (f *fixture) nodeOn(backend device.Storage, options nodeOptions) *testNode {
	n, err := startNode(patient(f.tb), f.network, options, backend)
	must(f.tb, err)
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- n.serve(ctx) }()
	awaited := false
	wait := sync.OnceValue(func() error {
		awaited = true
		select {
		case err := <-served:
			return err
		case <-time.After(patience):
			return fmt.Errorf("%s is still serving", n.address())
		}
	})
	stop := func() error { cancel(); return wait() }
	f.tb.Cleanup(func() {
		if !awaited {
			must(f.tb, stop())
		}
	})
	return &testNode{node: n, wait: wait, stop: stop}
}

func (f *fixture) client() *member {
	client, err := join(patient(f.tb), f.network, nil)
	must(f.tb, err)
	f.tb.Cleanup(client.leave)
	return client
}

func (n *testNode) liveRows(tb testing.TB) int {
	usage, err := n.svc.Usage()
	must(tb, err)
	return int(usage.Live / rowSize)
}

// checked is a conversation whose every answer is compared with the reference.
type checked struct {
	conversation
	tb       testing.TB
	expected *reference
}

// beginOn returns a new conversation whose first seat is on the node.
func beginOn(tb testing.TB, client *member, n *testNode, name string) *checked {
	c := &checked{conversation: conversation{cluster: client.cluster}, tb: tb, expected: newReference()}
	attempt := 0
	eventually(tb, "a name hashes to "+n.address(), func() bool {
		attempt++
		c.name = fmt.Sprint(name, attempt)
		return client.cluster.Get(identityOf(c.name, 0), grainKind).GetAddress() == n.address()
	})
	return c
}

// mustSay adds so many tokens, and requires the right answer from the node.
func (c *checked) mustSay(count int, from *testNode) *messages.Answer {
	c.tb.Helper()
	tokens := someTokens(len(c.transcript), count)
	answer, err := c.say(patient(c.tb), tokens)
	must(c.tb, err)
	must(c.tb, verify(answer, c.expected.say(tokens), len(c.transcript)))
	if answer.Node != from.address() {
		c.tb.Fatalf("%s answered, want %s", answer.Node, from.address())
	}
	return answer
}

func someTokens(first, count int) []uint32 {
	tokens := make([]uint32, count)
	for i := range tokens {
		tokens[i] = uint32(first+i+1) * 2654435761
	}
	return tokens
}
