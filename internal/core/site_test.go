package core_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/tarn/tarn/internal/core"
)

func TestASiteNamesTheCaller(t *testing.T) {
	if got := new(core.Sites).Here().String(); !strings.Contains(got, t.Name()) {
		t.Errorf("the site is %s", got)
	}
}

func below(sites *core.Sites, depth int) *core.Site {
	if depth == 0 {
		return sites.Here()
	}
	return below(sites, depth-1)
}

func TestADeepStackIsKeptWholeAndOnce(t *testing.T) {
	sites := new(core.Sites)
	for _, depth := range []int{0, 60, 61, 62, 3000} {
		var got [2]*core.Site
		for i := range got {
			got[i] = below(sites, depth)
		}
		frames := got[0].Frames()
		if len(frames) <= depth+1 || !strings.HasSuffix(frames[depth+1].Function, t.Name()) || got[0] != got[1] {
			t.Errorf("at depth %d there are %d frames, at %p and %p", depth, len(frames), got[0], got[1])
		}
	}
}

func TestASiteIsNamedAfterTheUsersLineAndNotALibrarys(t *testing.T) {
	// The standard library calls Here, as a library that allocates for its caller would.
	site := sync.OnceValue(new(core.Sites).Here)()
	if first := site.Frames()[0].File; !strings.Contains(first, "sync/") || !strings.Contains(site.String(), "site_test.go:") {
		t.Errorf("the stack begins in %s, and its site is %s", first, site)
	}
}

func BenchmarkHere(b *testing.B) {
	sites := new(core.Sites)
	b.ReportAllocs()
	for b.Loop() {
		below(sites, 10)
	}
}
