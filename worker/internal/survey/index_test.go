package survey

import (
	"os"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/gitindex"
)

func TestSameIndex(t *testing.T) {
	for _, format := range []string{"sha1", "sha256"} {
		l := emptyLab(t)
		l.remove(".git")
		l.git("init", "--object-format="+format)
		l.write("a.txt", "a\n")
		l.write("d/old", "old\n")
		l.commit("first")
		staged := l.read(".git/index")
		l.must(os.Chtimes(l.path("d/old"), time.Unix(1e9, 0), time.Unix(1e9, 0)))
		l.git("status")
		if now := l.read(".git/index"); now == staged || !gitindex.Same([]byte(staged), []byte(now)) {
			t.Errorf("%s: the index was not refreshed, or that counts as a change", format)
		}
		l.write("a.txt", "b\n")
		l.git("add", "a.txt")
		if gitindex.Same([]byte(staged), []byte(l.read(".git/index"))) || gitindex.Same(nil, nil) {
			t.Errorf("%s: newly staged content, or no index at all, counts as the same", format)
		}
	}
}
