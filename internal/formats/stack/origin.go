package stack

import (
	"reflect"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
)

// Origin says whose code a frame is in. The lower, the nearer to the user.
type Origin uint8

// The origins. The viewer's page knows their numbers.
const (
	Own       Origin = iota
	Installed        // a package or a module that the user's program depends on
	Framework        // PyTorch, or the language's standard library
	Native           // C or C++ below Python, which mostly names the allocator and the dispatcher
)

var (
	pythonFile    = regexp.MustCompile(`\.py[wx]?$|\.ipynb$|^<.*>(\.\d+)?$`)
	pythonPackage = regexp.MustCompile(`(^|/)(site|dist)-packages/|\.egg/|/torchinductor_[^/]+/|^<eval_with_key>`)
	pythonLibrary = regexp.MustCompile(`/lib(64)?/python\d[\d.]*t?/|^[A-Za-z]:/(.+/)?Lib/|^<frozen `)
	// An environment or a project may be called torch too. So outside site-packages, where a build from source lies,
	// PyTorch is known by its own modules.
	pyTorch = regexp.MustCompile(`(site|dist)-packages/torch/|` +
		`(^|/)torch/((nn|autograd|optim|cuda|amp|distributed|fx|jit|utils/data)/|(utils/)?_[a-z]|(functional|serialization|utils/checkpoint)\.py$)`)

	goDependency = regexp.MustCompile(`@v\d+\.\d+\.\d+[^/]*/|(^|/)vendor/`)
)

// OfPython returns the origin of a file in a Python program's stack.
func OfPython(file string) Origin {
	file = strings.ReplaceAll(file, `\`, "/")
	switch {
	case !pythonFile.MatchString(file):
		return Native
	case pyTorch.MatchString(file):
		return Framework
	case pythonPackage.MatchString(file):
		return Installed
	case pythonLibrary.MatchString(file):
		return Framework
	}
	return Own
}

// Go converts a frame of the running program.
func Go(f runtime.Frame) Frame {
	return Frame{Function: f.Function, File: f.File, Line: int64(f.Line), Origin: thisBuild().origin(f.File)}
}

// build tells where a Go program's files came from.
type build struct {
	// library is the folder of the standard library. It is empty after -trimpath, which leaves import paths.
	library string
	module  string
}

var thisBuild = sync.OnceValue(func() (b build) {
	known := runtime.FuncForPC(reflect.ValueOf(runtime.Callers).Pointer())
	file, _ := known.FileLine(known.Entry())
	b.library = file[:max(strings.LastIndex(file, "runtime/"), 0)]
	if info, ok := debug.ReadBuildInfo(); ok {
		b.module = info.Main.Path
	}
	return b
})

func (b build) origin(file string) Origin {
	rest, inLibrary := strings.CutPrefix(file, b.library)
	first, _, _ := strings.Cut(rest, "/")
	switch {
	case b.module != "" && strings.HasPrefix(file, b.module+"/") && !strings.Contains(file, "/vendor/"):
		return Own
	case inLibrary && !strings.Contains(first, "."):
		return Framework
	case goDependency.MatchString(file):
		return Installed
	}
	return Own
}
