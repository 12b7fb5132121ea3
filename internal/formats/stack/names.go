package stack

import (
	"fmt"
	"slices"
	"strings"
)

// Names gives frames short names that still tell their files apart.
type Names struct {
	files map[string]string // from a path to its short form
}

// NewNames shortens the files of some frames, each to as few of its last folders as no other ends in.
func NewNames(frames []*Frame) Names {
	n := Names{files: map[string]string{}}
	for _, f := range frames {
		n.files[f.File] = f.File
	}
	// With the paths reversed and sorted, the one that shares the longest ending with any path is beside it.
	reversed := make([][]byte, 0, len(n.files))
	for file := range n.files {
		path := []byte(file)
		slices.Reverse(path)
		reversed = append(reversed, path)
	}
	slices.SortFunc(reversed, slices.Compare)
	shared := make([]int, len(reversed)+1) // by the path and the one before it
	for i := 1; i < len(reversed); i++ {
		a, b := reversed[i-1], reversed[i]
		for shared[i] < len(a) && a[shared[i]] == b[shared[i]] {
			shared[i]++
		}
	}
	for i, path := range reversed {
		slices.Reverse(path)
		file := string(path)
		n.files[file] = file[strings.LastIndexAny(file[:len(file)-max(shared[i], shared[i+1])], `/\`)+1:]
	}
	return n
}

// Place returns "model.py:42", or less if less is known.
func (n Names) Place(f *Frame) string {
	file := n.files[f.File]
	switch {
	case file == "??": // what PyTorch writes for a native frame without debugging information
		return ""
	case f.Line == 0:
		return file
	}
	return fmt.Sprintf("%s:%d", file, f.Line)
}

// Label returns "forward (model.py:42)". A Go function loses its package's folders.
func (n Names) Label(f *Frame) string {
	function, place := f.Function, n.Place(f)
	if f.Origin != Native {
		function = function[strings.LastIndex(function, "/")+1:]
	}
	if place == "" {
		return function
	}
	return function + " (" + place + ")"
}
