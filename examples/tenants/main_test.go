package main

import (
	"io"
	"regexp"
	"strings"
	"testing"
)

func TestTenantsAreServedThroughSpillsCancellationsAndACrash(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Fatal(err)
	}
	for pattern, least := range map[string]int{
		`(chat  |search) session \d: 7 steps correct, \d cancelled, finished`: 6,
		`batch  session 6: 4 steps correct, \d cancelled, crashed`:            1,
		`1 cancelled`:                   1,
		`and [1-9]\d* KiB were spilled`: 1,
	} {
		if n := len(regexp.MustCompile(pattern).FindAllString(out.String(), -1)); n < least {
			t.Errorf("%d lines match %q, want at least %d, in:\n%s", n, pattern, least, &out)
		}
	}
}

func TestDemandIsTwiceTheBudget(t *testing.T) {
	if demand := weightsSize + len(tenants)*sessionsEach*(workspaceSize+cacheSize); demand < 2*budget {
		t.Errorf("the demand is %d bytes, and the budget %d", demand, budget)
	}
}

func TestWrongResultIsCaught(t *testing.T) {
	weights := []uint32{1, 2, 3}
	s := &session{rows: reference(weights, 0)}
	s.rows[len(s.rows)-1]++
	if check(io.Discard, s, weights) == nil {
		t.Error("a wrong word passed")
	}
}
