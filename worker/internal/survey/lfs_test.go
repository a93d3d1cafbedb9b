package survey

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/work"
	"github.com/airlock/airlock/worker/internal/survey/internal/gitread"
)

func TestLFSKeepsOnlyWhatItsStoreHas(t *testing.T) {
	t.Parallel()
	for _, intact := range []bool{true, false} {
		l := newLab(t)
		l.git("lfs", "install", "--local")
		l.write(".gitattributes", "*.bin filter=lfs\n")
		l.write("x.bin", lines)
		l.commit("lfs")
		objects, _ := filepath.Glob(l.path(".git/lfs/objects/*/*/*"))
		if !intact {
			l.write(objects[0][len(l.dir):], "junk")
		}
		changes, _ := l.survey(func() { l.write("x.bin", "other\n") })
		if got := l.marked(changes, "x.bin", work.MarkInGit); got != intact {
			t.Errorf("with an intact object %t, the file counts as in git: %t", intact, got)
		}
	}
}

// A job can put a file of holes in the store, which would take hours to hash.
func TestHashingForLFSEndsAtTheDeadline(t *testing.T) {
	t.Parallel()
	l := emptyLab(t)
	l.write("holes", "")
	l.must(os.Truncate(l.path("holes"), 1<<40))
	files := gitread.Files{FS: os.DirFS("/"), Deadline: time.Now().Add(50 * time.Millisecond)}
	if sum, _ := sha256Of(files, l.path("holes")); sum != "" {
		t.Errorf("it was read to its end, and has the hash %s", sum)
	}
}
