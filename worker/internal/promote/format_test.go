//go:build linux

package promote

import (
	"bytes"
	"errors"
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

// The fixtures are the journals of a batch whose process died after its last move. The
// first set has removed d/old and the second d, so a rollback must take the second first.
func TestRecoverABatchOfTheFirstJournalFormat(t *testing.T) {
	crashed := func(t *testing.T) (w *world, journals map[string][]byte) {
		w, journals = usual(t), map[string][]byte{}
		for _, set := range [][2]string{{"rm-file", "/d/old"}, {"rm-dir", "/d"}} {
			name := set[0]
			fixture, err := os.ReadFile("testdata/batch-v1-" + name + ".json")
			journals[name] = bytes.ReplaceAll(fixture, []byte("/workspace"), []byte(w.ws))
			ot.Check(t, errors.Join(err, os.WriteFile(w.path(journalDir, name), journals[name], 0o600),
				os.Mkdir(w.path(undoDir, name), 0o700), os.Rename(w.ws+set[1], w.path(undoDir, name, "0-0.old"))))
		}
		return w, journals
	}
	t.Run("without a receipt it is rolled back", func(t *testing.T) {
		w, _ := crashed(t)
		ot.Check(t, w.Recover())
		if got, err := os.ReadFile(w.ws + "/d/old"); string(got) != "old\n" {
			t.Errorf("d/old holds %q, %v", got, err)
		}
	})
	t.Run("the first receipt commits both", func(t *testing.T) {
		w, journals := crashed(t)
		ot.Check(t, errors.Join(os.WriteFile(w.path(receiptDir, "rm-file"), journals["rm-file"], 0o600),
			os.WriteFile(w.path(receiptDir, ".rm-dir"), journals["rm-dir"], 0o600), w.Recover()))
		_, err := os.Lstat(w.ws + "/d")
		wantErr(t, err, os.ErrNotExist)
		if already, err := w.Apply(Approved{Name: "rm-dir", Digest: "sha256:fixture"}); !already || err != nil {
			t.Errorf("the second set counts as applied: %t, %v", already, err)
		}
	})
}
