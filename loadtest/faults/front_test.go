//go:build linux

package main

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/testkit/rig"
	"github.com/airlock/airlock/loadtest/internal/lab"
)

// frontUser calls the HTTP front of any producer, with one key and at most one sandbox.
type frontUser struct {
	*site
	key, sandbox string
}

func (u frontUser) call(producer *lab.Process, method, path, kind string, body []byte) io.ReadCloser {
	u.t.Helper()
	q, err := http.NewRequestWithContext(u.ctx, method, "http://"+producer.Address+":8080"+path, bytes.NewReader(body))
	rig.Check(u.t, err)
	q.Header = http.Header{"X-Api-Key": {u.key}, "E2b-Sandbox-Id": {u.sandbox}, "Content-Type": {kind}}
	answer, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(q) // never through a proxy
	rig.Check(u.t, err)
	u.t.Cleanup(func() { _ = answer.Body.Close() })
	if answer.StatusCode > 299 {
		text, _ := io.ReadAll(answer.Body)
		u.t.Fatalf("%s %s: %s %s", method, path, answer.Status, text)
	}
	return answer.Body
}

// streamed is one message of a process's stream. The last has no event.
type streamed struct {
	Error json.RawMessage
	Event struct {
		Start     struct{ PID uint32 }
		Data      struct{ Stdout []byte }
		End       *struct{ ExitCode int }
		Keepalive *struct{}
	}
}

// stream makes a call that Connect frames, and returns what reads its messages.
func (u frontUser) stream(producer *lab.Process, method string, request any) (next func() streamed) {
	data, err := json.Marshal(request)
	rig.Check(u.t, err)
	framed := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(data))), data...)
	body := u.call(producer, "POST", "/process.Process/"+method, "application/connect+json", framed)
	return func() streamed {
		for {
			var m streamed
			var head [5]byte
			_, err := io.ReadFull(body, head[:])
			data, readErr := io.ReadAll(io.LimitReader(body, int64(binary.BigEndian.Uint32(head[1:]))))
			rig.Check(u.t, cmp.Or(err, readErr, json.Unmarshal(data, &m)))
			if m.Event.Keepalive == nil {
				return m
			}
		}
	}
}

func (u frontUser) start(producer *lab.Process, command string) (pid uint32, next func() streamed) {
	next = u.stream(producer, "Start", map[string]any{"stdin": false, "process": map[string]any{"cmd": "/bin/bash", "args": []string{"-l", "-c", command}}})
	return next().Event.Start.PID, next
}

// staysOnOneWorker starts a new sandbox's processes at once, through every producer.
func (u frontUser) staysOnOneWorker() {
	const processes = 8
	producers := u.Of(lab.Producer)
	var box struct{ SandboxID string }
	rig.Check(u.t, json.NewDecoder(u.call(producers[0], "POST", "/v2/sandboxes", "application/json", nil)).Decode(&box))
	var racing sync.WaitGroup
	for i := range processes {
		racing.Go(func() { frontUser{u.site, u.key, box.SandboxID}.start(producers[i%len(producers)], "sleep 60") })
	}
	racing.Wait()
	rig.Check(u.t, u.Node.Jobs.Follow(u.ctx, 1))
	var running []joblog.Seen
	rig.Eventually(u.t, "they all run", func() bool {
		running = u.Node.Jobs.Select(func(j *record.Job) bool { return j.Request.GetPid() != 0 && job.PhaseOf(j) == job.Running })
		return len(running) == processes
	})
	for _, j := range running {
		if j.Worker != running[0].Worker {
			u.t.Fatalf("one sandbox runs on %s and on %s", j.Worker, running[0].Worker)
		}
	}
	u.call(producers[0], "DELETE", "/sandboxes/"+box.SandboxID, "", nil)
}

func TestASandboxOutlivesItsProducerAndItsWorker(t *testing.T) {
	s := start(t, lab.Shape{Producers: 2, Workers: 2, Settings: []string{"api.listen=0.0.0.0:8080", "api.public_url=https://front.example.invalid"}})
	token, err := s.Node.Registry.AddUser(s.ctx, "sdk", registry.Agent)
	rig.Check(t, err)
	u, one, other := frontUser{site: s, key: registry.APIKey("sdk", token)}, s.Of(lab.Producer)[0], s.Of(lab.Producer)[1]
	u.staysOnOneWorker()
	var box struct{ SandboxID string }
	rig.Check(t, json.NewDecoder(u.call(one, "POST", "/v2/sandboxes", "application/json", nil)).Decode(&box))
	u.sandbox = box.SandboxID
	u.call(other, "POST", "/files?path=a", "application/octet-stream", []byte("kept"))
	ids := make(chan string, 1)
	_, err = s.Node.Bus.Front.Subscribe(protocol.Output+"sdk.*", func(m *nats.Msg) {
		select {
		case ids <- strings.TrimPrefix(m.Subject, protocol.Output+"sdk."):
		default:
		}
	})
	rig.Check(t, cmp.Or(err, s.Node.Bus.Front.Flush()))
	pid, next := u.start(one, "while cat a; do sleep 0.2; done")
	if m := next(); !bytes.HasPrefix(m.Event.Data.Stdout, []byte("kept")) {
		t.Fatalf("it began with %+v", m)
	}

	one.Kill()
	next = u.stream(other, "Connect", map[string]any{"process": map[string]any{"pid": pid}})
	if m, n := next(), next(); m.Event.Start.PID != pid || !bytes.HasPrefix(n.Event.Data.Stdout, []byte("kept")) {
		t.Fatalf("the other producer has %+v and %+v", m, n)
	}

	// The second command moves the first to the background, from where it is not run again.
	if _, beside := u.start(other, "echo beside"); string(beside().Event.Data.Stdout) != "beside\n" {
		t.Fatal("no command runs beside it")
	}
	_, worker := s.running(<-ids, 1)
	worker.Kill()
	m := next()
	for len(m.Event.Data.Stdout) > 0 {
		m = next()
	}
	if m.Error == nil && (m.Event.End == nil || m.Event.End.ExitCode == 0) {
		t.Fatalf("the lost process ended with %+v", m)
	}
	if _, next = u.start(other, "cat a"); string(next().Event.Data.Stdout) != "kept" {
		t.Fatal("the other worker does not have the file")
	}
}
