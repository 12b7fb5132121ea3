//go:build linux

package bench

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/cuda"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/device/remote"
	"github.com/tarn/tarn/device/wgpu"
	"github.com/tarn/tarn/internal/serve"
	"github.com/tarn/tarn/internal/testing/cudatest"
	"github.com/tarn/tarn/internal/testing/must"
	"github.com/tarn/tarn/internal/testing/servetest"
	"github.com/tarn/tarn/internal/wire"
)

// A benchmark starts its own binary with this variable set, to have a server in another process.
const serverVariable = "TARN_BENCH_SERVER"

func TestMain(m *testing.M) {
	if kind := os.Getenv(serverVariable); kind != "" {
		runServer(kind, os.Args[1])
		return
	}
	m.Run()
}

// runServer serves a device, or bare gRPC, until its input ends.
func runServer(kind, address string) {
	listener := must.Get(serve.Listen(address))
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	if kind == "grpc" {
		server := grpc.NewServer(grpc.StaticStreamWindowSize(wire.StreamWindow), grpc.StaticConnWindowSize(wire.StreamWindow),
			grpc.ReadBufferSize(wire.SocketBuffer), grpc.WriteBufferSize(wire.SocketBuffer))
		wire.RegisterDeviceServer(server, bareServer{})
		context.AfterFunc(ctx, server.Stop)
		fmt.Println("ready")
		must.Succeed(server.Serve(listener))
		return
	}
	service := must.Get(tarn.Open(tarn.Config{Backend: must.Get(openServed(kind))}))
	fmt.Println("ready")
	must.Succeed(serve.Run(ctx, listener, serve.Config{Service: service, Lease: time.Minute, Drain: time.Minute, AllowCUDA: true}))
	must.Succeed(service.Close())
}

func startServer(b *testing.B, kind string) (address string) {
	address = servetest.Socket(b)
	cmd := exec.Command(os.Args[0], address)
	cmd.Env, cmd.Stderr = append(os.Environ(), serverVariable+"="+kind), os.Stderr
	input, output := must.Get(cmd.StdinPipe()), must.Get(cmd.StdoutPipe())
	check(b, cmd.Start())
	b.Cleanup(func() { check(b, errors.Join(input.Close(), cmd.Wait())) })
	must.Get(bufio.NewReader(output).ReadString('\n'))
	return address
}

func openServed(kind string) (device.Storage, error) {
	switch kind {
	case "wgpu":
		return wgpu.Open(wgpu.Options{})
	case "cuda":
		return cuda.Open(cuda.Options{})
	}
	return servetest.NewHost(1), nil
}

// counter adds its uniform to the first word of its buffer, on any device.
var counter = tarn.Source{
	Name: "add", Entry: "add", PTX: cudatest.PTX, Block: device.Block{X: 1},
	WGSL: `@group(0) @binding(0) var<storage, read_write> dst: u32; @group(0) @binding(1) var<uniform> term: u32;
		@compute @workgroup_size(1) fn add() { dst += term; }`,
	Host: func(_ tarn.Grid, args [][]byte) error {
		tarn.As[uint32](args[0])[0] += tarn.As[uint32](args[1])[0]
		return nil
	},
}

// The server's process registers the function just as this one does, and so knows it by the same number.
var counterOnAServedHost = servetest.Entry(counter.Host) + counter.Entry

// BenchmarkServed does the same work in this process, on a server in another, and with nothing but gRPC between the two.
func BenchmarkServed(b *testing.B) {
	for _, kind := range []string{"host", "wgpu", "cuda"} {
		b.Run("on="+kind, func(b *testing.B) {
			local, err := openServed(kind)
			if err != nil {
				b.Skip(err)
			}
			source := counter
			if kind == "host" {
				check(b, local.Close())
				local, source.Entry = host.New(host.Options{}), counterOnAServedHost
			}
			b.Run("by=local", func(b *testing.B) { servedWork(b, local, counter) })
			b.Run("by=remote", func(b *testing.B) {
				servedWork(b, must.Get(remote.Dial(b.Context(), startServer(b, kind), remote.Options{})), source)
			})
		})
	}
	b.Run("on=none/by=grpc", bareWork)
}

const servedSize = 64 << 20

