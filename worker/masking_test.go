//go:build linux

package worker

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/secrets"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestOutputEndsOnceThereIsMoreThanCanBeMasked(t *testing.T) {
	var found knownSecrets
	var out strings.Builder
	killed := false
	m := &masking{search: func() knownSecrets { return found }, kill: func() { killed = true }}
	for _, err := range []error{nil, errors.New("too many"), nil} {
		found.err = err
		m.expire()
		_, _ = fmt.Fprintln(m.guard(&out), err)
	}
	if _, err := m.state(); out.String() != "<nil>\n" || !killed || err == nil {
		t.Errorf("%q, killed: %t, %v", out.String(), killed, err)
	}
}

func TestAPolicyThatListsTheRootHasItSearched(t *testing.T) {
	dir, err := os.MkdirTemp("/var/tmp", "decoy") // a job has a /tmp of its own
	if err := errors.Join(err, os.WriteFile(dir+"/.env", []byte("TOKEN=far-away-value\n"), 0o600)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	m := policy.Mounts{Listed: []string{"/"}}
	for _, pattern := range []string{"/*", "/var/*", "/var/tmp/*"} {
		others, _ := filepath.Glob(pattern)
		m.Deny = append(m.Deny, slices.DeleteFunc(others, func(other string) bool { return fspath.Within(dir, other) })...)
	}
	if got := new(worker).secretsIn(m); got.err != nil || !slices.Equal(got.values, []secrets.Value{{Text: "far-away-value"}}) {
		t.Errorf("%d values, %v", len(got.values), got.err)
	}
}

func TestASessionsVariablesKeepAValueMaskedThatNoFileHas(t *testing.T) {
	p := planFor(&pb.Request{})
	p.state.Env = map[string][]byte{"OWN_KEY": []byte("typed-by-the-agent")}
	p.state.Variables = map[string][]byte{"line": []byte("** DB=from-a-file-123 # mine")}
	noteMasked(&p.state, secrets.NewMasker([]secrets.Value{{Text: "from-a-file-123"}}))
	if got := new(worker).secretsOf(p).values; secrets.NewMasker(got).Text("from-a-file-123 typed-by-the-agent **") != "*************** typed-by-the-agent **" {
		t.Errorf("%v", got)
	}
}
