package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/tarn/tarn"
)

type report struct {
	Device   string `json:"device"`
	Streams  int    `json:"streams"`
	Requests int    `json:"requests"`
	// Crossed requests finished on another stream than they began on.
	Crossed  int   `json:"crossed"`
	Launches int64 `json:"launches"`
	// Each request is verified, a mismatch or failed.
	Verified          int     `json:"verified"`
	Mismatches        int     `json:"mismatches"`
	Failed            int     `json:"failed"`
	PeakLive          int64   `json:"peak_live"`
	PeakReserved      int64   `json:"peak_reserved"`
	Seconds           float64 `json:"seconds"`
	RequestsPerSecond float64 `json:"requests_per_second"`
	LaunchesPerSecond float64 `json:"launches_per_second"`
	// Failure is the error of the request that was meant to fail.
	Failure string `json:"failure,omitempty"`
}

// check compares every result with the reference. Its error is the first thing that went otherwise than intended.
func check(w *workload, out outcome) (r report, wrong error) {
	seconds := max(out.elapsed.Seconds(), 1e-9)
	r = report{
		Device: out.device, Streams: out.streams, Requests: len(w.requests), Launches: out.launches,
		PeakLive: out.peakLive, PeakReserved: out.peakReserved, Seconds: seconds,
		RequestsPerSecond: float64(len(w.requests)) / seconds, LaunchesPerSecond: float64(out.launches) / seconds,
	}
	for id, result := range out.results {
		request := &w.requests[id]
		if request.crosses {
			r.Crossed++
		}
		switch {
		case request.faulty && errors.As(result.err, new(*tarn.TaintError)) && errors.Is(result.err, tarn.ErrLimit):
			r.Failed++
			r.Failure = fmt.Sprintf("request %d: %v", id, result.err)
		case result.err != nil:
			r.Failed++
			wrong = cmp.Or(wrong, fmt.Errorf("request %d failed: %w", id, result.err))
		case request.faulty:
			r.Mismatches++
			wrong = cmp.Or(wrong, fmt.Errorf("request %d should have failed, but gave a result", id))
		default:
			if err := compare(&w.layers, request, result.probabilities); err != nil {
				r.Mismatches++
				wrong = cmp.Or(wrong, fmt.Errorf("the result of request %d is wrong: %w", id, err))
			} else {
				r.Verified++
			}
		}
	}
	return r, wrong
}

func (r report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "device      %s\n", r.Device)
	fmt.Fprintf(&b, "requests    %d, of which %d crossed streams\n", r.Requests, r.Crossed)
	fmt.Fprintf(&b, "streams     %d\n", r.Streams)
	fmt.Fprintf(&b, "results     %d verified, %d wrong, %d failed\n", r.Verified, r.Mismatches, r.Failed)
	fmt.Fprintf(&b, "throughput  %.0f requests/s, %.0f launches/s\n", r.RequestsPerSecond, r.LaunchesPerSecond)
	fmt.Fprintf(&b, "memory      %s live and %s reserved at their peaks\n",
		humanize.IBytes(uint64(r.PeakLive)), humanize.IBytes(uint64(r.PeakReserved)))
	if r.Failure != "" {
		fmt.Fprintf(&b, "\nAs asked, one request failed.\n%s\n", r.Failure)
	}
	return b.String()
}
