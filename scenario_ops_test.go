package tarn_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/internal/formats/units"
)

type scenario struct {
	*fixture // nil until the open operation
	t        *testing.T
	platform platform
	places   *placements
	streams  map[string]*tarn.Stream
	buffers  map[string]tarn.Buffer
	graphs   map[string]*tarn.Graph
	pins     map[string]*tarn.Pin
	dryRuns  []func()
	lastErr  error
	out      strings.Builder
}

func newScenario(t *testing.T, p platform) *scenario {
	return &scenario{t: t, platform: p, streams: map[string]*tarn.Stream{}, buffers: map[string]tarn.Buffer{},
		graphs: map[string]*tarn.Graph{}, pins: map[string]*tarn.Pin{}}
}

func (r *scenario) say(format string, args ...any) { fmt.Fprintf(&r.out, format+"\n", args...) }

// do runs a line and returns its output.
func (r *scenario) do(line string) string {
	r.out.Reset()
	r.run(line)
	return r.out.String()
}

func (r *scenario) run(line string) {
	if rest, ok := strings.CutPrefix(line, "repeat "); ok {
		count, body, _ := strings.Cut(rest, " ")
		for i := range r.size(count) {
			r.run(strings.ReplaceAll(body, "$", fmt.Sprint(i+1)))
		}
		return
	}
	for part := range strings.SplitSeq(line, ";") {
		words := strings.Fields(part)
		if words[0] == "open" {
			r.open(words[1:])
			continue
		}
		path := "main"
		if prefix, ok := strings.CutSuffix(words[0], ":"); ok {
			path, words = prefix, words[1:]
		}
		r.failed(r.operate(r.streamAt(path), words[0], words[1:]))
	}
}

func (r *scenario) size(text string) int64 {
	n, err := units.Parse(text)
	if err != nil {
		r.t.Fatal(err)
	}
	return n
}

func (r *scenario) open(words []string) {
	var h hardware
	for ; len(words) > 0 && words[0][0] != '{'; words = words[1:] {
		key, value, _ := strings.Cut(words[0], "=")
		*map[string]*int64{"max": &h.maxBuffer, "capacity": &h.capacity}[key] = r.size(value)
	}
	var config tarn.Config
	if len(words) > 0 {
		config = r.config(strings.Join(words, " "))
	}
	r.fixture = r.platform.start(r.t, h, config)
	r.streams["main"], r.places = r.s, r.watch()
}

func (r *scenario) config(text string) tarn.Config {
	config, err := tarn.ReadConfig(strings.NewReader(text))
	if err != nil {
		r.t.Fatal(err)
	}
	return config
}

// streamAt follows a path such as "main/persistent/real", and starts the stream if it is new.
func (r *scenario) streamAt(path string) *tarn.Stream {
	parts := strings.Split(path, "/")
	if r.streams[parts[0]] == nil {
		r.streams[parts[0]] = r.stream(parts[0])
	}
	s := r.streams[parts[0]]
	for _, part := range parts[1:] {
		if mode := slices.Index([]string{"auto", "persistent", "dedicated"}, part); mode >= 0 {
			s = s.Window([]tarn.Mode{tarn.Auto, tarn.Persistent, tarn.Dedicated}[mode])
		} else if part == "real" {
			s = s.Real()
		} else {
			r.t.Fatalf("no view %q", part)
		}
	}
	return s
}

func (r *scenario) buffer(name string) tarn.Buffer {
	name, span, isView := strings.Cut(name, "@")
	b, ok := r.buffers[name]
	if !ok {
		r.t.Fatalf("no buffer %q", name)
	}
	if offset, size, _ := strings.Cut(span, "+"); isView {
		return r.view(b, r.size(offset), r.size(size))
	}
	return b
}

func (r *scenario) name(name string) func(tarn.Buffer, error) error {
	return func(b tarn.Buffer, err error) error {
		if err == nil {
			r.buffers[name] = r.keep(b, nil)
		}
		return err
	}
}

