package deviceclock

import (
	"slices"
	"testing"
	"time"

	"github.com/tarn/tarn/device"
)

func TestReadingsArePlacedBetweenTheirSubmitAndTheirPoll(t *testing.T) {
	const unmeasured = -1
	origin := time.Now()
	var clock Clock
	for _, batch := range []struct {
		what                string
		submitted, finished time.Duration
		readings            []Reading
		want                []time.Duration
	}{
		{"the first starts at its submit", 100, 900, []Reading{{0, 5000, 5010}, {2, 5020, 5050}}, []time.Duration{100, 110, unmeasured, unmeasured, 120, 150}},
		{"one that waited keeps its distance", 110, 900, []Reading{{0, 5050, 5060}}, []time.Duration{150, 160}},
		{"one that started sooner corrects the estimate", 1000, 1900, []Reading{{0, 5880, 5890}}, []time.Duration{1000, 1010}},
		{"the correction stays", 1000, 1900, []Reading{{0, 5900, 5910}}, []time.Duration{1020, 1030}},
		{"a fast clock is set back", 2000, 2100, []Reading{{0, 7000, 7010}}, []time.Duration{2090, 2100}},
		{"nothing outlasts its poll", 3000, 3100, []Reading{{0, 8000, 8200}}, []time.Duration{3000, 3100}},
		{"a reset spoils one reading", 4000, 4100, []Reading{{0, 9000, 9010}, {1, 9020, 3}}, []time.Duration{4000, 4010, unmeasured, unmeasured}},
		{"the clock recovers from it", 5000, 5100, []Reading{{0, 1000, 1010}}, []time.Duration{5000, 5010}},
	} {
		times := make([]device.Interval, len(batch.want)/2)
		clock.Place(times, batch.readings, origin.Add(batch.submitted), origin.Add(batch.finished))
		var got []time.Duration
		for _, at := range times {
			if at == (device.Interval{}) {
				got = append(got, unmeasured, unmeasured)
			} else {
				got = append(got, at.Start.Sub(origin), at.End.Sub(origin))
			}
		}
		if !slices.Equal(got, batch.want) {
			t.Errorf("%s: got %d, want %d", batch.what, got, batch.want)
		}
	}
}
