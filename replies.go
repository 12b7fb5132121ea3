package tarn

import (
	"fmt"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn/actors/streamactor"
	"github.com/tarn/tarn/internal/core"
)

// Package actors puts pins and reports in its replies, and only this package can make them. The server needs the actors
// of its streams.
func init() {
	streamactor.Of = func(stream interface{ PID() *actor.PID }) *streamactor.Actor { return stream.(*Stream).actor }
	streamactor.PublicPin = func(pin *streamactor.Pin) interface{ Unpin() error } { return publicPin(pin) }
	streamactor.PublicReport = func(report core.StreamReport) fmt.Stringer { return new(streamReport(report)) }
}
