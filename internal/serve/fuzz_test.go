package serve_test

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/serve"
	"github.com/tarn/tarn/internal/testing/servetest"
	"github.com/tarn/tarn/internal/wire"
)

// FuzzRequests sends three requests of any bytes in a session that has two buffers and a kernel. Each must be answered, or the
// session must end with a status that blames the request. Another client's bytes must be neither seen nor changed.
func FuzzRequests(f *testing.F) {
	const theirs = 0xa7
	seen := func(data []byte) bool { return bytes.Contains(data, bytes.Repeat([]byte{theirs}, 16)) }
	entry := servetest.Entry(func(_ device.Grid, args [][]byte) error {
		for i := 1; i < len(args); i++ {
			copy(args[0], args[i])
		}
		return nil
	})
	indirect := launch(1, &wire.Arg{Buffer: 1, Size: 64}, &wire.Arg{Buffer: 2, Offset: 3, Size: 9, ReadOnly: true}, &wire.Arg{Value: []byte{1}}, &wire.Arg{})
	indirect.GetLaunch().Indirect = span(2, 4, 12)
	timed := onLane(1, launch(1, &wire.Arg{Buffer: 1, Size: 99}, &wire.Arg{Buffer: 2, Offset: 256, Size: 99}), read(span(1, 0, 99)))
	timed.GetBatch().Timed = true
	seeds := []*wire.Request{
		create(5000), batch(write(1, 1, []byte("abcde")), fill(span(2, 3, 50), 1), copyOf(span(1, 2, 70), span(1, 9, 70))), timed,
		batch(indirect, read(span(2, 1, 999))), destroy(1), hello("again", true), batch(read(span(3, 0, 5000))),
		compile(&wire.Compile{Entry: entry, Params: []*wire.Param{{Name: "x", Binding: wire.Param_POINTER_OR_VALUE, MinSize: 8}}}),
		compile(&wire.Compile{Entry: entry, Overrides: map[string]float64{"n": 1}, Wgsl: "override n = 2u; @group(0) @binding(0) " +
			"var<uniform> u: vec4f; @compute @workgroup_size(n) fn main() {}"}),
		{Body: &wire.Request_DestroyKernel{DestroyKernel: &wire.DestroyKernel{Kernel: 1}}},
		{Body: &wire.Request_PagesReturned{PagesReturned: &wire.PagesReturned{}}},
	}
	for i := range seeds {
		encoded := func(ahead int) []byte {
			data, _ := proto.Marshal(seeds[(i+ahead)%len(seeds)])
			return data
		}
		f.Add(encoded(0), encoded(1), encoded(2))
	}
	f.Add([]byte{0x3a, 0x7f}, []byte{}, []byte{0xff})

	server := servetest.Start(f, servetest.NewHost(2), serve.Config{Budget: 8 * mib, ClientLimit: 4 * mib})
	connection, err := grpc.NewClient(server.Address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(wire.MaxMessage)))
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { _ = connection.Close() })

	f.Fuzz(func(t *testing.T, first, second, third []byte) {
		other, c := callOn(t, connection), callOn(t, connection)
		other.must(hello("", false))
		kept, left := span(other.create(kib), 0, kib), span(other.create(8*kib), 0, 8*kib)
		other.must(batch(fill(kept, theirs*0x01010101), fill(left, theirs*0x01010101)))
		other.must(destroy(left.GetBuffer()))
		c.must(hello("", true))
		c.create(kib)
		c.create(kib)
		c.must(compile(&wire.Compile{Entry: entry}))
		unanswered := 0
		for _, data := range [][]byte{first, second, third} {
			var decoded wire.Request
			if proto.Unmarshal(data, &decoded) == nil && decoded.GetPagesReturned() == nil {
				unanswered++
			}
			_ = c.Send(raw(data)) // an earlier one may have ended the session
		}
		_ = c.CloseSend()
		mayWriteThem := slices.Contains(slices.Concat(first, second, third), theirs)
		reply, err := c.Recv()
		for ; err == nil; reply, err = c.Recv() {
			if reply.GetPagesWanted() == nil && reply.GetMemoryFreed() == nil {
				unanswered--
			}
			if !mayWriteThem && slices.ContainsFunc(reply.GetFinished().GetReads(), seen) {
				t.Error("a read has another client's bytes")
			}
		}
		if code := status.Code(err); code != codes.InvalidArgument && code != codes.ResourceExhausted && (!errors.Is(err, io.EOF) || unanswered != 0) {
			t.Errorf("the session ended with %v, and %d requests unanswered", err, unanswered)
		}
		if got := other.read(kept); bytes.Count(got, []byte{theirs}) != kib {
			t.Errorf("another client's buffer has % x", got)
		}
	})
}
