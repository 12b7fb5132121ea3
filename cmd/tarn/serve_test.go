//go:build unix

package main

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device/remote"
	"github.com/tarn/tarn/internal/testing/gputest"
	"github.com/tarn/tarn/internal/testing/servetest"
)

// process is the command, running on its own.
type process struct {
	*exec.Cmd
	logPath string
	// Address and Metrics are from a server's first line.
	Address, Metrics string
}

func startProcess(t *testing.T, args ...string) *process {
	t.Helper()
	p := &process{Cmd: exec.Command("tarn", args...), logPath: filepath.Join(t.TempDir(), "log")}
	log, err := os.Create(p.logPath)
	check(t, err)
	p.Stderr, p.Env = log, append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	check(t, errors.Join(p.Start(), log.Close()))
	t.Cleanup(func() {
		_ = p.Process.Kill()
		_ = p.Wait()
	})
	return p
}

func (p *process) log() string {
	log, _ := os.ReadFile(p.logPath)
	return string(log)
}

func startServer(t *testing.T, args ...string) *process {
	t.Helper()
	p := startProcess(t, append([]string{"serve", "--device", "host"}, args...)...)
	eventually(t, "the server's first line", func() bool { return strings.Contains(p.log(), "\n") })
	if first, _, _ := strings.Cut(p.log(), "\n"); json.Unmarshal([]byte(first), p) != nil || p.Address == "" {
		t.Fatal(p.log())
	}
	return p
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually only turns a hang into a failure.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%s never came", what)
		}
	}
}

func (p *process) get(t *testing.T, page string) []byte {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, strings.TrimSuffix(p.Metrics, "metrics")+page, nil)
	check(t, err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	check(t, err)
	body, err := io.ReadAll(response.Body)
	check(t, errors.Join(err, response.Body.Close()))
	return body
}

func (p *process) reserved(t *testing.T) int64 {
	t.Helper()
	var report tarn.Report
	check(t, json.Unmarshal(p.get(t, "report.json"), &report))
	return report.Usage.Reserved
}

func connect(t *testing.T, address string, options remote.Options) *tarn.Stream {
	t.Helper()
	far, err := remote.Dial(t.Context(), address, options)
	check(t, err)
	svc, err := tarn.Open(tarn.Config{Backend: far})
	check(t, err)
	t.Cleanup(func() { _ = svc.Close() })
	s, err := svc.NewStream("")
	check(t, err)
	return s
}

func TestServeNeedsNoConfiguration(t *testing.T) {
	folder := filepath.Dir(strings.TrimPrefix(servetest.Socket(t), "unix://"))
	t.Setenv("XDG_RUNTIME_DIR", folder)
	server := startServer(t, "--metrics", "0", "--budget", "64MiB", "--client-limit", "32MiB")
	s := connect(t, "", remote.Options{Name: "line\nbreak"})
	b, err := tarn.Upload(s, []byte{1, 2, 3})
	check(t, errors.Join(err, s.Sync(t.Context())))

	if metrics := string(server.get(t, "metrics")); !strings.HasPrefix(server.Metrics, "http://127.0.0.1:") ||
		!strings.Contains(metrics, `tarn_account="line\nbreak#1"`) || !strings.Contains(metrics, "tarn_memory_limit_bytes") {
		t.Errorf("%s has:\n%s", server.Metrics, metrics)
	}
	if held, err := profile.ParseData(server.get(t, "profile")); err != nil || len(held.Sample) == 0 {
		t.Errorf("the profile is %v, %v", held, err)
	}

	check(t, errors.Join(server.Process.Signal(syscall.SIGTERM), server.Wait()))
	if _, err := s.Read(t.Context(), b); !errors.Is(err, tarn.ErrDeviceLost) || !strings.Contains(err.Error(), "stopping") {
		t.Errorf("a read after the server stopped gave %v", err)
	}
	if left, err := os.ReadDir(folder); len(left) > 0 || err != nil {
		t.Errorf("the server left %v, %v", left, err)
	}
	for line := range strings.Lines(server.log()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("the log has %q", line)
		}
	}
}

func TestAKilledOrFrozenClientLosesItsMemory(t *testing.T) {
	trace := filepath.Join(t.TempDir(), "t.csv")
	check(t, os.WriteFile(trace, []byte("op,id,bytes,stream,label\nalloc,1,8000000,0,\nalloc,2,100,0,\n"), 0o600))
	server := startServer(t, "--listen", servetest.Socket(t), "--metrics", "0", "--lease", "2s")
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		client := startProcess(t, "replay", trace, "--device", server.Address, "--verify", "--passes", "100000")
		eventually(t, "the client's memory", func() bool { return server.reserved(t) >= 8000000 })
		check(t, client.Process.Signal(signal))
		sent := time.Now()
		eventually(t, "its return", func() bool { return server.reserved(t) == 0 })
		t.Logf("%v: the memory was back after %v", signal, time.Since(sent))
		if signal == syscall.SIGSTOP {
			check(t, client.Process.Signal(syscall.SIGCONT))
			if err := client.Wait(); client.ProcessState.ExitCode() != exitFailed || !strings.Contains(client.log(), "device lost") {
				t.Errorf("once thawed, the client gave %v: %s", err, client.log())
			}
		}
	}
}

