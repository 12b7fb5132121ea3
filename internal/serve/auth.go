package serve

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"net"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/tarn/tarn/internal/wire"
)

// checkToken runs before a call takes any memory. It compares digests, so that its time tells nothing of the token.
func (s *server) checkToken(ctx context.Context, call *tap.Info) (context.Context, error) {
	why := "the server needs a token"
	if given := call.Header.Get(wire.Authorization); len(given) > 0 {
		got, want := sha256.Sum256([]byte(given[0])), sha256.Sum256([]byte(wire.Bearer+s.Token))
		if subtle.ConstantTimeCompare(got[:], want[:]) == 1 {
			return ctx, nil
		}
		why = "the token is wrong"
	}
	event := s.refusals.Warn().Str("error", why)
	if from, ok := peer.FromContext(ctx); ok {
		event.Stringer("from", from.Addr)
	}
	event.Msg("a call was refused")
	return nil, status.Error(codes.Unauthenticated, why)
}

// loggedHandshakes logs why a handshake failed, since TLS often tells the client only that the connection broke.
type loggedHandshakes struct {
	credentials.TransportCredentials
	server *server
}

func (l loggedHandshakes) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	secured, info, err := l.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		l.server.refusals.Warn().Err(err).Stringer("from", raw.RemoteAddr()).Msg("a TLS handshake failed")
	}
	return secured, info, err
}
