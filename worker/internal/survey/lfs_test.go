package survey

import (
	"path/filepath"
	"testing"

	"github.com/airlock/airlock/internal/work"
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
