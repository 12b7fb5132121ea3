package remote

import (
	"crypto/tls"
	"fmt"
	"os"

	"github.com/tarn/tarn/internal/wire"
)

const (
	envCA       = "TARN_TLS_CA"
	envCert     = "TARN_TLS_CERT"
	envKey      = "TARN_TLS_KEY"
	envToken    = "TARN_TOKEN_FILE"
	envInsecure = "TARN_INSECURE"
)

// OptionsFromEnv returns the options that tarn's own commands use, from the files that these variables name:
//
//   - TARN_TLS_CA has the certificates that the server's must be signed by. It turns TLS on.
//   - TARN_TLS_CERT and TARN_TLS_KEY have the client's certificate and key. They too turn TLS on.
//   - TARN_TOKEN_FILE has the token.
//
// TARN_INSECURE=1 sets Insecure.
func OptionsFromEnv() (options Options, err error) {
	options.Insecure = os.Getenv(envInsecure) == "1"
	if path := os.Getenv(envToken); path != "" {
		options.Token, err = wire.ReadToken(path)
		if err != nil {
			return Options{}, fmt.Errorf("remote: %s: %w", envToken, err)
		}
	}
	ca, cert, key := os.Getenv(envCA), os.Getenv(envCert), os.Getenv(envKey)
	if ca+cert+key == "" {
		return options, nil
	}
	options.TLS = &tls.Config{MinVersion: tls.VersionTLS13}
	if ca != "" {
		options.TLS.RootCAs, err = wire.ReadAuthorities(ca)
		if err != nil {
			return Options{}, fmt.Errorf("remote: %s: %w", envCA, err)
		}
	}
	if (cert == "") != (key == "") {
		return Options{}, fmt.Errorf("remote: a client certificate needs both %s and %s", envCert, envKey)
	}
	if cert != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return Options{}, fmt.Errorf("remote: %s and %s: %w", envCert, envKey, err)
		}
		// Go would keep back a certificate of another authority, and the server could then not say what is wrong with it.
		options.TLS.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return options, nil
}
