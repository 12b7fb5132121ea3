package tarn

import (
	"github.com/tarn/tarn/actors/streamactor"
	"github.com/tarn/tarn/internal/core"
)

// Package actors puts pins and reports in its replies, and only this package can make them.
func init() {
	streamactor.PublicPin = func(pin *streamactor.Pin) any { return publicPin(pin) }
	streamactor.PublicReport = func(report core.StreamReport) any { return new(streamReport(report)) }
}
