package tarn_test

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const modulePath = "github.com/tarn/tarn"

var updateAPI = flag.Bool("update-api", false, "add new API to testdata/api.txt")

// goList returns the fields of each line that go list prints.
func goList(t *testing.T, args ...string) (lines [][]string) {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(out)) {
		lines = append(lines, strings.Fields(line))
	}
	return lines
}

func relative(path string) string {
	return strings.TrimPrefix(strings.TrimPrefix(path, modulePath), "/")
}

// plumbing is exported only so that tarn's packages can reach each other. It takes internal types, so no program
// can use it.
var plumbing = regexp.MustCompile(`^((streams|persistent|streamactor|deviceactor|graphactor)\.|dynamic\.(New|Memory)$)`)

// features lists what programs can rely on, a line each.
func features(t *testing.T) (lines []string) {
	exports := map[string]string{}
	var public []string
	for _, f := range goList(t, "-export", "-deps", "-f", "{{.ImportPath}} {{.Name}} {{.Export}}", "./...") {
		exports[f[0]] = f[len(f)-1]
		if strings.HasPrefix(f[0], modulePath) && f[1] != "main" && !strings.Contains(f[0], "/internal") {
			public = append(public, f[0])
		}
	}
	imports := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	for _, path := range public {
		pkg, err := imports.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range pkg.Scope().Names() {
			if full := pkg.Name() + "." + name; token.IsExported(name) && !plumbing.MatchString(full) {
				lines = append(lines, describeObject(full, pkg.Scope().Lookup(name))...)
			}
		}
	}
	slices.Sort(lines)
	return lines
}

// sealed matches an interface's unexported methods, which no program can call or implement.
var sealed = regexp.MustCompile(`\b[a-z]\w*\([^()]*\)([;}])`)

// typeText spells a type as a program would.
func typeText(t types.Type) string {
	text := types.TypeString(t, (*types.Package).Name)
	if _, ok := t.(*types.Interface); ok {
		return sealed.ReplaceAllString(text, "unexported$1")
	}
	return text
}

func describeObject(name string, object types.Object) (lines []string) {
	switch o := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("%s const %s = %v", name, typeText(o.Type()), o.Val())}
	case *types.Var, *types.Func:
		return []string{name + " " + typeText(o.Type())}
	}
	t := types.Unalias(object.Type())
	if named, ok := t.(*types.Named); ok && named.Obj() != object {
		return []string{name + " = " + typeText(t)}
	}
	if s, ok := t.Underlying().(*types.Struct); ok {
		lines = append(lines, name+" struct")
		if types.Comparable(t) {
			lines = append(lines, name+" is comparable")
		}
		for i := range s.NumFields() {
			if f := s.Field(i); f.Exported() {
				lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s.%s %s %s", name, f.Name(), typeText(f.Type()), s.Tag(i))))
			}
		}
	} else {
		// An interface stands whole on one line, so that a new method counts as a break.
		lines = append(lines, name+" "+typeText(t.Underlying()))
	}
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if m := method.Obj(); m.Exported() {
			lines = append(lines, fmt.Sprintf("%s.%s %s", name, m.Name(), typeText(m.Type())))
		}
	}
	return lines
}

func TestReleasedAPIIsKeptAndNewAPIIsListed(t *testing.T) {
	const listing = "testdata/api.txt"
	data, err := os.ReadFile(listing)
	if err != nil {
		t.Fatal(err)
	}
	released, now := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' || r == '\r' }), features(t)
	for _, line := range released {
		if !slices.Contains(now, line) {
			t.Errorf("this breaks programs that use: %s", line)
		}
	}
	if *updateAPI && !t.Failed() {
		if err := os.WriteFile(listing, []byte(strings.Join(now, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	for _, line := range now {
		if !slices.Contains(released, line) {
			t.Errorf("new API is kept for good; if that is meant, run go test -run ReleasedAPI -update-api: %s", line)
		}
	}
}

func TestPackagesImportOnlyDownward(t *testing.T) {
	const internal, device = `internal/(core|lockrank|engine/.*)`, `device`
	rules := []struct{ pkg, allowed string }{
		{`device(/.*)?`, `device(/.*)?|internal/(cudadriver|clib|wire)`},
		{`internal/wire`, device + `|internal/core`},
		{`internal/cudadriver`, `internal/clib`},
		{`errorgraph`, ``},
		{`internal/lockrank`, ``},
		{`internal/formats/(stack|units)`, ``},
		{`internal/core`, device + `|internal/(lockrank|formats/(stack|units))`},
		{`dynamic|persistent`, device + "|" + internal},
		{`streams`, `dynamic|persistent|errorgraph|` + device + "|" + internal},
		{`internal/engine/.*`, `errorgraph|internal/formats/text|` + device + "|" + internal},
		{`actors/(device|graph)actor`, `errorgraph|` + device + "|" + internal},
		{`actors/streamactor`, `actors/(device|graph)actor|streams|dynamic|errorgraph|` + device + "|" + internal},
		{`actors`, `|actors/streamactor|internal/core|device`},
		{`cmd/demo|examples/.*`, `|actors|dynamic|errorgraph|device(/\w+)?`},
	}
	whole := func(pattern, text string) bool { return regexp.MustCompile("^(" + pattern + ")$").MatchString(text) }
	used := map[string]bool{}
	for _, f := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		for _, rule := range rules {
			if !whole(rule.pkg, relative(f[0])) {
				continue
			}
			used[rule.pkg] = true
			for _, path := range f[1:] {
				if strings.HasPrefix(path, modulePath) && (rule.allowed == "" || !whole(rule.allowed, relative(path))) {
					t.Errorf("%s imports %s", f[0], path)
				}
			}
		}
	}
	if len(used) != len(rules) {
		t.Errorf("only these rules met a package: %v", used)
	}
	// The state machines run with no actor and no GPU, which is what lets a simulation drive them.
	for _, f := range goList(t, "-deps", "./streams", "./dynamic", "./persistent", "./errorgraph", "./internal/engine/timeline", "./internal/engine/broker") {
		if strings.Contains(f[0], "protoactor") || strings.Contains(f[0], "wgpu") {
			t.Errorf("a state machine depends on %s", f[0])
		}
	}
}

func TestTheRootLinksNoCUDAAndNoNetworkService(t *testing.T) {
	for _, f := range goList(t, "-deps", ".", "./actors") {
		if regexp.MustCompile("cuda|grpc|etcd").MatchString(f[0]) {
			t.Errorf("the root depends on %s", f[0])
		}
	}
}
