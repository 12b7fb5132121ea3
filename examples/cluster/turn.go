package main

import (
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/tarn/tarn/examples/cluster/messages"
)

const (
	grainKind = "conversation"

	maxNameSize = 256
	maxTokens   = 8192
	// maxPasses ends a Turn's search for room, so that it cannot circle in a full cluster.
	maxPasses = 8
)

var errInvalidTurn = errors.New("invalid turn")

func checkTurn(turn *messages.Turn) error {
	switch name := turn.Conversation; {
	case name == "" || len(name) > maxNameSize || !utf8.ValidString(name):
		return fmt.Errorf("%w: a conversation's name must be 1 to %d bytes of UTF-8", errInvalidTurn, maxNameSize)
	case len(turn.Tokens) > maxTokens:
		return fmt.Errorf("%w: the transcript has %d tokens, and the limit is %d", errInvalidTurn, len(turn.Tokens), maxTokens)
	}
	return nil
}

// identityOf names a grain. The cluster hashes that name to a node.
func identityOf(conversation string, seat uint32) string {
	return fmt.Sprintf("%s#%d", conversation, seat)
}
