package remote_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/internal/serve"
	"github.com/tarn/tarn/internal/testing/gputest"
	"github.com/tarn/tarn/internal/testing/must"
	"github.com/tarn/tarn/internal/testing/servetest"
)

const mib = 1 << 20

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// open starts a client that never gives pages back unless it is asked. The test may leave it buffers.
func open(tb testing.TB, backend device.Storage) (*tarn.Service, *tarn.Stream) {
	tb.Helper()
	svc := must.Get(tarn.Open(tarn.Config{Backend: backend, CleanupInterval: -1}))
	tb.Cleanup(func() { _ = svc.Close() })
	return svc, must.Get(svc.NewStream("s"))
}

func join(t *testing.T, server *servetest.Server) (*tarn.Service, *tarn.Stream) {
	t.Helper()
	return open(t, servetest.Client{Backend: server.Dial(t)})
}

func TestAGoKernelSaysThatItCannotTravel(t *testing.T) {
	svc, _ := open(t, servetest.Start(t, host.New(host.Options{}), serve.Config{}).Dial(t))
	_, err := svc.Compile(tarn.Source{Name: "local", Host: func(tarn.Grid, [][]byte) error { return nil }})
	if !errors.Is(err, tarn.ErrUnsupported) || !strings.Contains(err.Error(), "Go function cannot travel") {
		t.Errorf("compiling gave %v", err)
	}
	if _, err := svc.Compile(tarn.Source{WGSL: strings.Repeat(" ", 17*mib)}); !errors.Is(err, tarn.ErrLimit) {
		t.Errorf("a source larger than a message gave %v", err)
	}
	check(t, svc.Cleanup(t.Context()))
}

func TestASourceArrivesWhole(t *testing.T) {
	svc, s := open(t, servetest.Start(t, gputest.Open(t), serve.Config{}).Dial(t))
	const wgsl = "override n: u32; @group(0) @binding(0) var<storage, read_write> x: u32;" +
		"@compute @workgroup_size(1) fn unused() {} @compute @workgroup_size(1) fn store() { x = n; }"
	k, x := must.Get(svc.Compile(tarn.Source{WGSL: wgsl, Entry: "store", Overrides: map[string]float64{"n": 42}})), must.Get(s.Alloc(4))
	check(t, s.Launch(k, tarn.Grid{X: 1}, tarn.Out(x)))
	if got := must.Get(tarn.Download[uint32](t.Context(), s, x)); got[0] != 42 {
		t.Errorf("the kernel stored %d", got[0])
	}
	if _, err := svc.Compile(tarn.Source{Name: "broken", WGSL: "@compute @workgroup_size(1) fn main() { nowhere = 1; }"}); !errors.Is(err, tarn.ErrCompile) ||
		!strings.Contains(err.Error(), "nowhere") || strings.Count(err.Error(), `kernel "broken"`) != 1 {
		t.Errorf("a broken kernel gave %v", err)
	}
}

func TestFailuresOnTheServerTaintOnlyWhatDependsOnThem(t *testing.T) {
	faulty := devicetest.NewFaulty(servetest.NewHost(2), devicetest.Options{})
	svc, s := join(t, servetest.Start(t, faulty, serve.Config{}))
	failing := must.Get(svc.Compile(tarn.Source{Name: "failing", Host: func(tarn.Grid, [][]byte) error { return errors.New("planted") }}))
	good, bad, derived := must.Get(tarn.Upload(s, []byte{1, 2, 3})), must.Get(s.Alloc(8)), must.Get(s.Alloc(8))
	check(t, s.Launch(failing, tarn.Grid{X: 1}, tarn.In(good), tarn.Out(bad)))
	check(t, s.Copy(derived, bad))
	if _, err := s.Read(t.Context(), derived); !errors.As(err, new(*tarn.TaintError)) || !strings.Contains(err.Error(), "planted") {
		t.Errorf("reading what came of the failure gave %v", err)
	}

	large := must.Get(s.Alloc(3 * mib))
	check(t, s.Sync(t.Context()))
	faulty.FailIf(devicetest.LateFailure, func(c device.Command) bool { return c.Op == device.Copy && c.Src.Size == mib })
	check(t, s.Write(large, make([]byte, 3*mib)))
	if err := s.Sync(t.Context(), large); !errors.As(err, new(*tarn.TaintError)) {
		t.Errorf("a write whose pieces failed gave %v", err)
	}
	check(t, s.Fill(large, 1))
	if _, err := s.Read(t.Context(), large); err == nil || errors.Is(err, tarn.ErrDeviceLost) {
		t.Errorf("a read whose pieces failed gave %v", err)
	}
	if got, err := s.Read(t.Context(), good); !bytes.Equal(got, []byte{1, 2, 3}) {
		t.Errorf("the input has %v, %v", got, err)
	}
}

