package monitor

import (
	"context"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// imagePiece hands out a piece of an image, but only for a running job that has that image.
func (m *monitor) imagePiece(ctx context.Context, asked *work.ImagePiece) (*work.ImagePiece, error) {
	j, err := m.current(ctx, asked.Run)
	if err != nil {
		return nil, err
	}
	if j.GetImage() == nil || !job.PhaseOf(j).Open() {
		return nil, protocol.Refusal(pb.CodeWrongState, "the run %.80q needs no image", asked.Run)
	}
	data, err := m.Registry.ImagePiece(ctx, j.Image, asked.Number)
	return &work.ImagePiece{Data: data}, err
}

func (m *monitor) listImages(ctx context.Context, _ *work.Images) (*work.Images, error) {
	images, err := m.Registry.Images(ctx)
	list := &work.Images{}
	for _, image := range images {
		list.Archives = append(list.Archives, image.ArchiveSha256)
	}
	return list, err
}
