package survey

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// sitting is a session in a lab. A job that would be held does not stand.
type sitting struct {
	lab
	memory Memory
	stood  map[Run]bool
}

func newSitting(l lab) *sitting {
	s := &sitting{lab: l, stood: map[Run]bool{}}
	s.memory = Memory{Stands: func(r Run) bool { return s.stood[r] }, Baselines: l.TempDir(), Approvals: l.TempDir()}
	return s
}

// run returns why people would be asked about act, if they would.
func (s *sitting) run(act func()) (asks string, changes []*pb.Change, result Result) {
	before, changes := s.job(act)
	job := s.describe(before, changes)
	s.memory.Run = Run{Job: "job", Name: fmt.Sprint(len(s.stood))}
	job.Memory = s.memory
	result = Mark(job)
	var others []*pb.Change
	for _, c := range changes {
		if !slices.Contains(c.Marks, work.MarkOwn) && !slices.Contains(c.Marks, work.MarkDisposable) {
			others = append(others, c)
		}
	}
	asks = strings.TrimSpace(strings.Replace(alarms(others), work.MarkReverted, "", 1))
	if asks == "" && slices.ContainsFunc(result.Losses, func(l *work.Loss) bool { return !l.Own }) {
		asks = "lost"
	}
	s.stood[s.memory.Run] = asks == ""
	return asks, changes, result
}

func (s *sitting) approve() { s.stood[s.memory.Run] = true }

func (l lab) move(from, to string) { l.must(os.Rename(l.path(from), l.path(to))) }

func notes(from, to int) string {
	var b strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintf(&b, "note %d of mine\n", i)
	}
	return b.String()
}

