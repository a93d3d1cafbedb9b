package dirsync

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestADirectoryHasItsModeBeforeAFileIsMovedIntoIt(t *testing.T) {
	file := entry{Kind: pb.KindFile, Mode: 0o600, Size: 1, Hash: "sha256:1"}
	remote := tree{"key": file, "d": {Kind: pb.KindDirectory, Mode: 0o755}}
	changes := tree{"key": {}, "d/private": {Kind: pb.KindDirectory, Mode: 0o700}, "d/private/key": file}
	var sent []string
	push := &transfer{Transfer: Transfer{Workspace: &pb.Workspace{}}, stored: storedBase{Files: tree{}}, base: tree{}}
	push.Changes, push.Impact = describe(changes, remote)
	push.send = func(_ context.Context, _ protocol.Verb, q *pb.JobRequest) (*pb.FileList, error) {
		for _, f := range q.Files {
			sent = append(sent, fmt.Sprintf("%s %o %s", f.Path, f.GetMode(), f.MovedFrom))
		}
		return &pb.FileList{}, nil
	}
	if err := push.upload(t.Context(), changes, remote, nil); err != nil {
		t.Fatal(err)
	}
	if want := []string{"d/private 700 ", "d/private/key 600 key"}; len(sent) < 2 || !slices.Equal(sent[:2], want) {
		t.Errorf("sent %q, want first %q", sent, want)
	}
}
