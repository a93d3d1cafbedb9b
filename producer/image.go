package producer

import (
	"context"
	"errors"

	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// pinImage binds a job to what its image's name stands for now, or says why it may not have that image.
func (p *producer) pinImage(ctx context.Context, j *record.Job, rules *registry.Policy) (refusal *pb.Error, err error) {
	j.Image, err = p.Registry.ImageFor(ctx, rules.Policy, j.Request.Image)
	if errors.As(err, &refusal) {
		return refusal, nil
	}
	if j.Image != nil {
		j.Result.Image, j.Result.ImageDigest = &j.Image.Name, &j.Image.Digest
	}
	return nil, err
}