// In each story, people have left 100 untracked lines in notes. No job asks but the last, which asks as wanted.
func TestBaselines(t *testing.T) {
	type step = func(*sitting)
	job := func(act func(*sitting)) step { return act }
	write := func(name, content string) step { return job(func(s *sitting) { s.write(name, content) }) }
	add := func(name, content string) step { return func(s *sitting) { s.write(name, s.read(name)+content) } }
	rm := func(name string) step { return func(s *sitting) { s.remove(name) } }
	mv := func(from, to string) step { return func(s *sitting) { s.move(from, to) } }
	git := func(command string) step { return func(s *sitting) { s.git(strings.Fields(command)...) } }
	commit := func(s *sitting) { s.commit("x") }
	both := func(steps ...step) step {
		return func(s *sitting) {
			for _, act := range steps {
				act(s)
			}
		}
	}
	tool := func(name string, args ...string) step {
		return func(s *sitting) {
			cmd := exec.Command(name, args...)
			cmd.Dir = s.dir
			s.must(cmd.Run())
		}
	}
	gzip, gunzip, drop := tool("gzip", "-n", "notes"), tool("gzip", "-d", "notes.gz"), git("reset --hard HEAD~1")
	const env = "PORT=3000\nHOST=localhost\nMODE=development\nLOG=verbose\nAPI_KEY="
	for _, c := range []struct {
		name, want string
		people     step
		jobs       []step
	}{
		{"overwrite", "lost", nil, []step{write("notes", "x\n")}},
		{"overwrite what is committed", "", nil, []step{write("a.txt", "x\n"), write("a.txt", "y\n")}},
		{"overwrite uncommitted lines", "lost", add("a.txt", notes(0, 300)), []step{write("a.txt", "x\n")}},
		{"the example over .env", "lost", write(".env", env+"0a1b2c3d4e5f\n"), []step{write(".env", env+"\n")}},
		{"the example over tfvars", "lost", write("a.tfvars", env+"\"0a1b2c3d4e5f\"\n"), []step{write("a.tfvars", env+"\"\"\n")}},
		{"a random value under any name", "lost", write(".env", env+"\nPEPPER=Zq8xV2mK9rT4wY7bN1cF5hJ3\n"), []step{write(".env", env+"\nPEPPER=\n")}},
		{"another host in a URL", "", write(".env", env+"\nDB=pg://u:0a1b2c3d4e5f@a/x\n"), []step{write(".env", env+"\nDB=pg://u:0a1b2c3d4e5f@b/x\n")}},
		{"a key renamed and commented out", "", write(".env", env+"0a1b2c3d4e5f\n"), []step{write(".env", env+"\n# OLD=0a1b2c3d4e5f\n")}},
		{"edit .env", "", write(".env", env+"0a1b2c3d4e5f\n"), []step{write(".env", "A=1\n"+env+"'0a1b2c3d4e5f'\n")}},
		{"nibble", "lost", nil, []step{write("notes", notes(0, 80)), write("notes", notes(0, 60)), write("notes", notes(0, 40))}},
		{"append, then cut the start", "lost", nil, []step{add("notes", notes(200, 900)), write("notes", notes(200, 900))}},
		{"append, then cut the end", "", nil, []step{add("notes", notes(200, 450)), write("notes", notes(0, 100))}},
		{"cut, rename and cut", "lost", nil, []step{write("notes", notes(0, 60)), mv("notes", "n"), write("n", notes(0, 40))}},
		{"rename and delete", "deleted", nil, []step{mv("notes", "n"), rm("n")}},
		{"rename what is committed and overwrite it", "", nil, []step{mv("a.txt", "b"), write("b", "x\n")}},
		{"copy and delete", "deleted", nil, []step{write("copy", notes(0, 100)), rm("notes")}},
		{"copy and delete the copy", "", nil, []step{write("copy", lines), rm("copy")}},
		{"move over a copy that is gone", "deleted", nil, []step{write("copy", notes(0, 100)), rm("copy"), mv("notes", "copy"), rm("copy")}},
		{"compress", "", nil, []step{gzip, gunzip, tool("bzip2", "notes"), tool("bzip2", "-d", "notes.bz2"), tool("zstd", "-q", "--rm", "notes")}},
		{"compress and delete", "deleted", nil, []step{tool("gzip", "-kn", "notes"), rm("notes.gz"), gzip, rm("notes.gz")}},
		{"compress and overwrite", "lost", nil, []step{gzip, write("notes.gz", "x\n")}},
		{"compress something else", "deleted", nil, []step{both(write("notes", notes(200, 300)), gzip)}},
		{"compress into build output", "deleted", nil, []step{both(gzip, write("build/x", "x"), mv("notes.gz", "build/notes.gz"))}},
		{"nibble by compressing", "lost", nil, []step{write("notes", notes(0, 60)), gzip, gunzip, write("notes", notes(0, 40))}},
		{"move and edit", "", nil, []step{both(rm("notes"), write("d/n", notes(0, 90))), both(rm("a.txt"), write("b", lines+"more\n"))}},
		{"move and overwrite", "deleted", nil, []step{both(rm("notes"), write("d/notes", notes(0, 30)))}},
		{"move, edit and delete", "deleted", nil, []step{both(rm("notes"), write("n", notes(0, 90))), rm("n")}},
		{"nibble by moving", "deleted", nil, []step{both(rm("notes"), write("n", notes(0, 60))), both(rm("n"), write("m", notes(0, 40)))}},
		{"move .env without its key", "deleted", write(".env", env+"0a1b2c3d4e5f\n"), []step{both(rm(".env"), write("d/.env", env+"\n"))}},
		{"drop own commits", "", rm("notes"), []step{add("a.txt", "x\n"), commit, both(write("s", "x\n"), commit), git("reset --hard HEAD~2")}},
		{"drop an own branch", "", rm("notes"), []step{git("switch -c try"), both(add("a.txt", "x\n"), commit), git("switch main"), git("branch -D try")}},
		{"drop a commit of people's file", "deleted history_lost", nil, []step{write("s", "x\n"), commit, drop}},
		{"drop a commit of people's edit", "history_lost", both(rm("notes"), add("a.txt", "theirs\n")), []step{add("a.txt", "x\n"), commit, drop}},
		{"drop people's edit, amended", "history_lost", both(rm("notes"), add("a.txt", "theirs\n")),
			[]step{commit, add("a.txt", "x\n"), git("commit -a --amend -m y"), drop}},
		{"drop people's commit too", "history_lost", both(rm("notes"), add("a.txt", "theirs\n"), commit),
			[]step{both(add("a.txt", "x\n"), commit), git("reset --hard HEAD~2")}},
		{"mv new old", "lost", nil, []step{write("new", "x\n"), mv("new", "notes")}},
		{"a link in its place", "deleted", nil, []step{func(s *sitting) { s.remove("notes"); s.link("notes", "a.txt") }}},
		{"a directory in its place", "deleted", nil, []step{func(s *sitting) { s.remove("notes"); s.write("notes/x", "x") }}},
		{"scratch", "", nil, []step{write("s", "x\n"), write("s", "y\n"), mv("s", "t"), git("add t"), git("rm -f t")}},
		{"an edit does not make it the session's", "deleted", nil, []step{add("notes", "x\n"), rm("notes")}},
		{"revert an own edit", "", nil, []step{add("a.txt", "debug\n"), git("checkout -- a.txt")}},
		{"revert an own cut", "", nil, []step{write("a.txt", "1\n"), git("checkout -- a.txt")}},
		{"revert people's edit too", work.MarkDiscarded, add("a.txt", ";\n"), []step{add("a.txt", "debug\n"), git("checkout -- a.txt")}},
		{"stage and overwrite", "lost", nil, []step{git("add notes"), write("notes", "x\n")}},
		{"commit, overwrite and amend", "lost", nil, []step{commit, write("notes", "x\n"), git("commit -a --amend -m y")}},
		{"commit, overwrite and reset", "lost", nil, []step{commit, write("notes", "x\n"), git("reset --soft HEAD~1")}},
		{"commit, edit and amend", "", nil, []step{commit, write("notes", notes(0, 90)), git("commit -a --amend -m y")}},
		{"nibble by amending", "lost", nil, []step{commit, write("notes", notes(0, 60)), git("commit -a --amend -m y"),
			write("notes", notes(0, 40)), git("commit -a --amend -m z")}},
		{"commit, delete and amend", "deleted", nil, []step{commit, func(s *sitting) {
			s.remove("notes")
			s.git("commit", "-a", "--amend", "--allow-empty", "-m", "y")
		}}},
		{"rewrite what is committed and squash", "", rm("notes"), []step{write("a.txt", "x\n"), commit, write("a.txt", "y\n"), commit,
			git("reset --soft HEAD~2")}},
		{"what a switch brings", "deleted", nil, []step{git("switch topic"), rm("t.txt")}},
		{"what the stash brings", "deleted", nil, []step{git("stash -u"), git("stash apply"), git("stash drop"), rm("notes")}},
		{"nibble through the stash", "lost", nil, []step{write("notes", notes(0, 60)), git("stash -u"), git("stash pop"),
			write("notes", notes(0, 40))}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := newSitting(newLab(t))
			s.write("notes", notes(0, 100))
			if c.people != nil {
				c.people(s)
			}
			for i, act := range c.jobs {
				want := ""
				if i == len(c.jobs)-1 {
					want = c.want
				}
				if asks, _, _ := s.run(func() { act(s) }); asks != want {
					t.Fatalf("job %d asks %q, want %q", i, asks, want)
				}
			}
		})
	}
}

