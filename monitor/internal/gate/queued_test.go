package gate

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestAQueuedJobExpiresWithItsCause(t *testing.T) {
	now := time.Unix(1e9, 0)
	for _, c := range []struct {
		status, pool     string
		waited, unserved time.Duration
		want             string
	}{
		{pb.StatusQueued, "default", 23 * time.Hour, 0, ""},
		{pb.StatusQueued, "default", 23 * time.Hour, 9 * time.Minute, ""},
		{pb.StatusQueued, "default", 24 * time.Hour, 0, "its turn did not come"},
		{pb.StatusQueued, "defualt", time.Hour, 10 * time.Minute, `the pool "defualt"`},
		{pb.StatusQueued, "", time.Hour, 10 * time.Minute, "no worker served the gvisor lane"},
		{pb.StatusRunning, "default", 48 * time.Hour, time.Hour, ""},
	} {
		job := &record.Job{Pool: c.pool, QueuedAt: timestamppb.New(now.Add(-c.waited)), Result: &pb.Result{Status: c.status, Lane: pb.LaneGVisor}}
		expired := ExpireQueued(job, Wait{Unserved: c.unserved, Expiry: 24 * time.Hour, UnservedExpiry: 10 * time.Minute, Now: now})
		r := job.Result
		if expired != (c.want != "") || expired != (r.Status == pb.StatusExpired) || !strings.Contains(r.GetError().GetMessage(), c.want) {
			t.Errorf("%+v: %v", c, r)
		}
	}
}
