package wgsl

// The native compiler recurses over expressions, blocks and declarations, and aborts the process when its stack
// runs out. These limits keep it within 512 KiB, the stack of a thread on macOS. With wgpu-native 27 on linux/amd64
// an operator takes 0.6 KiB, an else-if 1.3 KiB and a nested call 3.3 KiB.
const (
	maxSource = 4 << 20
	// maxNesting bounds open brackets of all kinds.
	maxNesting = 64
	// maxDepth bounds the height of the syntax tree, counted in operators.
	maxDepth = 512
	// An else and a level of brackets count as this many operators.
	elseDepth, nestingDepth = 2, 4
	// maxChain bounds a chain of declarations each of which names the next.
	maxChain = 128
)

// checkDepth overestimates the syntax tree's height without building it: the height of a statement or list item is
// its operators plus its highest bracket.
func (r *reader) checkDepth() error {
	type level struct {
		operators, inner int // of the current item
		elses            int // of the current if statement
		height           int // of the highest item so far
	}
	levels := make([]level, 1, maxNesting+1)
	for i, t := range r.tokens {
		top := &levels[len(levels)-1]
		switch {
		case t.kind == opener:
			top.operators++
			levels = append(levels, level{})
		case t.kind == closer:
			inner := top.height + nestingDepth
			levels = levels[:len(levels)-1]
			top = &levels[len(levels)-1]
			top.inner = max(top.inner, inner)
		case t.text == "else":
			top.elses += elseDepth
		case t.text == "," || t.text == ";":
			top.operators, top.inner, top.elses = 0, 0, 0
		case t.kind == operator:
			top.operators++
		}
		top.height = max(top.height, top.operators+top.inner+top.elses)
		if top.height > maxDepth {
			return r.errorAt(i, "more than about %d operators or %d else-if branches in a chain: split it into several statements",
				maxDepth, maxDepth/elseDepth)
		}
		if t.text == "}" {
			top.operators, top.inner = 0, 0
			if r.text(i+1) != "else" {
				top.elses = 0
			}
		}
	}
	return nil
}

// checkChains refuses cycles and long chains of declarations, which also bounds this package's own recursion.
func (r *reader) checkChains() error {
	const visiting = -1
	var visit func(d *decl, depth int) error
	visit = func(d *decl, depth int) error {
		switch {
		case d.height == visiting:
			return r.errorAt(d.at, "%s depends on itself", d.name)
		case depth+max(d.height, 1) > maxChain:
			return r.errorAt(d.at, "more than %d declarations depend on each other in a chain", maxChain)
		case d.height > 0:
			return nil
		}
		d.height = visiting
		height := 0
		for _, used := range d.uses {
			if err := visit(used, depth+1); err != nil {
				return err
			}
			height = max(height, used.height)
		}
		d.height = height + 1
		return nil
	}
	for _, d := range r.decls {
		if err := visit(d, 0); err != nil {
			return err
		}
	}
	return nil
}