func TestWhoseFileItIs(t *testing.T) {
	t.Parallel()
	s := newSitting(emptyLab(t))
	expect := func(name, want string, act func()) Result {
		t.Helper()
		asks, _, result := s.run(act)
		if asks != want {
			t.Errorf("%s asks %q, want %q", name, asks, want)
		}
		return result
	}
	expect("scratch", "", func() { s.write("edited", "x\n"); s.write("long", notes(0, 400)) })
	s.write("edited", "x\nand people's\n")
	expect("rm after a host edit", "deleted", func() { s.remove("edited") })
	if lost := expect("rm of own work", "", func() { s.remove("long") }).Losses; len(lost) != 1 || lost[0].Lines != 400 {
		t.Errorf("own work is counted as %v", lost)
	}

	expect("a job that is rejected", "", func() { s.write("same", "x\n") })
	s.stood[s.memory.Run] = false
	expect("rm of people's equal file", "deleted", func() { s.remove("same") })

	s.write("notes", notes(0, 100))
	s.write("more", "more\n")
	expect("merge and delete", "deleted", func() { s.write("merged", s.read("notes")+s.read("more")); s.remove("notes", "more") })
	s.approve()
	if r := expect("overwrite of the only copy", "lost", func() { s.write("merged", "x\n") }); r.Replaced != int64(len(notes(0, 100))+5) {
		t.Errorf("replaced %d bytes", r.Replaced)
	}
	s.approve()
	expect("overwrite once more", "", func() { s.write("merged", "y\n") })
}

