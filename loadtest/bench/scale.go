//go:build linux

package main

import (
	"fmt"
	"time"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func (b *bench) scale() {
	const many = 200_000
	agents := map[int]agent{}
	for _, files := range []int{100, 10_000, many} {
		agents[files] = b.newAgent(b.newWorkspace(files), false).probed()
	}
	edit := func(files int) subject {
		return agents[files].runs(fmt.Sprint("one edit among ", files, " files"), &pb.Request{Command: "echo b >> a.txt"},
			func(r *pb.Result) bool { return r.Impact.FilesModified == 1 })
	}
	edits := withPauses(b.ctx, 5, max(b.samples/4, 1), thinkTime, edit(100), edit(many))
	b.report.atMost("One edit among 200,000 files, over among 100", edits[1].median()/edits[0].median(), 1.5, "×")

	remove := func(files int) subject {
		return agents[files].runs(fmt.Sprint("deleting ", files, " files"), &pb.Request{Command: "rm -r d"},
			func(r *pb.Result) bool { return r.Impact.FilesDeleted == int64(files) })
	}
	var removals []*series
	grew := b.growth(func() { removals = withPauses(b.ctx, 0, 2, time.Second, remove(10_000), remove(many)) })
	b.report.atMost("Deleting 200,000 files, growth of the airlock process for each", grew*1000/many, 1, "kB")
	b.report.atMost("Deleting 200,000 files, over 10,000", removals[1].median()/removals[0].median(), 24, "×")
}
