package registry

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/oklog/ulid/v2"

	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// An image is an entry, and an archive in numbered pieces. The pieces have a stream of their own, and not an object
// store, so that any monitor can hand any piece to a worker.
const (
	imagePrefix = prefix + "image."
	imageStream = "AIRLOCK_IMAGES"
	piecePrefix = "airlock.images."
	pieceSize   = 512 << 10
	// pieceTimeout is long, since an operator's link may be slow.
	pieceTimeout = time.Minute
	// abandoned is the age at which an upload without an entry is taken to have been cut off.
	abandoned = 24 * time.Hour
)

// Image is the entry of an added image. Its record is nil once the name has been removed.
type Image struct {
	*record.Image
	Source  string    `json:"source,omitempty"`
	AddedAt time.Time `json:"added_at,omitzero"`
}

func pieceSubject(upload string, n int64) string {
	return piecePrefix + upload + "." + strconv.FormatInt(n, 10)
}

// AddImage stores the archive that write gives, and then puts the image in place of any other
// of its name. It fills in the image's fields that describe the stored archive.
func (r *Registry) AddImage(ctx context.Context, image Image, write func(io.Writer) error) error {
	if err := checkName(image.Name); err != nil {
		return err
	}
	stream, err := r.bus.Stream(ctx, r.bus.CoreJS, jetstream.StreamConfig{Name: imageStream, Subjects: []string{piecePrefix + ">"}, MaxMsgsPerSubject: 1})
	if err != nil {
		return err
	}
	image.Upload = ulid.Make().String()
	sum := sha256.New()
	pieces := bufio.NewWriterSize(&pieceWriter{ctx, r, image.Image}, pieceSize)
	if err = write(io.MultiWriter(pieces, sum)); err == nil {
		err = pieces.Flush()
	}
	if err != nil {
		_ = dropUpload(context.WithoutCancel(ctx), stream, image.Upload) // or else it goes once it counts as abandoned
		return fmt.Errorf("store the image: %w", err)
	}
	image.ArchiveSha256 = fmt.Sprintf("%x", sum.Sum(nil))
	return r.replaceImage(ctx, image.Name, image, func(old Image) (*record.Admin, error) {
		detail := image.Digest + " from " + image.Source
		if old.Image != nil {
			detail += ", replaces " + old.Digest
		}
		return &record.Admin{Action: record.ImageAdd, Subject: image.Name, Detail: detail}, nil
	})
}

// pieceWriter stores what is written to it as an image's next pieces.
type pieceWriter struct {
	ctx   context.Context
	r     *Registry
	image *record.Image
}

func (w *pieceWriter) Write(p []byte) (int, error) {
	for piece := range slices.Chunk(p, pieceSize) {
		ctx, cancel := context.WithTimeout(w.ctx, pieceTimeout)
		_, err := w.r.bus.CoreJS.Publish(ctx, pieceSubject(w.image.Upload, w.image.Pieces), piece)
		cancel()
		if err != nil {
			return 0, err
		}
		w.image.Pieces++
	}
	return len(p), nil
}

// RemoveImage removes an image, and returns it.
func (r *Registry) RemoveImage(ctx context.Context, name string) (removed Image, err error) {
	if err := checkName(name); err != nil {
		return Image{}, err
	}
	err = r.replaceImage(ctx, name, Image{}, func(old Image) (*record.Admin, error) {
		removed = old
		if old.Image == nil {
			return nil, protocol.Refusal(pb.CodeNotFound, "there is no image %s; see 'airlock image list'", name)
		}
		return &record.Admin{Action: record.ImageRemove, Subject: name, Detail: old.Digest}, nil
	})
	return removed, err
}

func (r *Registry) replaceImage(ctx context.Context, name string, next Image, event func(old Image) (*record.Admin, error)) error {
	var old Image
	_, err := updateRecorded(ctx, r, imagePrefix+name, func(stored *Image) (*record.Admin, error) {
		old, *stored = *stored, next
		return event(old)
	})
	if err == nil {
		if err = r.dropUnlisted(ctx, old.GetUpload()); err != nil {
			err = fmt.Errorf("the change is made, but NATS still holds the files of an earlier image: %w", err)
		}
	}
	return err
}

// dropUnlisted removes the pieces of an image that was just replaced, and those of abandoned uploads.
func (r *Registry) dropUnlisted(ctx context.Context, replaced string) error {
	stream, err := r.bus.CoreJS.Stream(ctx, imageStream)
	if err != nil {
		return err
	}
	info, errInfo := stream.Info(ctx, jetstream.WithSubjectFilter(pieceSubject("*", 0)))
	images, errList := r.Images(ctx)
	if err := errors.Join(errInfo, errList); err != nil {
		return err
	}
	for subject := range info.State.Subjects {
		upload, _, _ := strings.Cut(strings.TrimPrefix(subject, piecePrefix), ".")
		id, _ := ulid.Parse(upload) // any other name counts as old
		listed := slices.ContainsFunc(images, func(image Image) bool { return image.Upload == upload })
		if !listed && (upload == replaced || time.Since(id.Timestamp()) > abandoned) {
			err = errors.Join(err, dropUpload(ctx, stream, upload))
		}
	}
	return err
}

func dropUpload(ctx context.Context, stream jetstream.Stream, upload string) error {
	ctx, cancel := context.WithTimeout(ctx, pieceTimeout)
	defer cancel()
	return stream.Purge(ctx, jetstream.WithPurgeSubject(piecePrefix+upload+".*"))
}

// Images returns the added images, by name.
func (r *Registry) Images(ctx context.Context) ([]Image, error) {
	images, err := entriesUnder(ctx, r, imagePrefix, r.image)
	return slices.DeleteFunc(images, func(image Image) bool { return image.Image == nil }), err
}

func (r *Registry) image(ctx context.Context, name string) (Image, error) {
	image, _, err := read[Image](ctx, r.stream, imagePrefix+name)
	return image, err
}

// ImageFor returns the image of a job that asks for the named one, or for none. It is nil if the job has no image.
// The error is a *pb.Error if the policy does not list the image, or if nobody has added it.
func (r *Registry) ImageFor(ctx context.Context, rules *policy.Policy, requested string) (*record.Image, error) {
	name := cmp.Or(requested, rules.Sandbox.Image)
	if name == "" {
		return nil, nil
	}
	if name != rules.Sandbox.Image && !slices.Contains(rules.Sandbox.Images, name) {
		return nil, protocol.Refusal(pb.CodePolicyDenied,
			"the policy does not list the image %.80q; the operator can add it to sandbox.images with 'airlock policy edit %s'", name, rules.Agent)
	}
	image, err := r.image(ctx, name)
	if err == nil && image.Image == nil {
		err = protocol.Refusal(pb.CodeNotFound, "there is no image %s; the operator can add it with 'airlock image add'", name)
	}
	return image.Image, err
}

// ImagePiece returns a piece of an image's archive, counted from zero.
func (r *Registry) ImagePiece(ctx context.Context, image *record.Image, n int64) ([]byte, error) {
	stream, err := r.bus.CoreJS.Stream(ctx, imageStream)
	if err != nil {
		return nil, err
	}
	piece, err := stream.GetLastMsgForSubject(ctx, pieceSubject(image.Upload, n))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, protocol.Refusal(pb.CodeNotFound, "the image %s was removed or replaced while the job waited; send it again", image.Name)
	} else if err != nil {
		return nil, err
	}
	return piece.Data, nil
}
