package serve

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/rs/zerolog"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/tarn/tarn"
)

// Monitor serves a service's metrics, report and memory profile by HTTP.
type Monitor struct {
	// Provider is for the service's configuration.
	Provider *sdk.MeterProvider

	registry *prometheus.Registry
	listener net.Listener
	server   http.Server
	serving  sync.WaitGroup
}

// NewMonitor listens on "host:port", or on loopback if it is given only a port.
func NewMonitor(address string) (*Monitor, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host, port = "", address
	}
	m := &Monitor{registry: prometheus.NewRegistry(), server: http.Server{ReadHeaderTimeout: greetingTime}}
	reader, err := exporter.New(exporter.WithRegisterer(m.registry))
	if err != nil {
		return nil, err
	}
	m.listener, err = net.Listen("tcp", net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port))
	if err != nil {
		return nil, err
	}
	// Every client has a name of its own, and a counter never forgets one.
	m.Provider = sdk.NewMeterProvider(sdk.WithReader(reader), sdk.WithCardinalityLimit(16*MaxClients))
	return m, nil
}

// Serve starts to answer, and returns the URL of the metrics.
func (m *Monitor) Serve(service *tarn.Service, log zerolog.Logger) string {
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{}))
	routes.Handle("/", service.Handler())
	m.server.Handler = routes
	m.serving.Go(func() {
		if err := m.server.Serve(m.listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error().Err(err).Msg("the metrics are no longer served")
		}
	})
	return "http://" + m.listener.Addr().String() + "/metrics"
}

// Close ends the requests that are under way.
func (m *Monitor) Close() error {
	err := m.server.Close()
	m.serving.Wait()
	_ = m.listener.Close() // the server has closed it, if that was started
	return errors.Join(err, m.Provider.Shutdown(context.Background()))
}
