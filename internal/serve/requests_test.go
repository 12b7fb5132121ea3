package serve_test

import (
	"bytes"
	"errors"
	"io"
	"math"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/serve"
	"github.com/tarn/tarn/internal/testing/cudatest"
	"github.com/tarn/tarn/internal/testing/servetest"
	"github.com/tarn/tarn/internal/wire"
)

func nothing(device.Grid, [][]byte) error { return nil }

func TestABadRequestIsRefusedByNameAndTheSessionGoesOn(t *testing.T) {
	c := greeted(t, start(t, serve.Config{Budget: 64 * mib, ClientLimit: 16 * mib}))
	b, large, k := c.create(100), c.create(8*mib), c.kernel(nothing)
	c.must(batch(fill(span(b, 0, 100), 0x07070707)))
	gone := c.create(4)
	c.must(destroy(gone))
	shortGrid := launch(k)
	shortGrid.GetLaunch().Indirect = span(b, 0, 8)
	for _, bad := range []struct {
		request *wire.Request
		code    wire.Error_Code
		text    string
	}{
		{&wire.Request{}, wire.Error_INVALID, "no kind"},
		{hello("", false), wire.Error_INVALID, "only one Hello"},
		{create(-1), wire.Error_INVALID, "-1 bytes"},
		{create(math.MaxInt64), wire.Error_LIMIT, "above the device's"},
		{create(17 * mib), wire.Error_NEVER_FITS, "limit for a client"},
		{create(9 * mib), wire.Error_OUT_OF_MEMORY, `"client#1"`},
		{destroy(gone), wire.Error_INVALID, "no buffer 3"},
		{&wire.Request{Body: &wire.Request_DestroyKernel{DestroyKernel: &wire.DestroyKernel{Kernel: 9}}}, wire.Error_INVALID, "no kernel 9"},
		{compile(&wire.Compile{Wgsl: "fn ("}), wire.Error_UNSUPPORTED, "a served host runs no kernels"},
		{compile(&wire.Compile{Wgsl: "fn (", Entry: servetest.Entry(nothing)}), wire.Error_COMPILE, "does not compile"},
		{compile(&wire.Compile{Wgsl: strings.Repeat(" ", wire.MaxSource)}), wire.Error_LIMIT, "a server takes 8"},
		{compile(&wire.Compile{Params: []*wire.Param{{Binding: 256}}}), wire.Error_INVALID, "binding 256"},
		{compile(&wire.Compile{Params: slices.Repeat([]*wire.Param{{}}, 257)}), wire.Error_LIMIT, "257 parameters"},
		{compile(&wire.Compile{Name: strings.Repeat("n", kib+1), Entry: servetest.Entry(nothing)}), wire.Error_LIMIT, "1024 bytes"},
		{compile(&wire.Compile{Params: []*wire.Param{{Name: strings.Repeat("n", kib+1)}}, Entry: servetest.Entry(nothing)}), wire.Error_LIMIT, "1024 bytes"},
		{batch(launch(k, &wire.Arg{Buffer: large, Offset: 1, Size: mib + 1})), wire.Error_LIMIT, "no multiple of"},
		{onLane(4), wire.Error_INVALID, "lane 4"},
		{batch(read(span(large, 0, 8*mib)), read(span(b, 0, 1))), wire.Error_LIMIT, "reads more than"},
		{batch(read(span(b, 0, math.MaxInt64)), read(span(b, 0, math.MaxInt64))), wire.Error_LIMIT, "reads more than"},
		{batch(&wire.Command{}), wire.Error_INVALID, "no kind"},
		{batch(read(span(gone, 0, 4))), wire.Error_INVALID, "no buffer 3"},
		{batch(read(span(b, 0, 101))), wire.Error_OUT_OF_RANGE, "which has 100"},
		{batch(read(span(b, -4, 8))), wire.Error_OUT_OF_RANGE, "from -4"},
		{batch(read(span(b, 8, -4))), wire.Error_OUT_OF_RANGE, "-4 bytes"},
		{batch(write(b, 98, []byte{1, 2, 3})), wire.Error_OUT_OF_RANGE, "3 bytes from 98"},
		{batch(fill(span(b, math.MaxInt64, 2), 0)), wire.Error_OUT_OF_RANGE, "do not lie"},
		{batch(fill(nil, 0)), wire.Error_INVALID, "no buffer 0"},
		{batch(copyOf(span(b, 0, 8), span(large, 0, 4))), wire.Error_INVALID, "4 bytes to read and 8 to write"},
		{batch(copyOf(span(b, 0, 8), span(b, 96, 8))), wire.Error_OUT_OF_RANGE, "from 96"},
		{batch(launch(9)), wire.Error_INVALID, "no kernel 9"},
		{batch(launch(k, &wire.Arg{}, &wire.Arg{Buffer: b, Size: 104})), wire.Error_OUT_OF_RANGE, "argument 2"},
		{batch(launch(k, slices.Repeat([]*wire.Arg{{}}, 257)...)), wire.Error_LIMIT, "257 arguments"},
		{batch(launch(k, &wire.Arg{Value: make([]byte, mib)})), wire.Error_LIMIT, "a uniform of"},
		{batch(shortGrid), wire.Error_OUT_OF_RANGE, "takes 12 bytes"},
	} {
		c.wantRefusal(bad.request, bad.code, bad.text)
	}
	if got := c.read(span(b, 0, 100)); !bytes.Equal(got, bytes.Repeat([]byte{7}, 100)) {
		t.Errorf("the refused commands left % x", got)
	}
}

