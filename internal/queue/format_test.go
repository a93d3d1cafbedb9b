package queue_test

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/queue"
)

// The fixture is what Redis held, as one command a line: run A in its turn, run
// B behind it in their session, and the promotion of job P.
func TestServesAQueueOfFormat1(t *testing.T) {
	n, client := open(t)
	fixture, err := os.ReadFile("testdata/redis-v1.txt")
	check(t, err)
	for line := range strings.Lines(string(fixture)) {
		var command []any
		for _, quoted := range strings.Split(strings.TrimSpace(line), "\t") {
			word, err := strconv.Unquote(quoted)
			check(t, err)
			command = append(command, word)
		}
		check(t, client.Do(t.Context(), command...).Err())
	}
	var turns []string
	active := func(run string) bool { turns = append(turns, run); return true }
	if err := (&queue.Repair{Queue: n.Queue}).EndTurns(t.Context(), active, nil); err != nil || !slices.Equal(turns, []string{"A-1"}) {
		t.Fatalf("the turns are %v, %v", turns, err)
	}
	runs := serve(t, n)
	want(t, runs, "A")
	check(t, n.Queue.Leave(t.Context(), "bot", "A-1"))
	want(t, runs, "B")

	promoted := make(chan string, 1)
	server, err := n.Queue.ServePromotions("default", n.Log, func(id string) { promoted <- id })
	check(t, err)
	defer func() { <-server.Stop() }()
	select {
	case id := <-promoted:
		if id != "P" {
			t.Errorf("job %q was promoted", id)
		}
	case <-time.After(time.Minute):
		t.Error("the promotion never came")
	}
}
