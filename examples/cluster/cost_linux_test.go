package main

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"github.com/asynkron/protoactor-go/cluster"
	"github.com/asynkron/protoactor-go/cluster/clusterproviders/etcd"
)

// These benchmarks give the figures of docs/cluster.md. Every party runs in this process, so a cost is the sum of all
// sides. They report CPU time, bytes and memory, which other programs on the machine disturb far less than elapsed time.

// spent returns the process's CPU time in microseconds, and the bytes that it has written to sockets and files.
func spent(b *testing.B) (cpu, written float64) {
	var usage syscall.Rusage
	must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	counts, err := os.ReadFile("/proc/self/io")
	must(b, err)
	var read float64
	_, err = fmt.Sscanf(string(counts), "rchar: %f\nwchar: %f", &read, &written)
	must(b, err)
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e3, written
}

func measure(b *testing.B, operation func()) {
	cpuBefore, writtenBefore := spent(b)
	for b.Loop() {
		operation()
	}
	cpu, written := spent(b)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric((cpu-cpuBefore)/float64(b.N), "cpu-µs/op")
	b.ReportMetric((written-writtenBefore)/float64(b.N), "written-B/op")
}

// heldBytes is the memory that is still in use after a collection. The second one empties the pools.
func heldBytes() float64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc + stats.StackInuse)
}

// BenchmarkTurn repeats a transcript, so the cost is all but the model's: the messages, the grain and one read.
func BenchmarkTurn(b *testing.B) {
	for _, tokens := range []int{8, maxTokens} {
		b.Run(fmt.Sprint("tokens=", tokens), func(b *testing.B) {
			f := newFixture(b)
			n := f.node(2 * maxTokens)
			c := beginOn(b, f.client(), n, "turn")
			c.mustSay(tokens, n)
			measure(b, func() {
				_, err := c.say(b.Context(), nil)
				must(b, err)
			})
		})
	}
}

// BenchmarkConversation activates a grain, takes one turn and ends it, on a node that holds other conversations.
func BenchmarkConversation(b *testing.B) {
	for _, others := range []int{0, 1000} {
		b.Run(fmt.Sprint("others=", others), func(b *testing.B) {
			f := newFixture(b)
			n := f.node(4096)
			client, number := f.client(), 0
			begin := func() *conversation {
				number++
				c := &conversation{cluster: client.cluster, name: fmt.Sprint(number)}
				_, err := c.say(b.Context(), nil)
				must(b, err)
				return c
			}
			begin().end()
			hostBytes := func() float64 {
				usage, err := n.svc.Usage()
				must(b, err)
				return heldBytes() - float64(usage.Reserved)
			}
			before := hostBytes()
			for range others {
				begin()
			}
			held := hostBytes() - before
			measure(b, func() { begin().end() })
			if others > 0 {
				b.ReportMetric(held/float64(others), "held-B/other")
			}
		})
	}
}

// BenchmarkPeer connects a node and a client, in both directions.
func BenchmarkPeer(b *testing.B) {
	f := newFixture(b)
	f.node(256)
	clients := make([]*member, b.N)
	for i := range clients {
		clients[i] = f.client()
	}
	before := heldBytes()
	for _, client := range clients {
		eventually(b, "the node answers", func() bool { return client.cluster.Get("peer", grainKind) != nil })
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric((heldBytes()-before)/float64(b.N), "held-B/op")
}

// BenchmarkPlacement hashes names to nodes with consecutive addresses and ports. Nothing is dialled.
func BenchmarkPlacement(b *testing.B) {
	for _, shape := range []struct{ machines, ports int }{{10, 1}, {100, 1}, {1000, 1}, {1, 8}, {125, 8}} {
		size := shape.machines * shape.ports
		b.Run(fmt.Sprintf("nodes=%dx%d", shape.machines, shape.ports), func(b *testing.B) {
			members, address := make(cluster.Members, size), netip.MustParseAddr("10.0.0.0")
			for i := range members {
				if i%shape.ports == 0 {
					address = address.Next()
				}
				members[i] = &cluster.Member{Id: fmt.Sprint(i), Host: address.String(), Port: int32(7000 + i%shape.ports), Kinds: []string{grainKind}}
			}
			placement := cluster.NewRendezvous()
			placement.UpdateMembers(members)
			number := 0
			place := func() string {
				number++
				return placement.GetByClusterIdentity(cluster.NewClusterIdentity(identityOf(fmt.Sprint("chat-", number), 0), grainKind))
			}
			const mean = 200
			placed := map[string]int{}
			for range mean * size {
				placed[place()]++
			}
			shares := make([]int, size)
			for i, m := range members {
				shares[i] = placed[m.Address()]
			}
			measure(b, func() { place() })
			b.ReportMetric(float64(slices.Max(shares))/mean, "busiest/mean")
			b.ReportMetric(float64(slices.Min(shares))/mean, "idlest/mean")
		})
	}
}

// register lists a member in etcd, with a name of the real length. Its address is etcd's own, and no grain is sought there.
func (f *fixture) register(number int) (key string) {
	address := netip.MustParseAddrPort(f.network.etcd[0][len("http://"):])
	name := fmt.Sprintf("%s@%022d", clusterName, number)
	value, err := json.Marshal(etcd.NewNode(name, address.Addr().String(), int(address.Port()), []string{grainKind, cluster.TopicActorKind}))
	must(f.tb, err)
	key = f.network.prefix + "/" + clusterName + "/" + name
	_, err = f.etcd.Put(f.tb.Context(), key, string(value))
	must(f.tb, err)
	return key
}

func BenchmarkMembership(b *testing.B) {
	for _, size := range []int{10, 100, 1000} {
		crowded := func(b *testing.B) *fixture {
			f := newFixture(b)
			for i := range size - 1 {
				f.register(i)
			}
			// This keeps the collection of the setup's garbage out of the measurement.
			runtime.GC()
			return f
		}
		// A client lists the members and builds its view of them as a node does.
		b.Run(fmt.Sprint("join/nodes=", size), func(b *testing.B) {
			f := crowded(b)
			measure(b, func() {
				client, err := join(b.Context(), f.network, nil)
				must(b, err)
				client.leave()
			})
		})
		// One node sees another come or go, by turns.
		b.Run(fmt.Sprint("change/nodes=", size), func(b *testing.B) {
			f := crowded(b)
			n, seen, key := f.node(256), make(chan struct{}, 1), ""
			events := n.cluster.ActorSystem.EventStream
			defer events.Unsubscribe(events.Subscribe(func(event any) {
				if _, ok := event.(*cluster.ClusterTopology); ok {
					seen <- struct{}{}
				}
			}))
			number := size
			measure(b, func() {
				if number++; key == "" {
					key = f.register(number)
				} else {
					_, err := f.etcd.Delete(b.Context(), key)
					must(b, err)
					key = ""
				}
				<-seen
			})
		})
	}
}

// BenchmarkLeaseRenewal overstates a little, since it opens a stream for each renewal and a node keeps one open.
func BenchmarkLeaseRenewal(b *testing.B) {
	f := newFixture(b)
	lease, err := f.etcd.Grant(b.Context(), 600)
	must(b, err)
	measure(b, func() {
		_, err := f.etcd.KeepAliveOnce(b.Context(), lease.ID)
		must(b, err)
	})
}
