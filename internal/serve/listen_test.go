package serve_test

import (
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"

	"github.com/tarn/tarn/internal/serve"
	"github.com/tarn/tarn/internal/testing/servetest"
	"github.com/tarn/tarn/internal/wire"
)

func TestTheSocketIsItsOwnersAlone(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no modes")
	}
	address := servetest.Socket(t) + "/new/s"
	listener, err := serve.Listen(address)
	if err != nil {
		t.Fatal(err)
	}
	path, _ := wire.SocketPath(address)
	for _, made := range []string{path, filepath.Dir(path)} {
		if info, err := os.Stat(made); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s: %v, %v", made, info.Mode(), err)
		}
	}
	if err := os.WriteFile(path+"2", []byte("kept"), 0o600); err != nil {
		t.Fatal(err)
	}
	for refused, text := range map[string]string{
		address: "another server", address + "2": "not a socket", "unix:@tarn": "every user", "unix:": "names no file",
		address + strings.Repeat("s", 100): "the path of a socket can have",
	} {
		if _, err := serve.Listen(refused); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("%s: %v; want %q", refused, err, text)
		}
	}

	// This leaves the socket behind, as a killed server does.
	listener.(*net.UnixListener).SetUnlinkOnClose(false)
	_ = listener.Close()
	listener, err = serve.Listen(address)
	if err != nil {
		t.Fatalf("listening where a server was killed: %v", err)
	}
	_ = listener.Close()
}

func TestHealthAndReflection(t *testing.T) {
	connection := connect(t, start(t, serve.Config{}))
	for _, service := range []string{"", "tarn.v1.Device"} {
		got, err := healthpb.NewHealthClient(connection).Check(t.Context(), &healthpb.HealthCheckRequest{Service: service})
		if got.GetStatus() != healthpb.HealthCheckResponse_SERVING {
			t.Errorf("the health of %q is %v, %v", service, got, err)
		}
	}
	questions, err := reflectionpb.NewServerReflectionClient(connection).ServerReflectionInfo(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	_ = questions.Send(&reflectionpb.ServerReflectionRequest{
		MessageRequest: &reflectionpb.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: "tarn.v1.Device.Session"},
	})
	if got, err := questions.Recv(); len(got.GetFileDescriptorResponse().GetFileDescriptorProto()) != 1 {
		t.Errorf("reflection gave %v, %v", got, err)
	}
}
