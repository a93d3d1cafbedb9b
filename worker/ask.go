//go:build linux

package worker

import (
	"context"
	"time"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// askInPlace returns the proxy's way to have requests opened while the job waits. It is called for one
// request at a time.
func (w *worker) askInPlace(now func() *segment, timeout time.Duration) func(context.Context, []*pb.NetworkRequest) bool {
	began, patient := time.Now(), true
	return func(ctx context.Context, requests []*pb.NetworkRequest) bool {
		r, c := now().run, now().recorder
		var wait time.Duration
		if patient {
			// The job must keep the time to end by itself, or it could not be held for a later approval.
			if wait = work.MaxAskWait; timeout > 0 && !r.isDetached() {
				wait = max(min(wait, (timeout-time.Since(began))/2), 0)
			}
		}
		for _, q := range requests {
			q.Path = c.masking.text(q.Path)
		}
		c.record() // the reviewer is to see what led to the request
		answer := &work.Ask{}
		ask := &work.Ask{Run: r.name, Requests: requests, PatienceMs: wait.Milliseconds(), Home: w.home}
		err := bus.Call(ctx, w.Conn, work.OnAsk, wait+callWait, ask, answer)
		patient = patient && err == nil && !answer.Unanswered
		return answer.Opened
	}
}
