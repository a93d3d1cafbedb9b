package survey

import (
	"errors"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/work"
)

func TestOwnLogsAndBackupsAreNoWork(t *testing.T) {
	t.Parallel()
	s := newSitting(emptyLab(t))
	s.write("people.log", notes(0, 400))
	s.run(func() { s.write("test.log", notes(0, 400)); s.write("a.txt.bak", notes(0, 400)) })
	if asks, _, result := s.run(func() { s.write("test.log", "ok\n"); s.remove("a.txt.bak") }); asks != "" || len(result.Losses) > 0 {
		t.Errorf("it asks %q, and loses %v", asks, result.Losses)
	}
	if asks, _, _ := s.run(func() { s.write("people.log", "ok\n") }); asks != "lost" {
		t.Errorf("overwriting people's log asks %q", asks)
	}
}

func TestDroppingAStash(t *testing.T) {
	for name, people := range map[string]func(*sitting){
		"of the session's":        nil,
		"with people's file":      func(s *sitting) { s.write("theirs", "x\n") },
		"with people's edit":      func(s *sitting) { s.write("a.txt", s.read("a.txt")+"theirs\n") },
		"with what people staged": func(s *sitting) { s.write("a.txt", "theirs\n"); s.git("add", "a.txt"); s.write("a.txt", lines) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSitting(newLab(t))
			if people != nil {
				people(s)
			}
			s.run(func() { s.write("a.txt", s.read("a.txt")+"debug\n"); s.write("mine", notes(0, 400)) })
			s.run(func() { s.git("stash", "-u") })
			asks, _, result := s.run(func() { s.git("stash", "drop") })
			if strings.Contains(asks, "discard") != (people != nil) {
				t.Errorf("it asks %q", asks)
			}
			if people == nil && (asks != "" || len(result.Losses) != 2 || result.Losses[1].Lines != 400) {
				t.Errorf("it asks %q, and counts the session's work as %v", asks, result.Losses)
			}
		})
	}
}

func TestDroppedOwnCommitsCountAsTheSessionsWork(t *testing.T) {
	t.Parallel()
	s := newSitting(newLab(t))
	s.run(func() { s.write("mine", notes(0, 400)); s.commit("mine") })
	asks, _, result := s.run(func() { s.git("reset", "--hard", "HEAD~1") })
	if asks != "" || len(result.Losses) != 1 || result.Losses[0].Lines != 400 || !result.Losses[0].Own {
		t.Errorf("it asks %q, and loses %v", asks, result.Losses)
	}
	s.run(func() { s.write("draft", "x\n") })
	s.commit("people commit the session's file")
	if asks, _, _ := s.run(func() { s.git("reset", "--hard", "HEAD~1") }); !strings.Contains(asks, work.MarkHistoryLost) {
		t.Errorf("it asks %q", asks)
	}
}

func TestBaselinesAreStoredOnlyIfThereIsRoom(t *testing.T) {
	t.Parallel()
	s, reserved := newSitting(emptyLab(t)), 0
	s.write("notes", notes(0, 1000))
	s.memory.Reserve = func(int) error { return errors.New("no room") }
	if asks, _, _ := s.run(func() { s.write("notes", notes(0, 900)) }); asks != work.MarkUnmeasured {
		t.Errorf("without room it asks %q", asks)
	}
	s.memory.Reserve = func(bytes int) error { reserved += bytes; return nil }
	s.run(func() { s.write("notes", notes(0, 800)) })
	stored := 0
	for _, file := range (lab{t, s.memory.Baselines}).scan("") {
		stored += int(file.size)
	}
	if stored < 10_000 || reserved < stored {
		t.Errorf("%d bytes are stored, and %d were reserved", stored, reserved)
	}
}
