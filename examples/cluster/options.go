package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"
)

var errUsage = errors.New("invalid flags")

// networkOptions say how any process, node or client, reaches the others.
type networkOptions struct {
	etcd              []string
	prefix            string
	listen            netip.AddrPort
	lease             time.Duration
	ca, cert, key     string
	insecure, verbose bool
}

func (o *networkOptions) addFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&o.etcd, "etcd", nil, "the `URLs` of an etcd, separated by commas")
	flags.StringVar(&o.prefix, "prefix", "/tarn-cluster", "the cluster's place among etcd's keys")
	flags.TextVar(&o.listen, "listen", netip.MustParseAddrPort("127.0.0.1:0"), "the `IPv4:port` at which the others reach this process; port 0 is any")
	flags.DurationVar(&o.lease, "lease", 5*time.Second, "how long a silent node stays a member")
	flags.StringVar(&o.ca, "ca", "", "the `file` of the authority that signs every process's certificate, and etcd's")
	flags.StringVar(&o.cert, "cert", "", "the `file` of this process's certificate")
	flags.StringVar(&o.key, "key", "", "the `file` of this process's key")
	flags.BoolVar(&o.insecure, "insecure", false, "listen beyond loopback without TLS")
	flags.BoolVar(&o.verbose, "verbose", false, "show the logs of Proto.Actor and of etcd's client")
}

func (o *networkOptions) check() error {
	switch address := o.listen.Addr(); {
	case !address.Is4() || address.IsUnspecified():
		return fmt.Errorf("%w: --listen is what the others dial, so it must be one IPv4 address, not %s", errUsage, address)
	case (o.ca == "") != (o.cert == "") || (o.ca == "") != (o.key == ""):
		return fmt.Errorf("%w: --ca, --cert and --key go together", errUsage)
	case !address.IsLoopback() && o.ca == "" && !o.insecure:
		return fmt.Errorf("%w: whoever reaches %s controls this process, so give --ca, --cert and --key, or --insecure", errUsage, address)
	case o.lease < 2*time.Second || o.lease%time.Second != 0:
		return fmt.Errorf("%w: --lease must be whole seconds, and at least 2s", errUsage)
	}
	return nil
}

// loadTLS returns the settings of mutual TLS for both ends of a connection, or nil if there is no authority.
func (o *networkOptions) loadTLS() (*tls.Config, error) {
	if o.ca == "" {
		return nil, nil
	}
	own, err := tls.LoadX509KeyPair(o.cert, o.key)
	if err != nil {
		return nil, fmt.Errorf("%w: --cert and --key: %w", errUsage, err)
	}
	pem, err := os.ReadFile(o.ca)
	if err != nil {
		return nil, fmt.Errorf("%w: --ca: %w", errUsage, err)
	}
	authority := x509.NewCertPool()
	if !authority.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%w: --ca: %s holds no certificate in PEM", errUsage, o.ca)
	}
	return &tls.Config{
		Certificates: []tls.Certificate{own}, RootCAs: authority, ClientCAs: authority, ClientAuth: tls.RequireAndVerifyClientCert,
	}, nil
}

type nodeOptions struct {
	device string
	budget byteSize
	idle   time.Duration
}

// addFlags takes the present values as the defaults.
func (o *nodeOptions) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.device, "device", "host", "where a node keeps its caches: host, wgpu or cuda")
	flags.Var(&o.budget, "budget", "a node's device memory")
	flags.DurationVar(&o.idle, "idle", o.idle, "how long a node keeps the cache of a silent conversation")
}

func (o *nodeOptions) check() error {
	switch {
	case devices[o.device] == nil:
		return fmt.Errorf("%w: --device is %q, and must be host, wgpu or cuda", errUsage, o.device)
	case o.idle < time.Millisecond:
		return fmt.Errorf("%w: --idle must be at least 1ms", errUsage)
	}
	return nil
}

type loadOptions struct {
	conversations, turns, tokens int
	seed                         uint64
	timeout                      time.Duration
}

const maxConversations = 65536

func (o *loadOptions) addFlags(flags *pflag.FlagSet) {
	flags.IntVar(&o.conversations, "conversations", 24, "how many conversations run at once")
	flags.IntVar(&o.turns, "turns", 16, "the turns of each conversation")
	flags.IntVar(&o.tokens, "tokens", 8, "the tokens of each turn, which take 4 KiB each")
	flags.Uint64Var(&o.seed, "seed", 1, "chooses the tokens")
	flags.DurationVar(&o.timeout, "timeout", time.Minute, "how long a turn may wait for a node with room")
}

func (o *loadOptions) check() error {
	switch {
	case o.conversations < 1 || o.conversations > maxConversations:
		return fmt.Errorf("%w: --conversations must be 1 to %d", errUsage, maxConversations)
	case o.turns < 1 || o.tokens < 1 || o.turns > maxTokens/o.tokens:
		return fmt.Errorf("%w: --turns and --tokens must be positive, and their product at most %d", errUsage, maxTokens)
	case o.timeout <= 0:
		return fmt.Errorf("%w: --timeout must be positive", errUsage)
	}
	return nil
}

// byteSize is a flag such as 4MiB.
type byteSize int64

func (s *byteSize) Set(text string) error {
	size, err := humanize.ParseBytes(text)
	if err != nil || size == 0 || size > math.MaxInt64 {
		return errors.New("want a positive size, such as 8GiB")
	}
	*s = byteSize(size)
	return nil
}

func (s *byteSize) String() string { return humanize.IBytes(uint64(*s)) }
func (s *byteSize) Type() string   { return "size" }
