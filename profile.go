package tarn

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"path"
	"runtime"
	"strconv"
	"time"

	"github.com/google/pprof/profile"

	"github.com/tarn/tarn/internal/core"
)

// WriteProfile writes the live buffers as a profile that `go tool pprof` opens. Samples are tagged with their stream
// and label. They have call stacks if [Config.CallSites] is set, and otherwise stand under those two names.
func (s *Service) WriteProfile(w io.Writer) error {
	type key struct {
		site          *core.Site
		stream, label string
	}
	b := profileBuilder{locations: map[runtime.Frame]*profile.Location{}, Profile: &profile.Profile{
		SampleType:        []*profile.ValueType{{Type: "inuse_objects", Unit: "count"}, {Type: "inuse_space", Unit: "bytes"}},
		DefaultSampleType: "inuse_space",
		PeriodType:        &profile.ValueType{Type: "space", Unit: "bytes"},
		Period:            1,
		TimeNanos:         time.Now().UnixNano(),
	}}
	samples := map[key]*profile.Sample{}
	if err := s.engine.Inspect(func(a *core.Allocation) {
		k := key{a.Site, a.Asker().Stream, a.Label}
		if samples[k] == nil {
			samples[k] = &profile.Sample{Value: make([]int64, 2)}
		}
		samples[k].Value[0]++
		samples[k].Value[1] += a.Size
	}); err != nil {
		return err
	}
	for k, sample := range samples {
		sample.Label = map[string][]string{"stream": {k.stream}}
		stack := k.site.Frames()
		if k.label != "" {
			sample.Label["label"] = []string{k.label}
		}
		if len(stack) == 0 {
			stack = []runtime.Frame{{Function: "label " + strconv.Quote(k.label)}, {Function: "stream " + strconv.Quote(k.stream)}}
		}
		for _, frame := range stack {
			sample.Location = append(sample.Location, b.locate(frame))
		}
		b.Sample = append(b.Sample, sample)
	}
	return b.Write(w)
}

type profileBuilder struct {
	*profile.Profile
	locations map[runtime.Frame]*profile.Location
}

func (b *profileBuilder) locate(frame runtime.Frame) *profile.Location {
	frame = runtime.Frame{Function: frame.Function, File: frame.File, Line: frame.Line}
	if b.locations[frame] == nil {
		id := uint64(len(b.Location) + 1)
		function := &profile.Function{ID: id, Name: frame.Function, Filename: frame.File}
		b.locations[frame] = &profile.Location{ID: id, Line: []profile.Line{{Function: function, Line: int64(frame.Line)}}}
		b.Function, b.Location = append(b.Function, function), append(b.Location, b.locations[frame])
	}
	return b.locations[frame]
}

// Handler serves the service's state to GET requests, by the last element of the path: "profile" is
// [Service.WriteProfile], "report.json" is [Service.Report], and anything else is that report as text. Mount it where
// only operators can reach it. tarn opens no port itself.
func (s *Service) Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, "only GET and HEAD are served", http.StatusMethodNotAllowed)
			return
		}
		var body bytes.Buffer
		contentType, err := s.render(&body, path.Base(r.URL.Path))
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		_, _ = body.WriteTo(w) // a client that has gone needs no answer
	})
}

func (s *Service) render(body *bytes.Buffer, name string) (contentType string, err error) {
	if name == "profile" {
		return "application/octet-stream", s.WriteProfile(body)
	}
	report, err := s.Report()
	if err != nil {
		return "", err
	}
	if name == "report.json" {
		return "application/json", json.NewEncoder(body).Encode(report)
	}
	body.WriteString(report.String())
	return "text/plain; charset=utf-8", nil
}
