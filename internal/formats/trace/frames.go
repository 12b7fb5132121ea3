package trace

import (
	"fmt"
	"strings"
)

// maxFrameText is the longest file or function name that a label is made from.
const maxFrameText = 1024

// labeller names allocations after their stacks. Events share lists of frames, and stacks share
// frames, so it remembers both.
type labeller struct {
	byStack map[*any]string
	byFrame map[frame]string
}

type frame struct {
	file, function string
	line           int64
}

// of returns "function (file:line)" for the innermost Python frame outside PyTorch, or failing
// that inside it. C++ frames only ever name the allocator and the dispatcher.
func (l *labeller) of(frames []any) string {
	if len(frames) == 0 {
		return ""
	}
	if l.byStack == nil {
		l.byStack, l.byFrame = map[*any]string{}, map[frame]string{}
	}
	label, ok := l.byStack[&frames[0]]
	if !ok {
		label = l.name(usefulFrame(frames))
		l.byStack[&frames[0]] = label
	}
	return label
}

func usefulFrame(frames []any) (best frame) {
	for _, object := range frames {
		v := value{object}
		f := frame{file: v.get("filename").text(), function: v.get("name").text()}
		python := strings.HasSuffix(f.file, ".py") || strings.HasPrefix(f.file, "<") && strings.HasSuffix(f.file, ">")
		if !python || len(f.file) > maxFrameText || len(f.function) > maxFrameText {
			continue
		}
		f.line, _ = v.get("line").integer()
		if !strings.Contains(f.file, "/torch/") && !strings.Contains(f.file, `\torch\`) {
			return f
		}
		if best.file == "" {
			best = f
		}
	}
	return best
}

func (l *labeller) name(f frame) string {
	label, ok := l.byFrame[f]
	if !ok && f.file != "" {
		base := f.file[strings.LastIndexAny(f.file, `/\`)+1:]
		label = strings.ToValidUTF8(fmt.Sprintf("%s (%s:%d)", f.function, base, f.line), "\ufffd")
		l.byFrame[f] = label
	}
	return label
}
