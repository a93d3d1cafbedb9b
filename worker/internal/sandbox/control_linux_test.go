package sandbox

import (
	"syscall"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/lane"
)

func TestASignalReachesAJobThatIsStarting(t *testing.T) {
	w := newWorld(t, lane.GVisor)
	for delay := time.Duration(0); delay < 8*time.Millisecond; delay += 500 * time.Microsecond {
		r := w.run(Job{Script: "sleep 600; touch never", CaptureState: true, Timeout: 10 * time.Second, OnStart: func(job Running) {
			time.AfterFunc(delay, func() { _ = job.Signal(syscall.SIGTERM) })
		}})
		if r.ExitCode != 128+int(syscall.SIGTERM) || r.Limit != "" || r.Stragglers > 0 {
			t.Errorf("after %v: code %d, limit %q, %d processes left", delay, r.ExitCode, r.Limit, r.Stragglers)
		}
	}
}
