//go:build linux

package main

import (
	"crypto/rand"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/testkit/rig"
	"github.com/airlock/airlock/loadtest/internal/lab"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Each worker dies in turn, so that one of the deaths is that of the worker which serves the session.
func TestPushAndPullOutliveTheirWorker(t *testing.T) {
	s := start(t, lab.Shape{Producers: 2, Workers: 2, DiskSize: 256 << 20})
	dir, ws, workers := t.TempDir(), s.agent.Client.Workspace("s"), s.Of(lab.Worker)
	big := make([]byte, 8*protocol.MaxData)
	_, _ = rand.Read(big)
	rig.Write(t, filepath.Join(dir, "big"), string(big))
	for i := range 50 {
		rig.Write(t, fmt.Sprint(dir, "/src/", i), fmt.Sprintln(i))
	}
	o := client.TransferOptions{StateDir: t.TempDir()}
	killing := func(worker *lab.Process) client.TransferOptions {
		o := o
		o.Progress = func(done, total int64) {
			if done > total/3 {
				worker.Kill()
			}
		}
		return o
	}
	run := func(script string) {
		t.Helper()
		r := s.end(s.accept(&pb.Request{Session: "s", Command: script, IdempotencyKey: script, Wait: "0s"}).Id)
		if r.Status != pb.StatusCompleted || r.GetExitCode() != 0 {
			t.Fatal(r)
		}
	}

	pushed, err := ws.Push(s.ctx, dir, killing(workers[0]))
	if err != nil || workers[0].Alive() || pushed.Bytes != pushed.Impact.BytesWritten {
		t.Fatal(pushed, err)
	}
	s.first(lab.Producer).Kill()
	run("cat big src/7 > bigger; rm -r src")
	rig.Check(t, workers[0].Start(s.ctx))
	_, err = ws.Pull(s.ctx, dir, killing(workers[1]))
	if err != nil || workers[1].Alive() || rig.Read(dir+"/bigger") != string(big)+"7\n" || rig.Read(dir+"/src/7") != "<missing>" {
		t.Fatal(err)
	}
	run("cmp -n 1000 big bigger")
}
