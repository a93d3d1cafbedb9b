//go:build linux

package main

import (
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/airlock/airlock/internal/testkit/rig"
	"github.com/airlock/airlock/internal/testkit/testimage"
	"github.com/airlock/airlock/loadtest/internal/lab"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestImageReachesEachWorkerAndItsSessionOutlivesOne(t *testing.T) {
	s := start(t, lab.Shape{Settings: []string{"retention.agent_bytes=8MiB"}})
	busybox, err := testimage.Busybox()
	rig.Check(t, err)
	image, err := testimage.New(nil, busybox)
	rig.Check(t, err)
	tag, err := name.NewTag("tools")
	rig.Check(t, err)
	file := filepath.Join(t.TempDir(), "tools.tar")
	rig.Check(t, tarball.WriteToFile(file, tag, image))
	s.operator("image", "add", "tools", file)
	rig.Check(t, s.SetPolicy(s.ctx, s.agent, "image: tools", autoApproved))
	run := func(script string) *pb.Result {
		return s.end(s.accept(&pb.Request{Command: script, Session: "s", Wait: "0s"}).Id)
	}

	run("echo kept >/installed")
	if r := run("head -c 12000000 /dev/urandom >/large"); r.Error.GetCode() != pb.CodeQuotaExceeded {
		t.Errorf("a root grew past its agent's bound: %v", r)
	}
	spare, err := s.Add(lab.Worker)
	rig.Check(t, err)
	rig.Check(t, spare.Start(s.ctx))
	rig.Check(t, s.first(lab.Worker).Stop(s.ctx))
	if r := run("cat /installed /large"); r.Stdout != "kept\n" {
		t.Errorf("another worker gave %v", r)
	}
}
