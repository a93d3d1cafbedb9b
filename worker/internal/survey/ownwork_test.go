package survey

import (
	"strings"
	"testing"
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
