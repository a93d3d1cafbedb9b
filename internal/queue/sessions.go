package queue

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

func placeKey(agent, session string) string { return "airlock:v1:place:" + agent + "|" + session }

// NotePlace records which worker runs a session's background job. Call it before that job leaves its turn.
// The note lasts until every monitor has learned the same from the event log.
func (q *Queue) NotePlace(ctx context.Context, agent, session, worker string) error {
	return q.redis.Set(ctx, placeKey(agent, session), worker, 30*time.Second).Err()
}

// Place returns the worker that NotePlace has just named for a session, or "" if none is known.
func (q *Queue) Place(ctx context.Context, agent, session string) string {
	return q.redis.Get(ctx, placeKey(agent, session)).Val()
}

// Next counts from 1 for a session, on all producers together. It starts over after until, or if Redis loses its data.
func (q *Queue) Next(ctx context.Context, agent, session string, until time.Time) (int64, error) {
	key := "airlock:v1:count:" + agent + "|" + session
	var count *redis.IntCmd
	_, err := q.redis.TxPipelined(ctx, func(p redis.Pipeliner) error {
		count = p.Incr(ctx, key)
		return p.ExpireAt(ctx, key, until).Err()
	})
	return count.Val(), err
}
