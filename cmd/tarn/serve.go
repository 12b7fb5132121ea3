package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/serve"
	"github.com/tarn/tarn/internal/wire"
)

type serveRun struct {
	serve.Config
	listen, metrics     string
	device              choice
	gpu                 int
	budget, clientLimit size

	tlsCert, tlsKey, clientCA, tokenFile string
	insecure, verbose                    bool
}

func serveCommand() *cobra.Command {
	s := &serveRun{device: oneOf("auto", "cuda", "wgpu", "host")}
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Share a device between processes, under one budget",
		Long: "Share a device between processes, under one budget. Clients connect with package remote, or by gRPC.\n" +
			"The log goes to standard error. On SIGTERM or an interrupt, the server finishes what it has accepted.",
		Example:     "  tarn serve --budget 64GiB --client-limit 16GiB",
		Args:        cobra.NoArgs,
		Annotations: map[string]string{stopsItself: "by --drain"},
		RunE:        func(cmd *cobra.Command, _ []string) error { return s.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&s.listen, "listen", "", "`address` to listen on, unix:///path or host:port (default tarn.sock in $XDG_RUNTIME_DIR)")
	flags.Var(&s.device, "device", "auto is the first that works, and tries cuda only with --allow-cuda-kernels")
	flags.IntVar(&s.gpu, "gpu", 0, "`index` of the GPU as 'tarn doctor' lists it, with --device cuda or wgpu")
	flags.Var(&s.budget, "budget", "the most device memory for all clients together")
	flags.Var(&s.clientLimit, "client-limit", "the most device memory for one client")
	flags.DurationVar(&s.Lease, "lease", 30*time.Second, "how long a frozen client keeps its memory")
	flags.DurationVar(&s.Drain, "drain", 20*time.Second, "how long to wait for accepted work when told to stop")
	flags.BoolVar(&s.AllowCUDA, "allow-cuda-kernels", false, "run CUDA kernels, which can read and write every client's memory")
	flags.StringVar(&s.tlsCert, "tls-cert", "", "`file` with the server's certificate")
	flags.StringVar(&s.tlsKey, "tls-key", "", "`file` with its key")
	flags.StringVar(&s.clientCA, "tls-client-ca", "", "`file` with the certificates that must have signed each client's")
	flags.StringVar(&s.tokenFile, "token-file", "", "`file` with a token that each client must give")
	flags.BoolVar(&s.insecure, "insecure", false, "allow TCP without TLS, or without knowing who the clients are")
	flags.StringVar(&s.metrics, "metrics", "", "serve metrics and the memory profile by HTTP on a `port` of loopback, or on host:port")
	flags.BoolVar(&s.verbose, "verbose", false, "log refused buffers too")
	return cmd
}

func (s *serveRun) run(cmd *cobra.Command) (err error) {
	if err := s.configure(); err != nil {
		return err
	}
	s.Log = zerolog.New(zerolog.SyncWriter(cmd.ErrOrStderr())).Level(zerolog.InfoLevel).With().Timestamp().Logger()
	config := tarn.Config{Budget: s.Budget, Logger: new(s.Log.Level(zerolog.WarnLevel))}
	if s.verbose {
		s.Log = s.Log.Level(zerolog.DebugLevel)
	}
	listener, err := serve.Listen(s.listen)
	if err != nil {
		return fmt.Errorf("cannot listen: %w", err)
	}
	defer listener.Close() //nolint:errcheck // Run has closed it, unless there is an error already
	var monitor *serve.Monitor
	if s.metrics != "" {
		monitor, err = serve.NewMonitor(s.metrics)
		if err != nil {
			return fmt.Errorf("cannot serve the metrics: %w", err)
		}
		defer func() { err = errors.Join(err, monitor.Close()) }()
		config.MeterProvider = monitor.Provider
	}
	config.Backend, err = s.openDevice()
	if err != nil {
		return err
	}
	s.Service, err = tarn.Open(config)
	if err != nil {
		return err
	}
	started := s.Log.Info().Str("device", s.Service.Device().Name).Str("address", serve.Address(listener)).
		Int64("budget", s.Budget).Int64("client_limit", s.ClientLimit)
	if monitor != nil {
		started.Str("metrics", monitor.Serve(s.Service, s.Log))
	}
	started.Msg("serving")
	done := make(chan error, 1)
	go func() {
		err := serve.Run(cmd.Context(), listener, s.Config)
		if err == nil { // Otherwise closing would wait for the very work that has not finished.
			err = s.Service.Close()
		}
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-cmd.Context().Done():
	}
	s.Log.Info().Msg("stopping")
	// Nothing can interrupt a compile, or a kernel that a client has left behind.
	select {
	case err := <-done:
		return err
	case <-time.After(s.Drain + grace):
		return serve.ErrDrain
	}
}

func (s *serveRun) configure() (err error) {
	s.Budget, s.ClientLimit = int64(s.budget), int64(s.clientLimit)
	if s.listen == "" {
		s.listen, err = wire.DefaultAddress()
		if err != nil {
			return badInput("%w; give --listen", err)
		}
	}
	_, isSocket := wire.SocketPath(s.listen)
	switch {
	case !isAddress(s.listen):
		return badInput("--listen is %q, and must be unix:///path or host:port", s.listen)
	case s.gpu < 0:
		return badInput("--gpu is %d, and GPUs are numbered from 0", s.gpu)
	case s.gpu > 0 && s.device.value != "cuda" && s.device.value != "wgpu":
		return badInput("--gpu needs --device cuda or --device wgpu, which each number their GPUs")
	case s.Lease < serve.MinLease:
		return badInput("--lease is %v, and must be at least %v", s.Lease, serve.MinLease)
	case s.Budget > 0 && s.ClientLimit > s.Budget:
		return badInput("--client-limit is %s, which is more than --budget, %s", core.Bytes(s.ClientLimit), core.Bytes(s.Budget))
	case s.Drain <= 0:
		return badInput("--drain is %v, and must be positive", s.Drain)
	case (s.tlsCert == "") != (s.tlsKey == "") || s.clientCA != "" && s.tlsCert == "":
		return badInput("TLS needs both --tls-cert and --tls-key")
	case !isSocket && !s.insecure && (s.tlsCert == "" || s.clientCA+s.tokenFile == ""):
		return badInput("TCP needs --tls-cert and --tls-key, with --tls-client-ca or --token-file, unless --insecure is given")
	}
	if err := s.readSecrets(); err != nil {
		return inputError{err}
	}
	return nil
}

func (s *serveRun) readSecrets() (err error) {
	if s.tokenFile != "" {
		s.Token, err = wire.ReadToken(s.tokenFile)
	}
	if err != nil || s.tlsCert == "" {
		return err
	}
	pair, err := tls.LoadX509KeyPair(s.tlsCert, s.tlsKey)
	if err != nil {
		return fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	s.TLS = &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{pair}}
	if s.clientCA != "" {
		s.TLS.ClientAuth = tls.RequireAndVerifyClientCert
		s.TLS.ClientCAs, err = wire.ReadAuthorities(s.clientCA)
	}
	return err
}

func (s *serveRun) openDevice() (device.Storage, error) {
	if s.device.value == "auto" && s.AllowCUDA {
		if gpu, err := openDevice("cuda", deviceOptions{}); err == nil {
			return gpu, nil
		}
	}
	return openDevice(s.device.value, deviceOptions{gpu: s.gpu})
}
