package wire

import (
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
)

// Authorization is the key of the metadata that carries a token, after Bearer.
const (
	Authorization = "authorization"
	Bearer        = "Bearer "
)

// The bounds on a token's length.
const minToken, maxToken = 16, 4096

// ReadToken returns the token in a file. Its errors show none of it.
func ReadToken(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		// The path is left out, since it may be the token itself, given by mistake.
		return "", fmt.Errorf("cannot read the token's file: %w", errors.Unwrap(err))
	}
	token := strings.TrimSpace(string(data))
	if len(token) < minToken || len(token) > maxToken || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("the token in %s must be from %d to %d printable ASCII characters, with no space", path, minToken, maxToken)
	}
	return token, nil
}

// ReadAuthorities returns the certificates in a PEM file.
func ReadAuthorities(path string) (*x509.CertPool, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(data) {
		return nil, fmt.Errorf("%s has no certificate in PEM", path)
	}
	return pool, nil
}
