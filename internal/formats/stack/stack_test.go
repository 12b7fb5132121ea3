package stack

import (
	"runtime"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestPythonFilesHaveTheirOrigin(t *testing.T) {
	for want, files := range map[Origin][]string{
		Own: {
			"train.py", "/home/u/torch/train.py", "/home/u/torch/utils/metrics.py", "/opt/torch/app/__main__.py", "/src/torch/__init__.py",
			`C:\Users\u\torch\train.py`, "<stdin>", "<ipython-input-3-ab12>", "/tmp/ipykernel_7/123.py", "/home/u/lib/python_tools/a.py",
		},
		Installed: {
			"/envs/torch/lib/python3.12/site-packages/torchvision/models/resnet.py", "/usr/lib/python3/dist-packages/peft/lora.py",
			`C:\conda\envs\torch\Lib\site-packages\timm\vit.py`, "/tmp/torchinductor_u/ab/cab.py", "<eval_with_key>.3",
		},
		Framework: {
			"/envs/a/lib/python3.12/site-packages/torch/overrides.py", "/src/pytorch/torch/nn/modules/conv.py", "/src/pytorch/torch/_tensor.py",
			"/envs/torch/lib/python3.12/threading.py", `C:\Python312\Lib\runpy.py`, "<frozen runpy>", `C:\e\Lib\site-packages\torch\nn\init.py`,
		},
		Native: {"", "??", "CUDACachingAllocator.cpp", "/usr/local/src/python/Objects/call.c"},
	} {
		for _, file := range files {
			if got := OfPython(file); got != want {
				t.Errorf("%q has origin %d, want %d", file, got, want)
			}
		}
	}
}

func TestGoFilesHaveTheirOrigin(t *testing.T) {
	plain, trimmed := build{"/usr/local/go/src/", "app"}, build{"", "app"}
	for _, c := range []struct {
		build
		file string
		want Origin
	}{
		{plain, "/home/u/app/main.go", Own},
		{plain, "/home/u/go/pkg/mod/example.com/nn@v1.2.0/dense.go", Installed},
		{plain, "/home/u/app/vendor/example.com/nn/dense.go", Installed},
		{plain, "/usr/local/go/src/net/http/server.go", Framework},
		{trimmed, "app/main.go", Own},
		{trimmed, "./main.go", Own},
		{trimmed, "example.com/nn@v0.0.0-20240822202345-3c0e61ca19c9/dense.go", Installed},
		{trimmed, "net/http/server.go", Framework},
	} {
		if got := c.origin(c.file); got != c.want {
			t.Errorf("%+v has origin %d", c, got)
		}
	}
	pcs := make([]uintptr, 2)
	frames := runtime.CallersFrames(pcs[:runtime.Callers(1, pcs)])
	for _, want := range []Origin{Own, Framework} { // this test, and package testing
		if f, _ := frames.Next(); Go(f).Origin != want {
			t.Errorf("got %+v, want origin %d", Go(f), want)
		}
	}
}

func TestTheSiteIsTheInnermostFrameNearestToTheUser(t *testing.T) {
	for _, c := range []struct {
		outermostFirst []Origin
		want           int64 // its position, from 1
	}{
		{[]Origin{Framework, Own, Installed, Own, Installed, Framework, Native}, 4},
		{[]Origin{Framework, Installed, Installed, Framework}, 3},
		{[]Origin{Native, Framework, Framework, Native}, 3},
		{[]Origin{Native, Native}, 0},
		{nil, 0},
	} {
		var table Table
		var stacks [2]*Stack
		for again := range stacks {
			for i, origin := range c.outermostFirst {
				stacks[again] = table.Push(stacks[again], table.Frame(Frame{Line: int64(i + 1), Origin: origin}))
			}
		}
		if site := stacks[0].Site(); (site == nil) != (c.want == 0) || site != nil && site.Line != c.want {
			t.Errorf("%+v has the site %+v", c, site)
		}
		if stacks[0] != stacks[1] || table.Len() != len(c.outermostFirst) {
			t.Errorf("%+v is stored as %d stacks", c, table.Len())
		}
	}
}

func TestLabelsTellFilesOfOneNameApart(t *testing.T) {
	want := map[Frame]string{
		{"f", "/app/train.py", 1, Own}:                    "f (train.py:1)",
		{"f", "/app/pretrain.py", 1, Own}:                 "f (pretrain.py:1)",
		{"f", "/app/encoder/model.py", 2, Own}:            "f (encoder/model.py:2)",
		{"f", "/app/encoder/model.py", 3, Own}:            "f (encoder/model.py:3)",
		{"f", "/app/decoder/model.py", 2, Own}:            "f (app/decoder/model.py:2)",
		{"f", "/old/decoder/model.py", 2, Own}:            "f (old/decoder/model.py:2)",
		{"f", "model.py", 2, Own}:                         "f (model.py:2)",
		{"f", `C:\a\io.py`, 2, Own}:                       `f (a\io.py:2)`,
		{"f", `C:\b\io.py`, 2, Own}:                       `f (b\io.py:2)`,
		{"example.com/nn.(*T).Run", "/nn/run.go", 9, Own}: "nn.(*T).Run (run.go:9)",
		{"at::operator/", "??", 0, Native}:                "at::operator/",
		{"malloc", "Allocator.cpp", 0, Native}:            "malloc (Allocator.cpp)",
		{"start", "", 0, Native}:                          "start",
	}
	var frames []*Frame
	for f := range want {
		frames = append(frames, &f)
	}
	names := NewNames(frames)
	for _, f := range frames {
		if got := names.Label(f); got != want[*f] {
			t.Errorf("got %q, want %q", got, want[*f])
		}
	}
}

func TestLongAndBrokenTextsAreMadeFitToShow(t *testing.T) {
	long := strings.Repeat("€", MaxText)
	f := new(Table).Frame(Frame{Function: "\xffbegin" + long, File: long + "/model.py"})
	if !utf8.ValidString(f.Function+f.File) || len(f.Function+f.File) > 2*MaxText+20 ||
		!strings.Contains(f.Function, "begin") || !strings.HasSuffix(f.File, "/model.py") {
		t.Errorf("got %+v", f)
	}
}