func TestStreamsOverlapOnTheServersLanes(t *testing.T) {
	svc, _ := join(t, servetest.Start(t, servetest.NewHost(4), serve.Config{}))
	// No launch ends until all are running.
	var running sync.WaitGroup
	running.Add(4)
	meet := must.Get(svc.Compile(tarn.Source{Host: func(tarn.Grid, [][]byte) error {
		running.Done()
		running.Wait()
		return nil
	}}))
	weights := must.Get(must.Get(svc.NewStream("weights")).Alloc(256))
	var streams []*tarn.Stream
	var outputs []tarn.Buffer
	for range 4 {
		s := must.Get(svc.NewStream(""))
		streams, outputs = append(streams, s), append(outputs, must.Get(s.Alloc(256, tarn.Zeroed())))
		check(t, s.Sync(t.Context()))
	}
	for i, s := range streams {
		check(t, s.Launch(meet, tarn.Grid{X: 1}, tarn.In(weights), tarn.Out(outputs[i])))
		check(t, s.Flush())
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := streams[0].Sync(ctx, outputs...); err != nil {
		panic(err) // closing would wait for the kernels
	}
}

func TestEmptyPagesGoToWhoeverIsShort(t *testing.T) {
	server := servetest.Start(t, servetest.NewHost(2), serve.Config{Budget: 64 * mib})
	first, a := join(t, server)
	_, b := join(t, server)
	check(t, must.Get(a.Alloc(40*mib)).Release())
	if usage := must.Get(first.Usage()); usage.Reserved < 40*mib {
		t.Fatalf("the first client kept no page: %v", usage)
	}
	must.Get(b.Alloc(40 * mib))
	if _, err := a.Alloc(40 * mib); !errors.Is(err, tarn.ErrOutOfMemory) {
		t.Errorf("memory that is in use gave %v", err)
	}
}

// Any two of the buffers fit, but not beside the pages that the others keep.
func TestClientsThatAreAllShortKeepGoing(t *testing.T) {
	server := servetest.Start(t, servetest.NewHost(2), serve.Config{Budget: 64 * mib})
	var clients sync.WaitGroup
	for seed := range uint64(4) {
		_, s := join(t, server)
		clients.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for round := range 12 {
				b, err := s.AllocWait(t.Context(), (4+random.Int64N(26))*mib)
				if err != nil {
					t.Error(err)
					return
				}
				end := must.Get(b.Slice(b.Size()-8, 8))
				err = s.Fill(end, byte(round))
				if got, errRead := s.Read(t.Context(), end); errors.Join(err, errRead, b.Release()) != nil || got[7] != byte(round) {
					t.Errorf("round %d read %v, %v, %v", round, got, err, errRead)
				}
			}
		})
	}
	clients.Wait()
}

func TestAWaiterIsServedByAnotherClientsRelease(t *testing.T) {
	server := servetest.Start(t, servetest.NewHost(2), serve.Config{Budget: 64 * mib, ClientLimit: 48 * mib})
	_, holder := join(t, server)
	svc, s := join(t, server)
	held := must.Get(holder.Alloc(40 * mib))
	if _, err := s.AllocWait(t.Context(), 49*mib); !errors.Is(err, tarn.ErrOutOfMemory) || !strings.Contains(err.Error(), "limit for a client") {
		t.Errorf("waiting for more than the limit gave %v", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	served := make(chan error, 1)
	go func() {
		_, err := s.AllocWait(ctx, 40*mib)
		served <- err
	}()
	for waiters := range svc.WatchWaiters(ctx) {
		if len(waiters) == 1 {
			break
		}
	}
	check(t, held.Release()) // its page stays with its client, which the server has asked once already
	check(t, <-served)
}

func TestAUniformFromABufferFailsAloneOnAFullServer(t *testing.T) {
	server := servetest.Start(t, servetest.NewHost(1), serve.Config{ClientLimit: 8 << 10})
	svc, s := join(t, server)
	k := must.Get(svc.Compile(tarn.Source{Params: []device.Param{{Binding: device.UniformBlock}, {}}, Host: func(_ tarn.Grid, args [][]byte) error {
		copy(args[1], args[0])
		return nil
	}}))
	in, out := must.Get(tarn.Upload(s, []uint32{7})), must.Get(s.Alloc(4))
	check(t, s.Launch(k, tarn.Grid{X: 1}, tarn.In(in), tarn.Out(out)))
	if _, err := s.Read(t.Context(), out); !errors.Is(err, tarn.ErrOutOfMemory) {
		t.Errorf("a uniform from a buffer gave %v", err)
	}
	check(t, s.Launch(k, tarn.Grid{X: 1}, tarn.Uniform(uint32(8)), tarn.Out(out)))
	if got, err := tarn.Download[uint32](t.Context(), s, out); !slices.Equal(got, []uint32{8}) {
		t.Errorf("a uniform by value gave %v, %v", got, err)
	}
}

func TestWhatAStoppingServerFinishedIsStillReported(t *testing.T) {
	server := servetest.Start(t, servetest.NewHost(1), serve.Config{})
	far := server.Dial(t)
	src := device.Range{Buffer: must.Get(far.Create(device.Main, 4)), Size: 4}
	dst := device.Range{Buffer: must.Get(far.Create(device.Download, 4)), Size: 4}
	must.Get(far.Submit(device.Batch{Fence: 1, Commands: []device.Command{{Op: device.Fill, Dst: src, Pattern: 7}, {Op: device.Copy, Dst: dst, Src: src}}}))
	<-far.Progress()
	check(t, errors.Join(server.Stop(), far.Close()))
	if fence, _, err := far.Poll(); fence != 1 || err != nil || must.Get(far.Map(dst.Buffer))[0] != 7 {
		t.Errorf("the first poll gave %d, %v", fence, err)
	}
	if _, _, err := far.Poll(); !errors.Is(err, device.ErrLost) {
		t.Errorf("the next gave %v", err)
	}
}