func TestAFailedCommandFailsAloneAndTaintsNothing(t *testing.T) {
	c := greeted(t, start(t, serve.Config{}))
	b := c.create(8)
	failing := c.kernel(func(_ device.Grid, args [][]byte) error {
		args[0][0] = 9
		return errors.New("planted \xff" + strings.Repeat("!", 1000))
	})
	got := c.ask(batch(
		write(b, 0, []byte{1, 2, 3, 4}), launch(failing, &wire.Arg{Buffer: b, Size: 4}), read(span(b, 8, 1)),
		copyOf(span(b, 4, 4), span(b, 0, 4)), read(span(b, 0, 8)), read(span(b, 8, 0)),
	)).GetFinished()
	failures, reads := got.GetFailures(), got.GetReads()
	if len(failures) != 2 || failures[0].GetCommand() != 1 || failures[1].GetCommand() != 2 || failures[0].GetError().GetCode() != wire.Error_FAILED {
		t.Fatalf("the failures are %v", failures)
	}
	if text := failures[0].GetError().GetMessage(); !strings.Contains(text, "planted") || len(text) > 500 {
		t.Errorf("the failure says %q", text)
	}
	if !slices.EqualFunc(reads, [][]byte{nil, {9, 2, 3, 4, 9, 2, 3, 4}, nil}, bytes.Equal) {
		t.Errorf("the reads are %v", reads)
	}
}

// raw makes a request that is encoded as these very bytes.
func raw(data []byte) *wire.Request {
	request := new(wire.Request)
	request.ProtoReflect().SetUnknown(data)
	return request
}

func TestAMessageThatCannotBeTakenEndsOnlyItsSession(t *testing.T) {
	server := start(t, serve.Config{})
	other := greeted(t, server)
	kept := other.create(4)
	other.must(batch(write(kept, 0, []byte{1, 2, 3, 4})))
	manyArgs := launch(1, slices.Repeat([]*wire.Arg{{}}, wire.MaxParts)...)
	notUTF8 := protowire.AppendBytes(protowire.AppendTag(nil, 5, protowire.BytesType), []byte{0x0a, 1, 0xff})
	for _, bad := range []struct {
		request *wire.Request
		code    codes.Code
		text    string
	}{
		{raw([]byte{0x3a, 0x7f, 1}), codes.InvalidArgument, "cannot be decoded"},
		{raw(notUTF8), codes.InvalidArgument, "UTF-8"},
		{batch(write(1, 0, make([]byte, wire.MaxMessage))), codes.ResourceExhausted, "larger than max"},
		{batch(slices.Repeat([]*wire.Command{{}}, wire.MaxParts+1)...), codes.ResourceExhausted, "more than 65536 commands"},
		{batch(manyArgs), codes.ResourceExhausted, "more than 65536 commands"},
	} {
		c := greeted(t, server)
		c.create(mib)
		_ = c.Send(bad.request) // the status may come before all of it has gone
		c.wantEnd(bad.code, bad.text)
	}
	for text, first := range map[string]*wire.Request{"must be a Hello": create(4), "257 bytes": hello(strings.Repeat("n", 257), false)} {
		c := call(t, server)
		c.send(first)
		c.wantEnd(codes.InvalidArgument, text)
	}
	if got := other.read(span(kept, 0, 4)); !bytes.Equal(got, []byte{1, 2, 3, 4}) {
		t.Errorf("another client read % x", got)
	}
	eventually(t, "the end of their buffers", func() bool {
		usage, err := server.Service.Usage()
		return err == nil && usage.Live < mib
	})
}

