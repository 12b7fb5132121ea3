package core_test

import (
	"slices"
	"testing"

	"github.com/rs/zerolog"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
)

func TestAWatcherThatJoinsDuringASpillHearsOfItOnce(t *testing.T) {
	shared := core.NewShared(device.Limits{}, zerolog.Nop())
	var got []core.EventKind
	w := shared.Watch(func(e core.Event) { got = append(got, e.Kind) })
	shared.Emit(core.Event{Kind: core.BufferSpilled, Buffer: 2})
	shared.Emit(core.Event{Kind: core.BufferAllocated, Buffer: 1})
	shared.Emit(core.Event{Kind: core.BufferSpilled, Buffer: 1})
	shared.Catch(w, core.Event{Kind: core.BufferAllocated, Buffer: 1})
	shared.Catch(w, core.Event{Kind: core.BufferSpilled, Buffer: 1})
	shared.Emit(core.Event{Kind: core.BufferRestored, Buffer: 1})
	shared.Emit(core.Event{Kind: core.BufferSpilled, Buffer: 1})
	if want := []core.EventKind{core.BufferAllocated, core.BufferSpilled, core.BufferRestored, core.BufferSpilled}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