func (r *scenario) operate(s *tarn.Stream, op string, args []string) (err error) {
	ctx, buffer := r.t.Context(), func(i int) tarn.Buffer { return r.buffer(args[i]) }
	value := func(i int) byte { return byte(r.size(args[i])) }
	layout := func() tarn.Layout { return r.config(`{"layout":` + strings.Join(args, " ") + "}").Layout }
	switch op {
	case "alloc":
		err = r.name(args[0])(s.Alloc(r.size(args[1]), tarn.Label(args[0])))
		if err == nil && len(args) > 2 {
			return s.Fill(buffer(0), value(2))
		}
	case "zeroed":
		return r.name(args[0])(s.Alloc(r.size(args[1]), tarn.Label(args[0]), tarn.Zeroed()))
	case "try":
		return r.name(args[0])(s.TryAlloc(r.size(args[1]), tarn.Label(args[0])))
	case "retain":
		return r.name(args[0])(buffer(1).Retain())
	case "view":
		r.buffers[args[0]] = buffer(1)
	case "release":
		for i := range args {
			r.failed(buffer(i).Release())
		}
	case "sole":
		var sole bool
		sole, err = buffer(0).SoleOwner()
		if err == nil {
			r.say("%t", sole)
		}
	case "fill":
		return s.Fill(buffer(0), value(1))
	case "write":
		return s.Write(buffer(0), bytes.Repeat([]byte{value(1)}, int(buffer(0).Size())))
	case "copy":
		return s.Copy(buffer(0), buffer(1))
	case "add":
		return r.add(s, buffer(0), buffer(1), value(2))
	case "spoil":
		r.spoil(s, buffer(0))
	case "read":
		for i := range args {
			if data, err := s.Read(ctx, buffer(i)); !r.failed(err) {
				r.say("%s", runLengths(data))
			}
		}
	case "sync":
		var buffers []tarn.Buffer
		for i := range args {
			buffers = append(buffers, buffer(i))
		}
		return s.Sync(ctx, buffers...)
	case "pin":
		r.pins[args[0]], err = s.Pin(tarn.In(buffer(0)))
	case "unpin":
		return r.pins[args[0]].Unpin()
	case "cleanup":
		return r.svc.Cleanup(ctx)
	case "close":
		return s.Close()
	case "layout":
		return s.SetLayout(layout())
	case "layout-all":
		return r.svc.SetLayout(layout())
	case "dry":
		r.dryRuns = append(r.dryRuns, s.BeginDryRun())
	case "dry-all":
		r.dryRuns = append(r.dryRuns, r.svc.BeginDryRun())
	case "end-dry":
		r.dryRuns[len(r.dryRuns)-1]()
		r.dryRuns = r.dryRuns[:len(r.dryRuns)-1]
	case "prepare":
		return s.PrepareCapture()
	case "begin":
		return s.BeginCapture()
	case "end":
		r.graphs[args[0]], err = s.EndCapture()
		if err == nil {
			r.kept = append(r.kept, r.graphs[args[0]])
		}
	case "abandon":
		return s.AbandonCapture()
	case "replay":
		return s.Replay(r.graphs[args[0]])
	case "destroy":
		return r.graphs[args[0]].Release()
	case "inject":
		r.faults.FailNext(map[string]devicetest.Fault{
			"create": devicetest.RefusedCreate, "copy": devicetest.FailedCopy, "late": devicetest.LateFailure,
		}[args[0]], int(r.size(args[1])))
	default:
		r.show(s, op, args)
	}
	return err
}