func TestTheClientsOfAKilledServerLoseTheirDevice(t *testing.T) {
	address := servetest.Socket(t)
	server := startServer(t, "--listen", address)
	s := connect(t, address, remote.Options{})
	b, err := s.Alloc(16 << 20)
	check(t, errors.Join(err, server.Process.Signal(syscall.SIGSTOP)))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	waiting := make(chan error, 3)
	go func() { waiting <- errors.Join(s.Write(b, make([]byte, 16<<20)), s.Sync(ctx)) }()
	go func() { waiting <- <-s.ReadAsync(ctx, make([]byte, 8), b) }()
	go func() {
		_, err := s.Alloc(1 << 30)
		waiting <- err
	}()
	check(t, server.Process.Kill())
	for range cap(waiting) {
		if err := <-waiting; !errors.Is(err, tarn.ErrDeviceLost) {
			t.Errorf("a call gave %v", err)
		}
	}
	_ = server.Wait()
	connect(t, startServer(t, "--listen", address).Address, remote.Options{})
}

func TestStressOverASocket(t *testing.T) {
	gputest.Need(t)
	server := startServer(t, "--listen", servetest.Socket(t), "--device", "wgpu")
	if output := mustRun(t, "stress", "--device", server.Address, "--faults", "--streams", "2", "--duration", "50ms"); !bytes.Contains(output, []byte("remote: wgpu")) {
		t.Errorf("the output is:\n%s", output)
	}
}

// selfSigned writes a certificate for loopback that is its own authority, and its key.
func selfSigned(t *testing.T) (certPath, keyPath string) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(rand.Reader)
	check(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	cert, errCert := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, errKey := x509.MarshalPKCS8PrivateKey(private)
	certPath, keyPath = filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	check(t, errors.Join(errCert, errKey,
		os.WriteFile(certPath, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600),
		os.WriteFile(keyPath, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600)))
	return certPath, keyPath
}

func TestTCPAdmitsOnlyThoseWhoProveThemselves(t *testing.T) {
	const secret = "correct-horse-battery-staple"
	token, wrongToken := filepath.Join(t.TempDir(), "token"), filepath.Join(t.TempDir(), "wrong")
	check(t, errors.Join(os.WriteFile(token, []byte(secret+"\r\n"), 0o600), os.WriteFile(wrongToken, []byte(secret+"r"), 0o600)))
	serverCert, serverKey := selfSigned(t)
	clientCert, clientKey := selfSigned(t)
	listen := []string{"--listen", "127.0.0.1:0", "--verbose"}
	secure := append([]string{"--tls-cert", serverCert, "--tls-key", serverKey}, listen...)
	byToken := startServer(t, append([]string{"--token-file", token}, secure...)...)
	byCert := startServer(t, append([]string{"--tls-client-ca", clientCert}, secure...)...)
	open := startServer(t, append([]string{"--insecure"}, listen...)...)
	type env = map[string]string
	for name, c := range map[string]struct {
		server *process
		env    env
		want   error
	}{
		"token":           {byToken, env{"TARN_TLS_CA": serverCert, "TARN_TOKEN_FILE": token}, nil},
		"wrong token":     {byToken, env{"TARN_TLS_CA": serverCert, "TARN_TOKEN_FILE": wrongToken}, remote.ErrDenied},
		"no token":        {byToken, env{"TARN_TLS_CA": serverCert}, remote.ErrDenied},
		"no TLS":          {byToken, env{"TARN_INSECURE": "1", "TARN_TOKEN_FILE": token}, remote.ErrUnavailable},
		"impostor":        {byToken, env{"TARN_TLS_CA": clientCert, "TARN_TOKEN_FILE": token}, remote.ErrUnavailable},
		"certificate":     {byCert, env{"TARN_TLS_CA": serverCert, "TARN_TLS_CERT": clientCert, "TARN_TLS_KEY": clientKey}, nil},
		"another's":       {byCert, env{"TARN_TLS_CA": serverCert, "TARN_TLS_CERT": serverCert, "TARN_TLS_KEY": serverKey}, remote.ErrUnavailable},
		"no certificate":  {byCert, env{"TARN_TLS_CA": serverCert}, remote.ErrUnavailable},
		"insecure":        {open, env{"TARN_INSECURE": "1"}, nil},
		"unasked for TCP": {open, nil, remote.ErrDenied},
	} {
		t.Run(name, func(t *testing.T) {
			for variable, value := range c.env {
				t.Setenv(variable, value)
			}
			far, err := dial(c.server.Address)
			if err == nil {
				check(t, far.Close())
			}
			if !errors.Is(err, c.want) || err != nil && strings.Contains(err.Error(), secret) {
				t.Errorf("got %v; want %v", err, c.want)
			}
		})
	}
	if log := byToken.log(); strings.Contains(log, secret) || strings.Count(log, "client connected") != 1 ||
		!strings.Contains(log, "the token is wrong") {
		t.Errorf("the log is:\n%s", log)
	}
	eventually(t, "the reason for a refused certificate", func() bool { return strings.Contains(byCert.log(), "unknown authority") })
}