func servedWork(b *testing.B, backend device.Storage, source tarn.Source) {
	service := open(b, tarn.Config{Backend: backend})
	s, kernel, ctx := newStream(b, service), must.Get(service.Compile(source)), b.Context()
	sum, large, data := must.Get(s.Alloc(4, tarn.Zeroed())), alloc(b, s, servedSize), bytes.Repeat([]byte("tarn"), servedSize/4)
	var launched uint32
	got := make([]uint32, 1)
	launchAndRead := func(b *testing.B, launches int) {
		warmLoop(b, func() {
			for range launches {
				check(b, s.Launch(kernel, tarn.Grid{X: 1}, tarn.InOut(sum), tarn.Uniform(uint32(1))))
			}
			check(b, s.ReadInto(ctx, tarn.AsBytes(got), sum))
			launched += uint32(launches)
			if got[0] != launched {
				b.Fatalf("%d launches counted %d", launched, got[0])
			}
		})
		per(b, launches)
	}
	b.Run("work=pair", func(b *testing.B) { warmLoop(b, func() { check(b, alloc(b, s, smallSize).Release()) }) })
	b.Run("work=launches", func(b *testing.B) { launchAndRead(b, 1<<14) })
	b.Run("work=round-trip", func(b *testing.B) { launchAndRead(b, 1) })
	b.Run("work=upload", func(b *testing.B) {
		b.SetBytes(servedSize)
		warmLoop(b, func() { check(b, errors.Join(s.Write(large, data), s.Sync(ctx))) })
	})
	b.Run("work=download", func(b *testing.B) {
		b.SetBytes(servedSize)
		into := make([]byte, servedSize)
		check(b, s.Write(large, data))
		warmLoop(b, func() { check(b, s.ReadInto(ctx, into, large)) })
		if !bytes.Equal(into, data) {
			b.Fatal("wrong data")
		}
	})
}

// bareChunk is the size of a message, as it is for tarn.
const bareChunk = 1 << 20

// bareServer answers each request that has a number, with so many chunks less one, and then an empty reply.
type bareServer struct{ wire.UnimplementedDeviceServer }

func (bareServer) Session(call wire.Device_SessionServer) error {
	chunk := &wire.Reply{Body: &wire.Reply_Finished{Finished: &wire.Finished{Reads: [][]byte{bytes.Repeat([]byte{7}, bareChunk)}}}}
	for {
		request, err := call.Recv()
		for left := request.GetId(); err == nil && left > 1; left-- {
			err = call.Send(chunk)
		}
		if err == nil && request.GetId() > 0 {
			err = call.Send(&wire.Reply{})
		}
		if err != nil {
			return err
		}
	}
}

func bareWork(b *testing.B) {
	connection := must.Get(grpc.NewClient(startServer(b, "grpc"), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(wire.StreamWindow), grpc.WithStaticConnWindowSize(wire.StreamWindow),
		grpc.WithReadBufferSize(wire.SocketBuffer), grpc.WithWriteBufferSize(wire.SocketBuffer)))
	defer func() { check(b, connection.Close()) }()
	call, data := must.Get(wire.NewDeviceClient(connection).Session(b.Context())), bytes.Repeat([]byte("tarn"), servedSize/4)
	ask := func(chunks int) {
		must.Succeed(call.Send(&wire.Request{Id: uint64(chunks) + 1}))
		for i := range chunks {
			copy(data[i*bareChunk:], must.Get(call.Recv()).GetFinished().GetReads()[0])
		}
		must.Get(call.Recv())
	}
	b.Run("work=round-trip", func(b *testing.B) { warmLoop(b, func() { ask(0) }) })
	b.Run("work=upload", func(b *testing.B) {
		b.SetBytes(servedSize)
		warmLoop(b, func() {
			for at := 0; at < servedSize; at += bareChunk {
				write := &wire.Command{Op: &wire.Command_Write{Write: &wire.Write{Data: data[at:][:bareChunk]}}}
				must.Succeed(call.Send(&wire.Request{Body: &wire.Request_Batch{Batch: &wire.Batch{Commands: []*wire.Command{write}}}}))
			}
			ask(0)
		})
	})
	b.Run("work=download", func(b *testing.B) {
		b.SetBytes(servedSize)
		warmLoop(b, func() { ask(servedSize / bareChunk) })
	})
}
