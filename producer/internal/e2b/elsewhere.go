package e2b

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// byJobs reaches the files outside a sandbox's workspace, such as its image's. Only a job
// sees those, under its policy, so each call runs programs that coreutils and BusyBox both have.
type byJobs struct{ call }

// statFormat is the format for stat. Each record ends with a separator that no clean path contains.
const statFormat, statEnd = "%f %s %Y %n//", "//\n"

func (j byJobs) run(ctx context.Context, stdout io.Writer, argv ...string) error {
	for i, arg := range argv {
		argv[i] = text.RawPath(arg)
	}
	q := &pb.Request{
		Argv: argv, Session: j.box.ID, Workspace: ownWorkspace, Image: j.box.Image,
		Env: map[string]string{"LC_ALL": "C"}, Reason: "a file call of the HTTP front",
	}
	r, err := j.Follow(ctx, q, stdout, io.Discard)
	switch {
	case err != nil:
		if r.Active() {
			_, _ = j.Cancel(context.WithoutCancel(ctx), r.Id) // or it ends at its time limit
		}
		return err
	case r.Error != nil:
		return r.Error
	case r.Status != pb.StatusCompleted || r.GetMasked():
		return protocol.Refusal(pb.CodePolicyDenied, "%s", r.Message)
	case r.GetExitCode() == 0:
		return nil
	}
	code := pb.CodeInvalidRequest
	if strings.HasSuffix(r.Stderr, ": No such file or directory\n") && r.GetExitCode() != 127 {
		code = pb.CodeNotFound
	}
	return protocol.Refusal(code, "%.500s", strings.TrimSpace(r.Stderr+strings.Join(r.Differences, " ")))
}

func (j byJobs) output(ctx context.Context, argv ...string) (string, error) {
	var out bytes.Buffer
	err := j.run(ctx, writerFunc(func(p []byte) error {
		out.Write(p)
		if out.Len() > maxListing {
			return errLongListing
		}
		return nil
	}), argv...)
	return out.String(), err
}

// parseStats reads what stat printed in statFormat.
func parseStats(out string) (files []*pb.File, _ error) {
	for record := range strings.SplitSeq(out, statEnd) {
		if record == "" {
			continue
		}
		file, mode, seconds, fields := &pb.File{}, uint32(0), int64(0), strings.SplitN(record, " ", 4)
		if _, err := fmt.Sscanf(record, "%x %d %d", &mode, &file.Size, &seconds); err != nil || len(fields) < 4 {
			return nil, invalid("the sandbox's stat printed %.80q", record)
		}
		file.Kind = cmp.Or(map[uint32]string{0o10: pb.KindFile, 0o04: pb.KindDirectory, 0o12: pb.KindSymlink}[mode>>12], pb.KindOther)
		file.Path, file.Mode, file.ModifiedAt = text.Path(path.Clean(fields[3])), new(mode&0o777), timestamppb.New(time.Unix(seconds, 0))
		files = append(files, file)
	}
	return files, nil
}

func (j byJobs) stats(ctx context.Context, argv ...string) ([]*pb.File, error) {
	out, err := j.output(ctx, argv...)
	if err != nil {
		return nil, err
	}
	return parseStats(out)
}

func (j byJobs) Stat(ctx context.Context, name string) (*pb.File, error) {
	files, err := j.stats(ctx, "stat", "-c", statFormat, name)
	if err != nil || len(files) != 1 {
		return nil, cmp.Or(err, invalid("the sandbox's stat printed %d files", len(files)))
	}
	if files[0].Kind == pb.KindSymlink {
		target, err := j.output(ctx, "readlink", name)
		files[0].LinkTarget = text.Path(strings.TrimSuffix(target, "\n"))
		return files[0], err
	}
	return files[0], nil
}

func (j byJobs) List(ctx context.Context, name string, depth int) ([]*pb.File, error) {
	files, err := j.stats(ctx, "find", strings.TrimSuffix(name, "/")+"/.", "-mindepth", "1", "-maxdepth", strconv.Itoa(cmp.Or(depth, 1<<16)),
		"-exec", "stat", "-c", statFormat, "{}", "+")
	slices.SortFunc(files, func(a, b *pb.File) int { return slices.Compare(strings.Split(a.Path, "/"), strings.Split(b.Path, "/")) })
	return files, err
}

func (j byJobs) Read(ctx context.Context, name string, w io.Writer) error {
	return j.run(ctx, w, "cat", name)
}

// write goes by way of /tmp, so that the content does not pass through the event log.
func (j byJobs) write(ctx context.Context, name string, r io.Reader) error {
	if _, err := j.Mkdir(ctx, path.Dir(name)); err != nil {
		return err
	}
	direct, incoming := j.direct(), "/tmp/.upload-"+rand.Text()
	if _, err := direct.Write(ctx, incoming, r); err != nil {
		return err
	}
	defer func() { _ = direct.Remove(context.WithoutCancel(ctx), incoming) }() // or it goes with the sandbox
	return j.run(ctx, io.Discard, "cp", "-T", incoming, name)
}

func (j byJobs) Mkdir(ctx context.Context, name string) (made bool, err error) {
	out, err := j.output(ctx, "mkdir", "-pv", name)
	return out != "", err
}

func (j byJobs) Move(ctx context.Context, from, to string) (*pb.File, error) {
	if _, err := j.Mkdir(ctx, path.Dir(to)); err != nil {
		return nil, err
	}
	if err := j.run(ctx, io.Discard, "mv", "-T", from, to); err != nil {
		return nil, err
	}
	return j.Stat(ctx, to)
}

func (j byJobs) Remove(ctx context.Context, name string) error {
	return j.run(ctx, io.Discard, "rm", "-rf", name)
}
