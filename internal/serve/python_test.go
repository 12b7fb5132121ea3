package serve_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/tarn/tarn/internal/serve"
	"github.com/tarn/tarn/internal/testing/gputest"
	"github.com/tarn/tarn/internal/testing/servetest"
)

const pythonClient = "../../examples/python/client.py"

// TARN_PYTHON names a Python that has grpcio and grpcio-tools, and so makes the test a required one.
func TestPythonNeedsNothingButTheProtoFile(t *testing.T) {
	python := os.Getenv("TARN_PYTHON")
	if python == "" {
		t.Skip("TARN_PYTHON is not set")
	}
	server, generated := servetest.Start(t, gputest.Open(t), serve.Config{}), t.TempDir()
	run := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), python, args...)
		cmd.Env, cmd.Stderr = append(os.Environ(), "PYTHONPATH="+generated), t.Output()
		output, err := cmd.Output()
		if err != nil {
			t.Fatalf("%q: %v", args, err)
		}
		return string(output)
	}
	run("-m", "grpc_tools.protoc", "-I../../proto", "--python_out="+generated, "--grpc_python_out="+generated, "tarn/v1/device.proto")
	if got := run(pythonClient, server.Address); got != "(10.0, 20.0, 30.0, 40.0)\n" {
		t.Errorf("the client printed %q", got)
	}
}

func TestTheDocsShowThatClient(t *testing.T) {
	client, errClient := os.ReadFile(pythonClient)
	docs, errDocs := os.ReadFile("../../docs/serve.md")
	if errClient != nil || errDocs != nil || !strings.Contains(string(docs), string(client)) {
		t.Errorf("docs/serve.md does not have %s as it is: %v, %v", pythonClient, errClient, errDocs)
	}
}
