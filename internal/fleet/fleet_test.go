package fleet

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/airlock/airlock/internal/work"
)

// The rules run on a made-up clock. loadtest/faults kills, pauses and cuts off real processes.

// pass lets time go by, in which this process hears itself and the given workers.
func pass(f *Fleet, d time.Duration, beating ...*work.Node) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(min(beatEvery, time.Until(end))) {
		f.onEcho(nil)
		for _, node := range beating {
			f.note(node)
		}
	}
}

func watching(t *testing.T, test func(t *testing.T, f *Fleet, w *work.Node, claimed time.Time)) {
	synctest.Test(t, func(t *testing.T) {
		f, w, claimed := &Fleet{workers: map[string]heard{}}, &work.Node{Id: "w", Running: []string{"A-1"}}, time.Now()
		pass(f, time.Hour, w)
		if f.Dead("w", claimed) || f.Dropped("w", "A-1", claimed) || len(f.Workers("")) != 1 {
			t.Fatal("a worker lost a long job while it kept beating")
		}
		test(t, f, w, claimed)
	})
}

// A job must run again within 15 s. Half of that is left for the monitors' sweep and the queue.
func TestSilenceIsDeathWithinHalfThePromisedTime(t *testing.T) {
	watching(t, func(t *testing.T, f *Fleet, _ *work.Node, claimed time.Time) {
		pass(f, 3*beatEvery)
		if f.Dead("w", claimed) {
			t.Error("three missed beats were enough")
		}
		pass(f, 15*time.Second/2-3*beatEvery)
		if !f.Dead("w", claimed) || len(f.Workers("")) != 0 {
			t.Error("it still counts as alive")
		}
	})
}

func TestProcessThatWasDeafDeclaresNobodyDead(t *testing.T) {
	watching(t, func(t *testing.T, f *Fleet, _ *work.Node, claimed time.Time) {
		time.Sleep(time.Minute)
		if f.Dead("w", claimed) {
			t.Error("it judged while it could not hear itself")
		}
		pass(f, DeadAfter)
		if f.Dead("w", claimed) {
			t.Error("it counted the time in which it was deaf")
		}
		pass(f, beatEvery)
		if !f.Dead("w", claimed) {
			t.Error("it never judged again")
		}
	})
}

func TestGoodbyeIsFinalAndAnUnlistedRunIsDropped(t *testing.T) {
	watching(t, func(t *testing.T, f *Fleet, w *work.Node, claimed time.Time) {
		if !f.Dropped("w", "B-1", claimed) || f.Dropped("w", "B-1", time.Now().Add(-2*beatEvery)) {
			t.Error("only a run that the beats have long left out is dropped")
		}
		f.note(&work.Node{Id: "w", Gone: true})
		f.note(w)
		if !f.Dead("w", time.Now()) {
			t.Error("a late beat undid the goodbye")
		}
	})
}
