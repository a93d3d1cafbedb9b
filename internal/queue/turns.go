package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/airlock/airlock/internal/record"
)

// An agent's runs take turns: only as many as its policy allows at once are in
// the shared queues, and one of each session. The rest wait in the agent's own
// line. That is what keeps a flood from one agent out of the others' way.

const agentsKey = "airlock:v1:agents"

func activeKey(agent string) string { return "airlock:v1:active:" + agent }

func waitingKey(agent string) string { return "airlock:v1:waiting:" + agent }

// turn changes an agent's line, and returns the entries whose turn has come.
// An entry is "run|session|queue"; run names sort by time.
var turn = redis.NewScript(`
local active, waiting, agents = KEYS[1], KEYS[2], KEYS[3]
local op, agent, run = ARGV[1], ARGV[2], ARGV[3]
if op == "join" then
  redis.call("HSET", agents, agent, ARGV[6])
  if redis.call("HEXISTS", active, run) == 0 then redis.call("ZADD", waiting, "NX", ARGV[5], ARGV[4]) end
else
  redis.call("HDEL", active, run)
end
local limit = tonumber(redis.call("HGET", agents, agent) or "1")
local sessions, busy, admitted = redis.call("HVALS", active), {}, {}
local count = #sessions
if count >= limit then return admitted end
for _, session in ipairs(sessions) do busy[session] = true end
for _, entry in ipairs(redis.call("ZRANGE", waiting, 0, 1023)) do
  local name, session = string.match(entry, "^([^|]*)|([^|]*)|")
  if session == "" or not busy[session] then
    busy[session] = true
    redis.call("ZREM", waiting, entry)
    redis.call("HSET", active, name, session)
    table.insert(admitted, entry)
    count = count + 1
    if count >= limit then break end
  end
end
if count == 0 then redis.call("HDEL", agents, agent) end
return admitted`)

func (q *Queue) turn(ctx context.Context, op, agent, run string, more ...any) error {
	keys := []string{activeKey(agent), waitingKey(agent), agentsKey}
	admitted, err := turn.Run(ctx, q.redis, keys, append([]any{op, agent, run}, more...)...).StringSlice()
	if err != nil {
		return fmt.Errorf("%s the line of %s: %w", op, agent, err)
	}
	for _, entry := range admitted {
		fields := strings.SplitN(entry, "|", 3)
		err = errors.Join(err, q.enqueue(ctx, fields[2], agent+"|"+fields[0], asynq.TaskID(fields[0])))
	}
	return err
}

// Join lines up a queued job, whose agent may run atOnce jobs. A repeat changes nothing.
func (q *Queue) Join(ctx context.Context, job *record.Job, atOnce int) error {
	session, rank := job.GetRequest().GetSession(), slices.Index(Priorities, priorityOf(job))
	if session != "" {
		rank = slices.Index(Priorities, "normal") // a session's jobs keep their order
	}
	return q.turn(ctx, "join", job.Agent(), job.Run(), entryOf(job), rank, max(atOnce, 1))
}

// Leave ends a run's turn, and lets the agent's next runs in. A background job calls it while it is still running.
func (q *Queue) Leave(ctx context.Context, agent, run string) error {
	return q.turn(ctx, "leave", agent, run)
}

// Withdraw removes the place and the task of a job that ended while it was
// queued. No worker may ever come to clear them.
func (q *Queue) Withdraw(ctx context.Context, job *record.Job) error {
	if err := q.redis.ZRem(ctx, waitingKey(job.Agent()), entryOf(job)).Err(); err != nil {
		return err
	}
	err := asynq.NewInspectorFromRedisClient(q.redis).DeleteTask(queueOf(job), job.Run())
	if errors.Is(err, asynq.ErrTaskNotFound) || errors.Is(err, asynq.ErrQueueNotFound) {
		err = nil
	}
	return errors.Join(err, q.Leave(ctx, job.Agent(), job.Run()))
}

func entryOf(job *record.Job) string {
	return job.Run() + "|" + job.GetRequest().GetSession() + "|" + queueOf(job)
}

// turns returns the runs whose turn it is, by agent.
func (q *Queue) turns(ctx context.Context) (map[string][]string, error) {
	agents, err := q.redis.HKeys(ctx, agentsKey).Result()
	if err != nil {
		return nil, err
	}
	turns := make(map[string][]string, len(agents))
	for _, agent := range agents {
		if turns[agent], err = q.redis.HKeys(ctx, activeKey(agent)).Result(); err != nil {
			return nil, err
		}
	}
	return turns, nil
}

// waiting returns the runs in an agent's line that are behind one whose turn it is.
func (q *Queue) waiting(ctx context.Context, agent string) (map[string]bool, error) {
	waiting := map[string]bool{}
	if active, err := q.redis.HLen(ctx, activeKey(agent)).Result(); err != nil || active == 0 {
		return waiting, err
	}
	entries, err := q.redis.ZRange(ctx, waitingKey(agent), 0, -1).Result()
	for _, entry := range entries {
		run, _, _ := strings.Cut(entry, "|")
		waiting[run] = true
	}
	return waiting, err
}

// rateLimit is a leaky bucket on Redis's clock, in microseconds.
var rateLimit = redis.NewScript(`
local time = redis.call("TIME")
local now, step, window = time[1] * 1000000 + time[2], tonumber(ARGV[1]), tonumber(ARGV[2])
local full = math.max(tonumber(redis.call("GET", KEYS[1]) or "0"), now) + step
if full - now > window then return full - now - window end
redis.call("SET", KEYS[1], string.format("%.0f", full), "PX", math.ceil(window / 1000) + 1)
return 0`)

// RateLimit counts one job against a rate of n in each window, shared by all
// producers. It returns how long the agent must wait, or 0 if the job may pass.
func (q *Queue) RateLimit(ctx context.Context, agent string, n int, window time.Duration) (time.Duration, error) {
	wait, err := rateLimit.Run(ctx, q.redis, []string{"airlock:v1:pace:" + agent}, window.Microseconds()/int64(n), window.Microseconds()).Int64()
	return time.Duration(wait) * time.Microsecond, err
}
