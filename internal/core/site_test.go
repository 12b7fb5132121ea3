package core_test

import (
	"strings"
	"testing"

	"github.com/tarn/tarn/internal/core"
)

func TestASiteNamesTheCaller(t *testing.T) {
	if got := new(core.Sites).Here().String(); !strings.Contains(got, t.Name()) {
		t.Errorf("the site is %s", got)
	}
}