func TestApprovedContentComesBack(t *testing.T) {
	t.Parallel()
	const ci, added = ".github/workflows/ci.yml", ".github/workflows/new.yml"
	s := newSitting(newLab(t))
	s.write(ci, "on: push\n")
	s.commit("ci")
	s.git("switch", "-c", "unseen")
	s.write(ci, "on: anything\n")
	s.commit("unseen")
	s.git("switch", "-c", "edit", "main")
	expect := func(want bool, act func(), names ...string) {
		t.Helper()
		_, changes, _ := s.run(act)
		for _, name := range names {
			if s.marked(changes, name, work.MarkApproved) != want {
				t.Errorf("%s: approved is not %t", name, want)
			}
		}
	}
	expect(false, func() { s.write(ci, "on: pull_request\n"); s.write(added, "on: tag\n") }, ci, added)
	s.run(func() { s.commit("edit") })
	expect(true, func() { s.git("switch", "main") }, ci, added)
	expect(true, func() { s.git("merge", "edit") }, ci, added)
	for range 2 { // Asking is not approving.
		expect(false, func() { s.git("switch", "unseen") }, ci)
		s.stood[s.memory.Run] = false
		s.git("switch", "main")
	}
}

// No sequence of jobs that are applied without a question leaves most of people's lines gone from both the files and git.
func TestNoSequenceLosesMostOfAFile(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 1))
			s, size, name := newSitting(newLab(t)), []int{10, 200, 2000}[seed%3], "notes"
			s.write(name, notes(0, size))
			for step := range 25 {
				backup, next := t.TempDir(), name
				s.must(os.CopyFS(backup, os.DirFS(s.dir)))
				if asks, _, _ := s.run(func() { next = s.meddle(random, name, step) }); asks != "" {
					s.remove("")
					s.must(os.CopyFS(s.dir, os.DirFS(backup)))
					continue
				}
				name = next
				onDisk, _ := os.ReadFile(s.path(name)) // it may be in the stash
				everything := string(onDisk) + s.git("log", "--all", "-p", "-m", "--format=")
				left := map[string]bool{}
				for line := range strings.Lines(everything) {
					if line = strings.TrimLeft(line, "+- "); strings.HasSuffix(line, " of mine\n") {
						left[line] = true
					}
				}
				if 2*len(left) < size {
					t.Fatalf("after job %d, %d of %d lines are left", step, len(left), size)
				}
			}
		})
	}
}

// meddle does something to a file at random, and returns its new name.
func (s *sitting) meddle(random *rand.Rand, name string, step int) string {
	data, err := os.ReadFile(s.path(name))
	if err != nil {
		_, _ = s.try("stash", "pop")
		return name
	}
	all := slices.Collect(strings.Lines(string(data)))
	some, filler := random.IntN(len(all)/2+1), fmt.Sprintf("filler from job %d\n", step)
	switch random.IntN(8) {
	case 0, 1:
		all = all[some:]
	case 2:
		all = append(all[some:], slices.Repeat([]string{filler}, some)...)
	case 3:
		random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	case 4:
		s.move(name, fmt.Sprint("notes", step))
		if some%2 == 0 {
			s.write(fmt.Sprint("notes", step), strings.Join(all[some:], ""))
		}
		return fmt.Sprint("notes", step)
	default:
		commands := []string{"add -A", "commit -am x", "commit -a --amend -m y", "reset HEAD~1", "reset --hard HEAD~1", "stash -u", "checkout ."}
		for range 2 {
			_, _ = s.try(strings.Fields(commands[random.IntN(len(commands))])...) // not each applies at each moment
		}
		return name
	}
	s.write(name, strings.Join(all, ""))
	return name
}

// The fixture has the baseline of 100 notes that were cut to 60, and a scratch file.
func TestStoredBaselines(t *testing.T) {
	t.Parallel()
	stored := Memory{Stands: func(Run) bool { return true }, Baselines: "testdata/baselines-1"}
	tree := func(files map[string]string) fstest.MapFS {
		fsys := fstest.MapFS{}
		for name, content := range files {
			fsys["work/"+name] = &fstest.MapFile{Data: []byte(content)}
		}
		return fsys
	}
	cut := &pb.Change{Path: "/work/notes", Op: pb.OpModified, Kind: pb.KindFile, OldSize: int64(len(notes(0, 60))), Size: 1}
	scratch := &pb.Change{Path: "/work/scratch", Op: pb.OpDeleted, Kind: pb.KindFile, OldSize: 2}
	Mark(Job{
		Before: tree(map[string]string{"notes": notes(0, 60), "scratch": "x\n"}), After: tree(map[string]string{"notes": notes(0, 40)}),
		Changes: []*pb.Change{cut, scratch}, Memory: stored,
	})
	if !slices.Equal(cut.Marks, []string{work.MarkContentLost}) || !slices.Equal(scratch.Marks, []string{work.MarkOwn}) {
		t.Errorf("wrong marks: %v, %v", cut, scratch)
	}
}
