package main

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tarn/tarn/examples/cluster/messages"
)

func runCommand(t *testing.T, args ...string) (string, error) {
	var out strings.Builder
	command := demoCommand()
	command.SetArgs(append([]string{}, args...))
	command.SetOut(&out)
	command.SilenceErrors = true
	err := command.ExecuteContext(t.Context())
	return out.String(), err
}

func TestEveryTurnIsVerifiedThoughANodeIsKilled(t *testing.T) {
	t.Parallel()
	out, err := runCommand(t)
	t.Log("\n" + out)
	must(t, err)
	if n := strings.Count(out, " is process "); n != 3 {
		t.Errorf("%d processes started, want 3", n)
	}
	killed := regexp.MustCompile(`(?m)^killed (\S+)$`).FindAllStringSubmatch(out, -1)
	if len(killed) != 1 || !strings.Contains(out, "\n"+killed[0][1]+" answered ") {
		t.Error("want the death of one node, which had answered turns")
	}
	if !regexp.MustCompile(`(?m)^384 turns verified: \d+ passed on, [1-9]\d* rebuilt`).MatchString(out) {
		t.Error("want 24 times 16 verified turns, some of them rebuilt")
	}
}

func TestTheDemoUsesANamedEtcdAndLeavesNoMemberInIt(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	out, err := runCommand(t, "--etcd", f.network.etcd[0], "--lease=10m", "--nodes=2", "--kill=false", "--conversations=4", "--turns=2")
	must(t, err)
	if !strings.Contains(out, "\n8 turns verified") {
		t.Errorf("want 8 verified turns:\n%s", out)
	}
	keys, err := f.etcd.Get(patient(t), "/tarn-cluster", clientv3.WithPrefix())
	must(t, err)
	if keys.Count != 0 || keys.Header.Revision == 1 {
		t.Errorf("%d members at revision %d, want none, after some changes", keys.Count, keys.Header.Revision)
	}
}

func TestAWrongAnswerIsNoticed(t *testing.T) {
	for _, answer := range []*messages.Answer{{Digest: 8, Applied: 3}, {Digest: 7, Applied: 4}} {
		if err := verify(answer, 7, 3); !errors.Is(err, errWrongAnswer) {
			t.Errorf("%v: got %v", answer, err)
		}
	}
}