// show runs the operations that only print.
func (r *scenario) show(s *tarn.Stream, op string, args []string) {
	all := r.report()
	var own tarn.StreamReport
	if at := slices.IndexFunc(all.Streams, func(o tarn.StreamReport) bool { return o.Name == s.Name() }); at >= 0 {
		own = all.Streams[at]
	}
	switch op {
	case "why":
		r.say("%v", r.lastErr)
	case "where":
		for _, name := range args {
			r.say("page %d at %s", r.places.last[name].Page, shortSize(r.places.last[name].Offset))
		}
	case "memory":
		for _, name := range args {
			r.say("%s", []string{tarn.Auto: "auto", tarn.Persistent: "persistent", tarn.Dedicated: "dedicated"}[r.places.last[name].Mode])
		}
	case "show":
		figures := map[string]int64{
			"buffers": all.Usage.Buffers, "live": all.Usage.Live, "padding": all.Usage.Padding, "pinned": all.Usage.Pinned,
			"reserved": all.Usage.Reserved, "created": all.Totals.PagesCreated, "moves": all.Totals.Moves,
			"launches": all.Totals.Launches, "failures": int64(all.Failures), "skipped": all.Totals.Skipped,
			"backend": r.faults.Stats().LiveMainBytes, "staging": all.Staging.Reserved, "uniform": all.Uniform.Reserved,
		}
		for i, name := range args {
			n, ok := figures[name]
			args[i] += "=" + shortSize(n)
			if !ok {
				r.t.Fatalf("no figure %q", name)
			}
		}
		r.say("%s", strings.Join(args, " "))
	case "pools":
		for _, pool := range own.Pools[:len(own.Pools)-2] {
			r.say("%s: pages of %s, up to %s", pool.Kind, shortSize(pool.PageSize), shortSize(pool.MaxAlloc))
		}
	case "pages", "diagram":
		for _, pool := range own.Pools {
			for _, page := range pool.Pages {
				if op == "diagram" {
					r.out.WriteString(strings.ReplaceAll(page.String(), "\n\n", "\n.\n")[1:])
				} else {
					r.say("%s %d:%s", pool.Kind, page.ID, blocksOf(page))
				}
			}
		}
	case "text":
		r.out.WriteString(own.String())
	case "json":
		data, err := json.Marshal(own.Pools[r.size(args[0])])
		r.ok(err)
		r.say("%s", data)
	default:
		r.t.Fatalf("no operation %q", op)
	}
}

func blocksOf(page tarn.PageReport) (text string) {
	for _, block := range page.Blocks {
		text += map[bool]string{true: " F", false: " U"}[block.Free] + shortSize(block.Size)
	}
	if page.Lazy {
		text += " lazy"
	}
	if page.Pinned {
		text += " pinned"
	}
	return text
}

var errorNames = map[string]error{
	"Invalid": tarn.ErrInvalid, "Range": tarn.ErrRange, "Limit": tarn.ErrLimit, "Released": tarn.ErrReleased,
	"Closed": tarn.ErrClosed, "TooBig": tarn.ErrTooBig, "OutOfMemory": tarn.ErrOutOfMemory, "NoRoom": tarn.ErrNoRoom,
	"Compile": tarn.ErrCompile, "Capture": tarn.ErrCapture, "Internal": tarn.ErrInternal, "Injected": devicetest.ErrInjected,
}

// failed prints what a caller can learn from an error by its types.
func (r *scenario) failed(err error) bool {
	if err == nil {
		return false
	}
	r.lastErr = err
	var words []string
	for name, sentinel := range errorNames {
		if errors.Is(err, sentinel) {
			words = append(words, name)
		}
	}
	slices.Sort(words)
	if e, ok := errors.AsType[*tarn.PoolFullError](err); ok {
		words = append(words, fmt.Sprintf("(%s asked, cap %s, %s live)", shortSize(e.Requested), shortSize(e.Cap), shortSize(e.Live)))
	}
	if e, ok := errors.AsType[*tarn.PoolsInUseError](err); ok {
		words = append(words, fmt.Sprintf("(%s has %s in %d)", e.Stream, shortSize(e.Live), e.Buffers))
	}
	if e, ok := errors.AsType[*tarn.TaintError](err); ok {
		for _, f := range e.Failures {
			name, _ := strconv.Unquote(strings.TrimPrefix(f.Buffer, "buffer "))
			words = append(words, fmt.Sprintf("(failure %d in %s %d..%d, %d steps)", f.ID, name, f.Start, f.End, len(f.Chain)))
		}
	}
	r.say("error: %s", strings.Join(words, " "))
	return true
}
