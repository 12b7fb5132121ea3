package timeline_test

import (
	"testing"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// A caller that has brought the buffer back from host memory still uses its record after the refusal.
func TestAPinThatIsRefusedKeepsItsHold(t *testing.T) {
	r := newRig(t, oneLane)
	s, x := r.stream(timeline.Normal), r.buffer()
	old := x.FirstOwner()
	var resize, pin core.Op
	resize.SetBuffer(core.Copy, r.shared, old)
	pin.SetBuffer(core.Pin, r.shared, old)
	if !r.ReleaseForGood(old) {
		t.Fatal("the resize could not end its old buffer")
	}
	resize.Done()

	r.expectError(r.BeginPin(s, &pin, new(timeline.Pin), nil), core.ErrReleased)
	if !x.Alive(x.Gen) {
		t.Fatal("the buffer ended before the pin's call did")
	}
	pin.Done()
	if x.Alive(x.Gen) {
		t.Error("the buffer outlived the pin's call")
	}
}
