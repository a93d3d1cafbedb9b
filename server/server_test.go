package server_test

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/airlock/airlock/internal/daemon"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/testkit"
	"github.com/airlock/airlock/internal/testkit/rig"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// start gives the server a decoy for ~, and closes it when the test ends.
func start(t *testing.T, s *server.Server) *server.Server {
	testkit.Runtimes(t)
	t.Setenv("XDG_CACHE_HOME", filepath.Dir(runtimes.CacheDir()))
	t.Setenv("HOME", t.TempDir())
	s.Log = t.Output()
	rig.Check(t, s.Start(t.Context()))
	t.Cleanup(func() { rig.Check(t, s.Close()) })
	return s
}

func connect(t *testing.T, address string) *client.Client {
	c, err := client.Connect(address)
	rig.Check(t, err)
	t.Cleanup(c.Close)
	return c
}

func TestAHeldJobOutlivesTheServer(t *testing.T) {
	s, work := start(t, &server.Server{Config: server.Config{Home: t.TempDir()}}), rig.Repository(t)
	var status server.Status
	rig.Check(t, daemon.Query(t.Context(), s.Config.Home, &status))
	if !status.Running || len(status.Processes) != 3 {
		t.Errorf("the airlock command would see %+v", status)
	}
	if err := (&server.Server{Config: s.Config}).Start(t.Context()); !errors.Is(err, daemon.ErrRunning) {
		t.Errorf("a second server in the home: %v", err)
	}
	held, err := connect(t, s.AgentURL()).Run(t.Context(), &pb.Request{Command: "echo new > new", Workspace: work})
	rig.Check(t, err)
	rig.Want(t, held, pb.StatusAwaitingApproval, pb.ChangeHeld)

	rig.Check(t, s.Close())
	rig.Check(t, s.Start(t.Context()))
	applied, err := connect(t, s.ReviewerURL()).Approve(t.Context(), held.Id, "", "")
	rig.Check(t, err)
	if got := rig.Read(work + "/new"); got != "new\n" {
		t.Errorf("the file holds %q after %v", got, applied)
	}
}

func TestRolesShareOutsideServices(t *testing.T) {
	home := server.Config{Home: testkit.Stack(t).Home}
	start(t, &server.Server{Config: home, Roles: []server.Role{server.Monitor}})
	s := start(t, &server.Server{Config: home, Roles: []server.Role{server.Worker, server.Producer}})
	result, err := connect(t, s.AgentURL()).Run(t.Context(), &pb.Request{Command: "echo hello"})
	if err != nil || result.Stdout != "hello\n" {
		t.Errorf("%v, %v", result, err)
	}
}

func TestAFailedStartNamesItsCause(t *testing.T) {
	for cause, s := range map[string]*server.Server{
		`unknown role "wroker"`:        {Roles: []server.Role{"wroker"}},
		"nats.url and redis.url":       {Roles: []server.Role{server.Monitor}},
		`unknown setting "worker.pol"`: {Config: server.Config{Settings: map[string]string{"worker.pol": "a"}}},
	} {
		s.Config.Home = t.TempDir()
		if err := s.Start(t.Context()); err == nil || !strings.Contains(err.Error(), cause) || s.Status().Running {
			t.Errorf("want %s, got %v", cause, err)
		}
	}
}
