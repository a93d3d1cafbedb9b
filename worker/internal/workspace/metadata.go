//go:build linux

package workspace

import (
	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

const (
	// metadataPrefix starts the names of the extended attributes that hold a file's metadata.
	metadataPrefix = "user.e2b."
	maxMetadata    = 4096
)

// describeAt is describe with the metadata of the file at a place.
func (f *Files) describeAt(place, given string, n tree.Node) *pb.File {
	file := describe(given, n)
	if n.Kind == tree.File {
		file.Metadata = f.tree.Xattrs(place, metadataPrefix)
	}
	return file
}

func (f *Files) setMetadata(place string, file *pb.File) error {
	size := 0
	for key, value := range file.Metadata {
		if size += len(metadataPrefix) + len(key) + len(value); size > maxMetadata {
			return protocol.Refusal(pb.CodeInvalidRequest, "%s: its metadata is over %d bytes", shown(file.Path), maxMetadata)
		}
		if err := f.tree.SetXattr(place, metadataPrefix+key, value); err != nil {
			return err
		}
	}
	return nil
}
