package tarn_test

import (
	"encoding/json"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tarn/tarn"
)

func TestBuffersAndModesPrint(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		s := f.stream("text")
		b, stale := f.alloc(s, 12, tarn.Label("logits")), f.alloc(s, 3, tarn.Label("old"))
		f.release(stale)
		f.alloc(s, 3, tarn.Label("new"))
		for want, value := range map[string]fmt.Stringer{
			`buffer "logits" of 12 bytes`: b, `4 bytes at offset 8 of buffer "logits"`: f.view(b, 8, 4), "buffer of 1 byte": f.alloc(s, 1),
			"released buffer of 3 bytes": stale, "zero Buffer": tarn.Buffer{},
			"auto": tarn.Auto, "persistent": tarn.Persistent, "dedicated": tarn.Dedicated, "mode 9": tarn.Mode(9),
		} {
			if got := value.String(); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
		if b.Label() != "logits" || stale.Label() != "" || (tarn.Buffer{}).Label() != "" {
			t.Errorf("the labels are %q and %q", b.Label(), stale.Label())
		}
		if text, err := json.Marshal(tarn.Dedicated); err != nil || string(text) != "2" {
			t.Errorf("a mode is %s in JSON (%v)", text, err)
		}
	})
}

// A capture hands a released buffer's record to the next request within the same generation, and so is the hard case.
func TestLabelIsNeverThatOfALaterBuffer(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		type labelled struct {
			b     tarn.Buffer
			label string
		}
		f := p.plain(t)
		s := f.stream("text")
		var latest atomic.Pointer[labelled]
		var reader sync.WaitGroup
		latest.Store(&labelled{})
		reader.Go(func() {
			for l := latest.Load(); l != nil; l = latest.Load() {
				if got := l.b.Label(); got != "" && got != l.label {
					t.Errorf("buffer %s has the label %s", l.label, got)
				}
			}
		})
		defer reader.Wait()
		defer latest.Store(nil)
		f.ok(s.PrepareCapture())
		for i := range 5000 {
			b, err := s.Alloc(8, tarn.Label(strconv.Itoa(i)))
			f.ok(err)
			latest.Store(&labelled{b, strconv.Itoa(i)})
			f.ok(b.Release())
		}
		f.ok(s.AbandonCapture())
	})
}
