package main

import (
	"bytes"
	"strings"
	"testing"

	"github.com/tarn/tarn/device/host"
	serving "github.com/tarn/tarn/internal/serve"
	"github.com/tarn/tarn/internal/testing/gputest"
	"github.com/tarn/tarn/internal/testing/servetest"
)

func TestTheDemoRunsOnAServedDevice(t *testing.T) {
	server := servetest.Start(t, gputest.Open(t), serving.Config{Budget: 256 << 20})
	if r := succeedWithJSON(t, "--device", server.Address); r.Verified != testRequests || !strings.HasPrefix(r.Device, "remote: wgpu") {
		t.Errorf("the report is %+v", r)
	}
}

func TestAServedHostCannotRunTheDemo(t *testing.T) {
	var stdout, stderr bytes.Buffer
	server := servetest.Start(t, host.New(host.Options{}), serving.Config{})
	if status := run([]string{"--device", server.Address}, &stdout, &stderr); status != 1 || !strings.Contains(stderr.String(), "cannot travel") {
		t.Errorf("status %d: %s", status, &stderr)
	}
}