func TestTheLongestBatchIsAnsweredWhole(t *testing.T) {
	c := greeted(t, start(t, serve.Config{}))
	reply := c.ask(batch(slices.Repeat([]*wire.Command{{}}, wire.MaxParts-1)...))
	if got := reply.GetFinished().GetFailures(); len(got) != wire.MaxParts-1 || got[len(got)-1].GetCommand() != wire.MaxParts-2 || proto.Size(reply) > wire.MaxMessage {
		t.Errorf("%d failures came in %d bytes", len(got), proto.Size(reply))
	}
}

func TestFailuresAndReadsFitOneMessageTogether(t *testing.T) {
	c := greeted(t, start(t, serve.Config{}))
	k := c.must(compile(&wire.Compile{Name: strings.Repeat("n", 400), Entry: servetest.Entry(nothing), Params: []*wire.Param{{}}})).GetCompiled().GetKernel()
	got := c.ask(batch(append(slices.Repeat([]*wire.Command{launch(k)}, 30000), read(span(c.create(8*mib), 0, 8*mib)))...)).GetFinished()
	if failures := got.GetFailures(); len(failures) != 30000 || failures[29999].GetError().GetCode() != wire.Error_INVALID || len(got.GetReads()[0]) != 8*mib {
		t.Errorf("%d failures came", len(failures))
	}
}

func TestAllIsAnsweredAfterTheLastRequest(t *testing.T) {
	server := start(t, serve.Config{})
	c := greeted(t, server)
	b := c.create(4)
	k, started, letGo := c.held()
	c.send(batch(launch(k, &wire.Arg{Buffer: b, Size: 4}), read(span(b, 0, 4))))
	c.must(destroy(b))
	_ = c.CloseSend()
	<-started
	letGo()
	if got := c.next().GetFinished().GetReads(); len(got) != 1 || !bytes.Equal(got[0], []byte{1, 1, 1, 1}) {
		t.Errorf("the reads are %v", got)
	}
	if _, err := c.Recv(); !errors.Is(err, io.EOF) {
		t.Errorf("the session ended with %v", err)
	}
}

func TestKernelsAndClientsAreCounted(t *testing.T) {
	server := start(t, serve.Config{})
	c := greeted(t, server)
	source := compile(&wire.Compile{Entry: servetest.Entry(nothing)})
	for range 4096 / 64 {
		for range 64 {
			c.send(source)
		}
		for range 64 {
			if err := c.next().GetError(); err != nil {
				t.Fatal(err)
			}
		}
	}
	c.wantRefusal(source, wire.Error_LIMIT, "4096 kernels")
	c.must(&wire.Request{Body: &wire.Request_DestroyKernel{DestroyKernel: &wire.DestroyKernel{Kernel: 1}}})
	c.must(source)

	for range serve.MaxClients - 1 {
		greeted(t, server)
	}
	call(t, server).wantEnd(codes.ResourceExhausted, "256 clients")
	c.hangUp()
	eventually(t, "room for another client", func() bool {
		next := call(t, server)
		_ = next.Send(hello("", false))
		_, err := next.Recv()
		return err == nil
	})
}

func TestCUDAKernelsNeedTheOperatorsLeave(t *testing.T) {
	c := greeted(t, servetest.Start(t, cudatest.Open(t), serve.Config{}))
	for _, source := range []*wire.Compile{{Ptx: cudatest.PTX}, {Cubin: []byte("\x7fELF")}, {Cuda: "__global__ void f() {}"}} {
		source.Block = &wire.Grid{X: 1}
		c.wantRefusal(compile(source), wire.Error_UNSUPPORTED, "--allow-cuda-kernels")
	}
	b := c.create(4)
	if got := c.must(batch(fill(span(b, 0, 4), 5), read(span(b, 0, 4)))).GetFinished().GetReads(); got[0][0] != 5 {
		t.Errorf("without kernels, the device gave %v", got)
	}
}
