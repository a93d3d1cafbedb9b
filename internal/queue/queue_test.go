package queue_test

import (
	"log/slog"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/queue"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/testkit"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T) (*node.Node, *redis.Client) {
	cfg := testkit.Stack(t, testkit.NoClickHouse)
	n, err := node.Connect(t.Context(), cfg, slog.New(slog.DiscardHandler))
	check(t, err)
	t.Cleanup(n.Close)
	options, err := redis.ParseURL(cfg.Redis.URL)
	check(t, err)
	client := redis.NewClient(options)
	t.Cleanup(func() { _ = client.Close() })
	return n, client
}

func serve(t *testing.T, n *node.Node) <-chan string {
	runs := make(chan string, 100)
	server, err := n.Queue.ServeRuns("w", "default", []string{pb.LaneGVisor}, 1, n.Log, func(_, run string) { runs <- run })
	check(t, err)
	t.Cleanup(func() { <-server.Stop() })
	return runs
}

func job(id, agent, session, priority string) *record.Job {
	return &record.Job{Attempt: 1, Request: &pb.Request{Session: session, Priority: priority}, Result: &pb.Result{Id: id, Agent: agent, Lane: pb.LaneGVisor}}
}

func want(t *testing.T, runs <-chan string, ids ...string) {
	t.Helper()
	for _, id := range ids {
		select {
		case got := <-runs:
			if got != id+"-1" {
				t.Fatalf("got %s, want %s", got, id)
			}
		case <-time.After(time.Minute):
			t.Fatalf("%s never came", id)
		}
	}
}

func TestAgentsSessionsAndPrioritiesTakeTurns(t *testing.T) {
	n, _ := open(t)
	ctx, q := t.Context(), n.Queue
	for _, j := range []*record.Job{
		job("A", "flood", "s", ""), job("B", "flood", "s", ""), job("C", "flood", "", ""), job("D", "flood", "", "low"), job("E", "flood", "", "high"),
		job("A", "flood", "s", ""), job("X", "other", "", "low"), job("Y", "other", "", "high"),
	} {
		check(t, q.Join(ctx, j, 2))
	}
	runs := serve(t, n)
	want(t, runs, "Y", "A", "C", "X")
	check(t, q.Leave(ctx, "flood", "C-1"))
	want(t, runs, "E")
	check(t, q.Leave(ctx, "flood", "E-1"))
	want(t, runs, "D") // B's session is still busy
	check(t, q.Leave(ctx, "flood", "D-1"))
	check(t, q.Leave(ctx, "flood", "A-1"))
	want(t, runs, "B")
}

// If asynq's dequeue script changed its keys, the waker would miss it and the server would spin.
func TestIdleServerDoesNotPoll(t *testing.T) {
	n, client := open(t)
	runs := serve(t, n)
	scripts := func() int {
		calls, _ := strconv.Atoi(regexp.MustCompile(`cmdstat_evalsha:calls=(\d+)`).FindStringSubmatch(client.Info(t.Context(), "commandstats").Val())[1])
		return calls
	}
	check(t, n.Queue.Join(t.Context(), job("A", "bot", "", ""), 1))
	want(t, runs, "A")
	before, began := scripts(), time.Now()
	time.Sleep(500 * time.Millisecond)
	const queues = 9 // each is looked at once a second, in case a signal was lost
	if calls := scripts() - before; calls > 3*queues*(int(time.Since(began).Seconds())+1) {
		t.Errorf("%d scripts ran while it was idle", calls)
	}
}

func TestRestoreAfterRedisLostEverything(t *testing.T) {
	n, client := open(t)
	j := job("A", "bot", "", "")
	check(t, n.Queue.Join(t.Context(), j, 1))
	check(t, client.FlushAll(t.Context()).Err())
	check(t, (&queue.Repair{Queue: n.Queue}).Restore(t.Context(), []*record.Job{j}, func(*record.Job) int { return 1 }))
	want(t, serve(t, n), "A")
}

func TestRateLimit(t *testing.T) {
	n, _ := open(t)
	for i := range 4 {
		wait, err := n.Queue.RateLimit(t.Context(), "bot", 3, 3*time.Hour)
		check(t, err)
		if (wait > 0) != (i == 3) || wait > time.Hour {
			t.Errorf("job %d must wait %s", i, wait)
		}
	}
}
