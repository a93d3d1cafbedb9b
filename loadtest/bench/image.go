//go:build linux

package main

import (
	"fmt"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/airlock/airlock/internal/testkit/testimage"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// image times a warm `ls` in images, beside the same under gVisor without one.
func (b *bench) image() {
	busybox := must(testimage.Busybox())
	// This one has the host's own bash and ls, so that only the image differs.
	b.addImage("bash", busybox, must(testimage.Programs("/bin/bash", "/bin/ls")))
	b.addImage("busybox", busybox)
	dir := b.newWorkspace(1)
	ls := func(image, session string) subject {
		a := b.newAgent(dir, false, "  isolation: gvisor", "  images: [bash, busybox]").probed()
		title := "ls without an image"
		if image != "" {
			title = "ls in the image " + image
		}
		if session == "installed" {
			must(a.Run(b.ctx, &pb.Request{Command: "touch /bin/tool", Image: image, Session: session, Wait: "1m"}))
			title += ", changed by its session"
		} else if session != "" {
			title += ", in a session"
		}
		return a.runs(title, &pb.Request{Command: "ls", Image: image, Session: session}, func(r *pb.Result) bool {
			return r.Lane == pb.LaneGVisor && r.Stdout == listing && r.GetImage() == image
		})
	}
	for _, subjects := range [][]subject{
		{ls("", ""), ls("bash", ""), ls("busybox", "")},
		{ls("", "new"), ls("bash", "new"), ls("busybox", "new"), ls("bash", "installed")},
	} {
		all := withPauses(b.ctx, 5, max(b.samples/2, 1), thinkTime, subjects...)
		for _, s := range all[1:] {
			b.report.atMost(fmt.Sprint(s.name, ": median over that without"), s.median()/all[0].median(), 1.2, "×")
		}
	}
}

func (b *bench) addImage(as string, layers ...[]testimage.Entry) {
	file := filepath.Join(b.Dir, as+".tar")
	check(tarball.WriteToFile(file, must(name.NewTag(as)), must(testimage.New(nil, layers...))))
	check(b.Command(b.ctx, "image", "add", as, file).Run())
}
