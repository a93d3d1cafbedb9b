//go:build linux

package promote

import (
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/changeset"
	ot "github.com/airlock/airlock/worker/internal/changeset/overlaytest"
)

// fixtureRoot is where the fixture was made, which its digests cover. The test covers it in a mount namespace of its own.
const fixtureRoot = "/mnt"

// The fixture is a store and its workspace. The set "applied" has changed a.txt,
// removed d and made new, and has its undo data. The set "held" would change b.txt.
func TestUndoAndApplyFromTheFirstStoreFormat(t *testing.T) {
	ot.AsUser(t, func() {
		ot.Check(t, unix.Mount("tmpfs", fixtureRoot, "tmpfs", 0, "mode=755"))
		if out, err := exec.Command("tar", "-xpf", "testdata/store-v1.tar.gz", "-C", fixtureRoot).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		store, err := changeset.Open(fixtureRoot + "/store")
		ot.Check(t, err)
		p, err := New(store)
		ot.Check(t, err)
		ot.Check(t, p.Recover())
		_, err = p.Undo(Request{Name: "applied", Round: 1})
		ot.Check(t, err)
		_, err = p.Apply(Approved{Name: "held", Digest: "sha256:1d2f8a9deab46b14e5809a3ea92f8b90b24f2ea5198d85985aa883b8fc6d84bc"})
		ot.Check(t, err)
		for name, want := range map[string]string{"a.txt": "a\n", "b.txt": "held\n", "d/old": "old\n"} {
			if got, err := os.ReadFile(fixtureRoot + "/work/" + name); string(got) != want {
				t.Errorf("%s holds %q, %v", name, got, err)
			}
		}
		_, err = os.Lstat(fixtureRoot + "/work/new")
		wantErr(t, err, os.ErrNotExist)
	})
}
